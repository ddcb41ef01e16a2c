/** Answers 501 for the parts of CouchDB that are not offered. They would otherwise look like bad ids or databases. */
import { ApiError } from "@shardfeed/core";
import { type Call, pathParam, type Route, route } from "../server/call.js";

const VIEWS = "Views are not supported. Use _all_docs, or build an index from _changes.";
const QUERIES = "Mango queries and indexes are not supported. Use _changes with filter=_selector.";
const REPLICATOR = "The server runs no replications. Run `shardfeed mirror`, or CouchDB's or PouchDB's replicator.";
const PURGE = "Purging is not supported. Delete the document instead.";
const SEARCH = "Search indexes are not supported. Build one from _changes.";
const PARTITIONS = "Partitioned databases are not supported.";
const CONFIGURATION = "Settings are flags and environment variables, and cannot be read or changed over HTTP.";
const SETUP = "A cluster needs no setup. See /_cluster for its nodes, and /_all_dbs for its databases.";

const SERVER_FEATURES = {
  _replicate: REPLICATOR,
  _replicator: REPLICATOR,
  _scheduler: REPLICATOR,
  _node: `There are no routes for single nodes. See /_cluster and /_metrics. ${CONFIGURATION}`,
  _config: CONFIGURATION,
  _cluster_setup: SETUP,
  _dbs: SETUP,
  _nodes: SETUP,
  _global_changes: "There is no such system database. Follow /_db_updates, which needs none.",
  _reshard: "There are no jobs for single shards. Split all the ranges of a database with POST /{db}/_reshard.",
  _search_analyze: SEARCH,
  _nouveau_analyze: SEARCH,
  _log: "Each process writes its log to stderr.",
  _restart: "A process cannot be restarted over HTTP.",
  _api: "Cloudant's own API is not supported. Set access with PUT /{db}/_security.",
  _iam_session: "IAM is not supported. Sign in at /_session.",
};
const DATABASE_FEATURES = {
  _find: QUERIES,
  _index: QUERIES,
  _explain: QUERIES,
  _purge: PURGE,
  _purged_infos: PURGE,
  _purged_infos_limit: PURGE,
  _partition: PARTITIONS,
  _search_cleanup: SEARCH,
  _nouveau_cleanup: SEARCH,
  _sync_shards: "The copies of a range catch up by themselves. See /{db}/_ranges.",
  _temp_view: VIEWS,
  _view_cleanup: VIEWS,
};
const DESIGN_FEATURES = {
  _view: VIEWS,
  _info: VIEWS,
  _show: "Show functions are not supported.",
  _list: "List functions are not supported.",
  _update: "Update handlers are not supported. Read the document, and PUT it back.",
  _rewrite: "Rewrites are not supported.",
  _search: SEARCH,
  _search_info: SEARCH,
  _nouveau: SEARCH,
  _nouveau_info: SEARCH,
};

/** Many requests are matched against these routes, so each group of features shares one pattern. */
export const UNSUPPORTED_ROUTES: readonly Route[] = [
  notImplemented("", SERVER_FEATURES),
  notImplemented("/[^/]+", DATABASE_FEATURES),
  notImplemented("/[^/]+/_design(?:/|%2[Ff])[^/]+", DESIGN_FEATURES),
  notImplemented("/[^/]+(?=/_compact/[^/])", { _compact: VIEWS }),
  notImplemented("/[^/]+/_(?:all|design|local)_docs", { queries: "Several queries in one request are not supported." }),
];

function notImplemented(prefix: string, reasons: Readonly<Record<string, string>>): Route {
  const refuse = (call: Call): never => {
    throw new ApiError("not_implemented", reasons[pathParam(call, "feature")] as string);
  };
  const path = new RegExp(`^${prefix}/(?<feature>${Object.keys(reasons).join("|")})(?:/|$)`);
  return route(path, "anyone", { GET: refuse, PUT: refuse, POST: refuse, DELETE: refuse, COPY: refuse });
}
