/** Streams `_all_docs`, `_design_docs` and `_local_docs`, for a range of ids or for a list of `keys`. */
import type { ListedDocument, ListOptions, ReadAccount } from "@shardfeed/coordinator";
import {
  AFTER_DESIGN,
  ApiError,
  checkUnicode,
  type DatabaseRecord,
  DESIGN_PREFIX,
  idProblem,
  isDesignId,
  isLocalId,
  isStub,
  type Leaf,
  LIMITS,
  stringOf,
} from "@shardfeed/core";
import { restrictionOf } from "../auth/permissions.js";
import { readPostedOptions } from "../server/body.js";
import { type Call, databaseOf, documentsOf } from "../server/call.js";
import { responseAccount, waitForTurn } from "../server/intake.js";
import { parseListInTurns } from "../server/json.js";
import { type Options, parseKeyRange, precedes } from "../server/options.js";
import { RevisionReply, type RevisionView } from "./revision-reply.js";

type Kind = "all" | "design" | "local";

const KEYS_RULES = { subject: "`keys`", lengthMax: LIMITS.requestItemsMax, parse: checkKey };

export const allDocs = (call: Call): Promise<void> => list(call, "all");
export const designDocs = (call: Call): Promise<void> => list(call, "design");
export const localDocs = (call: Call): Promise<void> => list(call, "local");

/** A row's JSON, or the start of it together with the document to stream as its `doc`. */
type ListedRow = string | { readonly start: string; readonly view: RevisionView };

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
  const { service, gate } = call.server;
  const db = await databaseOf(call);
  const options = call.options.forListing(await readPostedOptions(call));
  await waitForTurn(call.req);
  const includeDocs = options.flag("include_docs");
  const attachments = options.flag("attachments") && includeDocs;
  checkViewOptions(options);
  const conflicts = options.flag("conflicts");
  const account = responseAccount(call, db);
  const local = kind === "local";
  const query: Query = { ...parseKeyRange(options), includeDocs, conflicts, attachments, kind, local, account };
  const keysJson = options.text("keys");
  const keys = keysJson === undefined ? undefined : await parseListInTurns(call.server.env, keysJson, KEYS_RULES);
  if (keys && options.json("key", "startkey", "start_key", "endkey", "end_key") !== undefined) {
    throw new ApiError("query_parse_error", "`keys` is incompatible with `key`, `start_key` and `end_key`");
  }
  // The token is taken before the rows, so that a feed from it includes every write that the rows lack.
  const token = options.flag("update_seq") ? (await service.inspector.info(db)).updateSeq : undefined;
  const seq = token ? `"update_seq":"${await gate.tokenFor(call.user, call.db ?? db, token)}",` : "";
  const { total, offset, pages } = await (keys ? listKeys(call, db, keys, query) : listRange(call, db, query));

  const reply = new RevisionReply(call, db, "json");
  await reply.add(`{"total_rows":${total},"offset":${offset},${seq}"rows":[\r\n`);
  let separator = "";
  for await (const page of pages) {
    for (const row of page) {
      const writing =
        typeof row === "string" ? reply.add(separator + row) : reply.addInline(separator + row.start, row.view, "}");
      if (writing) await writing;
      separator = ",\r\n";
    }
    if (reply.abandoned) break;
  }
  reply.end("\r\n]}");
}

/** A listing takes the options of a view. These can change nothing here, or ask for what a listing cannot do. */
function checkViewOptions(options: Options): void {
  for (const name of ["att_encoding_info", "sorted", "stable"]) options.flag(name);
  options.choice("stale", ["ok", "update_after"]);
  if (options.string("update") !== "lazy") options.flag("update");
  if (options.flag("reduce") || options.flag("group") || options.integer("group_level", 0)) {
    throw new ApiError("query_parse_error", "A listing has no reduce function, so it cannot be reduced or grouped.");
  }
  if (options.text("partition") !== undefined) {
    throw new ApiError("query_parse_error", "`partition` is not supported, because no database is partitioned.");
  }
}

function checkKey(json: string): string {
  checkUnicode(stringOf(json));
  return json;
}

async function listRange(call: Call, db: DatabaseRecord, query: Query): Promise<Rows> {
  const documents = documentsOf(call, db);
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
        // The document may have been deleted since it was listed, or have left the member's channels.
        const row = leaves[0]?.deleted === false ? rowFromLeaves(id, leaves, query) : undefined;
        if (row) yield [row];
      }
    }
  }
  return { total: query.kind === "design" ? await countDesign(call, db, query) : total, offset, pages: rendered() };
}

/** Narrows the query's bounds to the ids of design documents. */
function withinDesign(query: Query): Query {
  const { startKey, endKey, descending, inclusiveEnd } = query;
  const [first, last] = descending ? [AFTER_DESIGN, DESIGN_PREFIX] : [DESIGN_PREFIX, AFTER_DESIGN];
  const endsWithin = endKey !== undefined && precedes(endKey, last, descending);
  return {
    ...query,
    startKey: startKey !== undefined && precedes(first, startKey, descending) ? startKey : first,
    endKey: endsWithin ? endKey : last,
    inclusiveEnd: endsWithin && inclusiveEnd,
  };
}

async function countDesign(call: Call, db: DatabaseRecord, query: Query): Promise<number> {
  const whole = { startKey: undefined, endKey: undefined, skip: 0, limit: Number.POSITIVE_INFINITY };
  const { pages } = await documentsOf(call, db).list(db, withinDesign({ ...query, ...whole, includeDocs: false }));
  let count = 0;
  for await (const page of pages) count += page.length;
  return count;
}

/** `keys` holds JSON text, because a key that names no document is echoed back whatever its type. */
async function listKeys(call: Call, db: DatabaseRecord, keys: string[], query: Query): Promise<Rows> {
  const { descending, skip, limit, local, kind } = query;
  const wanted = (descending ? keys.toReversed() : keys).slice(skip, skip + limit);
  const isListed = (id: string | undefined): id is string =>
    id !== undefined && !idProblem(id) && isLocalId(id) === local && (kind !== "design" || isDesignId(id));
  async function* rendered(): AsyncIterable<ListedRow[]> {
    const ids = wanted.map(stringOf).filter(isListed);
    const trees = documentsOf(call, db).readEach(db, ids, query.account)[Symbol.asyncIterator]();
    for (const key of wanted) {
      const id = stringOf(key);
      const row = isListed(id) ? rowFromLeaves(id, (await trees.next()).value, query) : undefined;
      yield [row ?? `{"key":${key},"error":"not_found"}`];
    }
  }
  if (kind === "design") return { total: await countDesign(call, db, query), offset: null, pages: rendered() };
  const isCounted = !local && !restrictionOf(call.user, call.db ?? db);
  return {
    total: isCounted ? (await call.server.service.inspector.info(db)).documents : null,
    offset: null,
    pages: rendered(),
  };
}

function rowFromLeaves(id: string, [winner, ...others]: readonly Leaf[], query: Query): ListedRow | undefined {
  if (!winner || isStub(winner) || (winner.deleted && query.local)) return undefined;
  const { rev, deleted } = winner;
  if (!query.includeDocs || deleted)
    return renderRow({ id, rev, doc: query.includeDocs ? "null" : undefined }, deleted);
  const losers = query.conflicts ? others.filter((leaf) => !leaf.deleted).map((leaf) => leaf.rev) : [];
  const special = losers.length > 0 ? { _conflicts: losers } : {};
  const view = { id, leaf: winner, special, attsSince: query.attachments ? [] : undefined };
  return { start: `${rowStart(id, rev, false)},"doc":`, view };
}

function renderRow({ id, rev, doc }: ListedDocument, deleted: boolean): string {
  return `${rowStart(id, rev, deleted)}${doc === undefined ? "" : `,"doc":${doc}`}}`;
}

function rowStart(id: string, rev: string, deleted: boolean): string {
  const idJson = JSON.stringify(id);
  return `{"id":${idJson},"key":${idJson},"value":{"rev":${JSON.stringify(rev)}${deleted ? ',"deleted":true' : ""}}`;
}
