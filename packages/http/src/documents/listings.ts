/** `_all_docs`, `_design_docs` and `_local_docs`, streamed. */

import type { ListedDocument, ListOptions, ReadAccount, Service } from "@shardfeed/coordinator";
import {
  AFTER_DESIGN,
  ApiError,
  checkUnicode,
  compareUtf8,
  type DatabaseRecord,
  DESIGN_PREFIX,
  type Env,
  idProblem,
  isDesignId,
  isLocalId,
  JsonReader,
  type Leaf,
  LIMITS,
  stringOf,
} from "@shardfeed/core";
import { readPostedOptions } from "../server/body.js";
import { ownTurn } from "../server/intake.js";
import { keyRangeOf } from "../server/key-range.js";
import { elementsInTurns } from "../server/long-json.js";
import { accountOf } from "../server/read-account.js";
import { type Call, databaseOf, type Route } from "../server/route.js";
import { RevisionReply, type Shown } from "./revision-reply.js";

type Kind = "all" | "design" | "local";

export const LISTING_ROUTES: readonly Route[] = (["all", "design", "local"] as const).map((kind) => {
  const handler = (call: Call): Promise<void> => list(call, kind);
  return { path: `/:db/_${kind}_docs`, audience: "member", methods: { GET: handler, POST: handler } };
});

/** A row's JSON, or its start and the document that completes it. */
type ListedRow = string | { readonly start: string; readonly shown: Shown };

interface Rows {
  readonly total: number | null;
  readonly offset: number | null;
  readonly pages: AsyncIterable<readonly ListedRow[]>;
}

interface Query extends ListOptions {
  readonly kind: Kind;
  /** With `includeDocs`, the data of attachments in place of stubs. */
  readonly attachments: boolean;
  readonly account: ReadAccount;
}

async function list(call: Call, kind: Kind): Promise<void> {
  const { service } = call.site;
  const db = await databaseOf(call);
  const options = call.options.forListing(await readPostedOptions(call.req));
  await ownTurn(call.req);
  const includeDocs = options.flag("include_docs");
  const attachments = options.flag("attachments") && includeDocs;
  // Attachments are stored plain, so this adds nothing.
  options.flag("att_encoding_info");
  const conflicts = options.flag("conflicts");
  const account = accountOf(call, db);
  const local = kind === "local";
  const query: Query = { ...keyRangeOf(options), includeDocs, conflicts, attachments, kind, local, account };
  const keys = await keysOf(call.site.env, options.text("keys"));
  if (keys && options.json("key", "startkey", "start_key", "endkey", "end_key") !== undefined) {
    throw new ApiError("query_parse_error", "`keys` is incompatible with `key`, `start_key` and `end_key`");
  }
  // Taken before the rows, so that a feed from it misses nothing that they lack.
  const seq = options.flag("update_seq") ? `"update_seq":"${(await service.inspector.info(db)).updateSeq}",` : "";
  const { total, offset, pages } = await (keys
    ? rowsOfKeys(service, db, keys, query)
    : rowsOfRange(service, db, query));

  const reply = new RevisionReply(call, db, "json");
  await reply.add(`{"total_rows":${total},"offset":${offset},${seq}"rows":[\r\n`);
  let separator = "";
  for await (const page of pages) {
    for (const row of page) {
      const writing =
        typeof row === "string" ? reply.add(separator + row) : reply.addInline(separator + row.start, row.shown, "}");
      if (writing) await writing;
      separator = ",\r\n";
    }
    if (reply.abandoned) break;
  }
  reply.end("\r\n]}");
}

/** The JSON text of each key. */
async function keysOf(env: Env, text: string | undefined): Promise<string[] | undefined> {
  if (text === undefined) return undefined;
  const keys: string[] = [];
  const reader = new JsonReader(text, "`keys`");
  await elementsInTurns(env, reader, "`keys`", () => {
    const key = reader.value();
    checkUnicode(stringOf(key));
    if (keys.push(key) > LIMITS.requestItemsMax)
      throw new ApiError("too_large", `\`keys\` may hold at most ${LIMITS.requestItemsMax} items.`);
  });
  reader.end();
  return keys;
}

async function rowsOfRange(service: Service, db: DatabaseRecord, query: Query): Promise<Rows> {
  const { documents } = service;
  const range = query.kind === "design" ? withinDesign(query) : query;
  const includeDocs = query.includeDocs && !query.attachments;
  const { total, offset, pages } = await documents.list(db, { ...range, includeDocs }, query.account);
  async function* rendered(): AsyncIterable<ListedRow[]> {
    for await (const page of pages) {
      if (!query.attachments) {
        yield page.map((document) => renderRow(document, false));
        continue;
      }
      const ids = page.map(({ id }) => id);
      let index = 0;
      for await (const leaves of documents.readEach(db, ids, query.account)) {
        const id = ids[index++] as string;
        // It may have been deleted since it was listed.
        if (leaves[0]?.deleted === false) yield [rowOfTree(id, leaves, query) as ListedRow];
      }
    }
  }
  if (query.kind !== "design") return { total, offset, pages: rendered() };
  return { total: await countDesign(service, db, query), offset, pages: rendered() };
}

function withinDesign(query: Query): Query {
  const { startKey, endKey, descending, inclusiveEnd } = query;
  const [first, last] = descending ? [AFTER_DESIGN, DESIGN_PREFIX] : [DESIGN_PREFIX, AFTER_DESIGN];
  const precedes = (a: string, b: string): boolean => (descending ? compareUtf8(b, a) : compareUtf8(a, b)) < 0;
  const endsWithin = endKey !== undefined && precedes(endKey, last);
  return {
    ...query,
    startKey: startKey !== undefined && precedes(first, startKey) ? startKey : first,
    endKey: endsWithin ? endKey : last,
    inclusiveEnd: endsWithin && inclusiveEnd,
  };
}

async function countDesign(service: Service, db: DatabaseRecord, query: Query): Promise<number> {
  const whole = { startKey: undefined, endKey: undefined, skip: 0, limit: Number.POSITIVE_INFINITY };
  const { pages } = await service.documents.list(db, withinDesign({ ...query, ...whole, includeDocs: false }));
  let count = 0;
  for await (const page of pages) count += page.length;
  return count;
}

/** `keys` holds JSON text, since a key that names no document is echoed whatever it is. */
async function rowsOfKeys(service: Service, db: DatabaseRecord, keys: string[], query: Query): Promise<Rows> {
  const { descending, skip, limit, local, kind } = query;
  const wanted = (descending ? keys.toReversed() : keys).slice(skip, skip + limit);
  const isListed = (id: string | undefined): id is string =>
    id !== undefined && !idProblem(id) && isLocalId(id) === local && (kind !== "design" || isDesignId(id));
  async function* rendered(): AsyncIterable<ListedRow[]> {
    const ids = wanted.map(stringOf).filter(isListed);
    const trees = service.documents.readEach(db, ids, query.account)[Symbol.asyncIterator]();
    for (const key of wanted) {
      const id = stringOf(key);
      const row = isListed(id) ? rowOfTree(id, (await trees.next()).value, query) : undefined;
      yield [row ?? `{"key":${key},"error":"not_found"}`];
    }
  }
  if (kind === "design") return { total: await countDesign(service, db, query), offset: null, pages: rendered() };
  return { total: local ? null : (await service.inspector.info(db)).documents, offset: null, pages: rendered() };
}

function rowOfTree(id: string, [winner, ...others]: readonly Leaf[], query: Query): ListedRow | undefined {
  if (!winner || (winner.deleted && query.local)) return undefined;
  const { rev, deleted } = winner;
  if (!query.includeDocs || deleted)
    return renderRow({ id, rev, doc: query.includeDocs ? "null" : undefined }, deleted);
  const losers = query.conflicts ? others.filter((leaf) => !leaf.deleted).map((leaf) => leaf.rev) : [];
  const special = losers.length > 0 ? { _conflicts: losers } : {};
  const shown = { id, leaf: winner, special, attsSince: query.attachments ? [] : undefined };
  return { start: `${rowStart(id, rev, false)},"doc":`, shown };
}

function renderRow({ id, rev, doc }: ListedDocument, deleted: boolean): string {
  return `${rowStart(id, rev, deleted)}${doc === undefined ? "" : `,"doc":${doc}`}}`;
}

function rowStart(id: string, rev: string, deleted: boolean): string {
  const idJson = JSON.stringify(id);
  return `{"id":${idJson},"key":${idJson},"value":{"rev":${JSON.stringify(rev)}${deleted ? ',"deleted":true' : ""}}`;
}
