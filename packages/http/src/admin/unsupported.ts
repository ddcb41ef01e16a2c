/** The parts of CouchDB that are not offered. Without these routes they would look like bad ids or missing databases. */
import { ApiError } from "@shardfeed/core";
import { type Call, pathPart, type Route } from "../server/route.js";

const VIEWS = "Views are not supported. Use _all_docs, or build an index from _changes.";
const QUERIES = "Mango queries and indexes are not supported. Use _changes with filter=_selector.";
const REPLICATOR = "There is no built-in replicator. Run CouchDB's or PouchDB's, with this server as source or target.";
const PURGE = "Purging is not supported. Delete the document instead.";
const SEARCH = "Search indexes are not supported. Build one from _changes.";
const PARTITIONS = "Partitioned databases are not supported.";

const OF_SERVER = { _replicate: REPLICATOR, _replicator: REPLICATOR, _scheduler: REPLICATOR };
const OF_DATABASE = {
  _find: QUERIES,
  _index: QUERIES,
  _explain: QUERIES,
  _purge: PURGE,
  _purged_infos: PURGE,
  _purged_infos_limit: PURGE,
  _partition: PARTITIONS,
  _temp_view: VIEWS,
  _view_cleanup: VIEWS,
};
const OF_DESIGN = {
  _view: VIEWS,
  _info: VIEWS,
  _show: "Show functions are not supported.",
  _list: "List functions are not supported.",
  _update: "Update handlers are not supported. Read the document, and PUT it back.",
  _rewrite: "Rewrites are not supported.",
  _search: SEARCH,
  _search_info: SEARCH,
};

/** Every request passes these, so each kind has one pattern rather than one for each name. */
export const UNSUPPORTED_ROUTES: readonly Route[] = [
  refusing("", OF_SERVER),
  refusing("/[^/]+", OF_DATABASE),
  refusing("/[^/]+/_design(?:/|%2[Ff])[^/]+", OF_DESIGN),
  refusing("/[^/]+(?=/_compact/[^/])", { _compact: VIEWS }),
  refusing("/[^/]+/_(?:all|design|local)_docs", { queries: "Several queries in one request are not supported." }),
];

function refusing(prefix: string, reasons: Readonly<Record<string, string>>): Route {
  const refuse = (call: Call): never => {
    throw new ApiError("not_implemented", reasons[pathPart(call, "feature")] as string);
  };
  return {
    path: new RegExp(`^${prefix}/(?<feature>${Object.keys(reasons).join("|")})(?:/|$)`),
    audience: "anyone",
    methods: { GET: refuse, PUT: refuse, POST: refuse, DELETE: refuse, COPY: refuse },
  };
}
