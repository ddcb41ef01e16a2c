/** `_all_docs` and `_local_docs`, streamed. */
import {
  ApiError,
  type DatabaseRecord,
  idFault,
  isLocalId,
  type Leaf,
  renderDocument,
  stringOf,
} from "@shardfeed/core";
import type { ListedDocument, ListOptions, Service } from "../../service.js";
import { readPostedOptions } from "../body.js";
import type { Options } from "../options.js";
import { ReplyStream } from "../reply.js";
import { type Call, databaseOf, type Route } from "../route.js";

/** A read holds all the leaves of all its documents in memory. */
const KEYS_PER_READ = 100;
/** Large documents are written as they are rendered, so that no string grows with a whole page of them. */
const WRITE_LENGTH_MIN = 64 * 1024;

export const LISTING_ROUTES: readonly Route[] = [listingRoute("_all_docs", false), listingRoute("_local_docs", true)];

function listingRoute(name: string, local: boolean): Route {
  const handler = (call: Call): Promise<void> => list(call, local);
  return { path: `/:db/${name}`, audience: "member", methods: { GET: handler, POST: handler } };
}

type KeyRange = Omit<ListOptions, "includeDocs" | "conflicts" | "local">;

/** As in CouchDB, a bound that is no string is no bound: `endkey={}` is a common way to say "to the end". */
export function keyRangeOf(options: Options): KeyRange {
  const key = options.json("key");
  const bound = (...names: string[]): string | undefined => {
    const text = stringOf(key ?? options.json(...names) ?? "null");
    if (text?.isWellFormed() === false) throw new ApiError("bad_request", "A key must not hold a lone surrogate.");
    return text;
  };
  const limit = options.integer("limit", 0) ?? Number.POSITIVE_INFINITY;
  return {
    startKey: bound("startkey", "start_key"),
    endKey: bound("endkey", "end_key"),
    inclusiveEnd: options.flag("inclusive_end", true),
    descending: options.flag("descending"),
    skip: options.integer("skip", 0) ?? 0,
    limit: key === undefined || stringOf(key) !== undefined ? limit : 0,
  };
}

interface Rows {
  readonly total: number | null;
  readonly offset: number | null;
  readonly pages: AsyncIterable<readonly string[]>;
}

async function list(call: Call, local: boolean): Promise<void> {
  const { service, env } = call.site;
  const db = await databaseOf(call);
  const options = call.options.forListing(await readPostedOptions(call.req));
  const includeDocs = options.flag("include_docs");
  const listing: ListOptions = { ...keyRangeOf(options), includeDocs, conflicts: options.flag("conflicts"), local };
  const keys = options.list("keys");
  if (keys && options.json("key", "startkey", "start_key", "endkey", "end_key") !== undefined) {
    throw new ApiError("query_parse_error", "`keys` is incompatible with `key`, `start_key` and `end_key`");
  }
  // Taken before the rows, so that a feed from it misses nothing that they lack.
  const seq = options.flag("update_seq") ? `"update_seq":"${(await service.inspector.info(db)).updateSeq}",` : "";
  const { total, offset, pages } = await (keys
    ? rowsOfKeys(service, db, keys, listing)
    : rowsOfRange(service, db, listing));

  const stream = new ReplyStream(call.res, env);
  let text = `{"total_rows":${total},"offset":${offset},${seq}"rows":[\r\n`;
  let separator = "";
  for await (const page of pages) {
    for (const row of page) {
      text += separator + row;
      separator = ",\r\n";
      if (text.length < WRITE_LENGTH_MIN) continue;
      await stream.write(text);
      text = "";
    }
    if (stream.abandoned) break;
  }
  stream.end(`${text}\r\n]}\n`);
}

async function rowsOfRange(service: Service, db: DatabaseRecord, options: ListOptions): Promise<Rows> {
  const { total, offset, pages } = await service.documents.list(db, options);
  async function* rendered(): AsyncIterable<string[]> {
    for await (const page of pages) yield page.map((document) => renderRow(document, false));
  }
  return { total, offset, pages: rendered() };
}

/** `keys` holds JSON text, since a key that names no document is echoed whatever it is. */
async function rowsOfKeys(service: Service, db: DatabaseRecord, keys: string[], options: ListOptions): Promise<Rows> {
  const { descending, skip, limit, local } = options;
  const wanted = (descending ? keys.toReversed() : keys).slice(skip, skip + limit);
  const isListed = (id: string | undefined): id is string =>
    id !== undefined && !idFault(id) && isLocalId(id) === local;
  async function* rendered(): AsyncIterable<string[]> {
    for (let from = 0; from < wanted.length; from += KEYS_PER_READ) {
      const chunk = wanted.slice(from, from + KEYS_PER_READ);
      const ids = [...new Set(chunk.map(stringOf).filter(isListed))];
      const trees = await service.documents.read(db, ids);
      const rows = new Map<string | undefined, string | undefined>(
        ids.map((id, index) => [id, renderTree(id, trees[index] ?? [], options)]),
      );
      yield chunk.map((key) => rows.get(stringOf(key)) ?? `{"key":${key},"error":"not_found"}`);
    }
  }
  return { total: local ? null : (await service.inspector.info(db)).documents, offset: null, pages: rendered() };
}

function renderTree(id: string, [winner, ...others]: readonly Leaf[], options: ListOptions): string | undefined {
  if (!winner || (winner.deleted && options.local)) return undefined;
  const losers = options.conflicts ? others.filter(({ deleted }) => !deleted).map(({ rev }) => rev) : [];
  let doc: string | undefined;
  if (options.includeDocs) {
    doc = winner.deleted ? "null" : renderDocument(id, winner, losers.length > 0 ? { _conflicts: losers } : {});
  }
  return renderRow({ id, rev: winner.rev, doc }, winner.deleted);
}

function renderRow({ id, rev, doc }: ListedDocument, deleted: boolean): string {
  const idJson = JSON.stringify(id);
  const value = `{"rev":${JSON.stringify(rev)}${deleted ? ',"deleted":true' : ""}}`;
  return `{"id":${idJson},"key":${idJson},"value":${value}${doc === undefined ? "" : `,"doc":${doc}`}}`;
}
