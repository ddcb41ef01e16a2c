/** The routes that are about the server rather than one database. */
import { ApiError, compareUtf8, LIMITS, stringOf } from "@shardfeed/core";
import { readPosted } from "../server/body.js";
import { keyRangeOf } from "../server/key-range.js";
import { sendJson } from "../server/reply.js";
import type { Call, Route } from "../server/route.js";
import { describeDatabase } from "./databases.js";

/** The release of CouchDB whose protocol this is. Clients choose features by it. */
const COUCHDB_VERSION = "3.3.1";

export const SERVER_ROUTES: readonly Route[] = [
  { path: "/", audience: "anyone", methods: { GET: welcome } },
  { path: "/_all_dbs", audience: "admin", methods: { GET: allDatabases } },
  { path: "/_dbs_info", audience: "admin", methods: { POST: databasesInfo } },
  { path: "/_membership", audience: "admin", methods: { GET: membership } },
  { path: "/_uuids", audience: "anyone", methods: { GET: uuids } },
];

async function welcome({ site, res }: Call): Promise<void> {
  const uuid = await site.service.databases.serverUuid();
  const vendor = { name: "Shardfeed", version: site.version };
  sendJson(res, 200, { couchdb: "Welcome", version: COUCHDB_VERSION, uuid, features: [], vendor });
}

async function allDatabases({ site, res, options }: Call): Promise<void> {
  const { startKey, endKey, inclusiveEnd, descending, skip, limit } = keyRangeOf(options.forListing());
  const order = (a: string, b: string): number => (descending ? compareUtf8(b, a) : compareUtf8(a, b));
  const names = (await site.service.databases.names())
    .filter((name) => startKey === undefined || order(startKey, name) <= 0)
    .filter((name) => endKey === undefined || order(name, endKey) < 0 || (inclusiveEnd && name === endKey));
  sendJson(res, 200, (descending ? names.reverse() : names).slice(skip, skip + limit));
}

async function databasesInfo({ site: { service }, req, res, options }: Call): Promise<void> {
  const names = options
    .forListing(await readPosted(req))
    .list("keys", LIMITS.databasesAskedMax)
    ?.map(stringOf);
  if (!names?.every((name) => name !== undefined)) {
    throw new ApiError("bad_request", "The body must have a member `keys`, an array of database names.");
  }
  const describe = async (key: string): Promise<object> => {
    try {
      return { key, info: await describeDatabase(service, await service.databases.get(key)) };
    } catch (error) {
      if (error instanceof ApiError && error.code === "not_found") return { key, error: error.code };
      throw error;
    }
  };
  sendJson(res, 200, await Promise.all(names.map(describe)));
}

function membership({ site, res }: Call): void {
  const { members, live, gone } = site.service.databases.membership();
  sendJson(res, 200, { all_nodes: live, cluster_nodes: [...members, ...gone] });
}

function uuids({ site, res, options }: Call): void {
  const length = options.integer("count", 0) ?? 1;
  if (length > LIMITS.uuidsMax) throw new ApiError("bad_request", `\`count\` may be at most ${LIMITS.uuidsMax}.`);
  sendJson(res, 200, { uuids: Array.from({ length }, () => site.env.randomHex(16)) }, { "Cache-Control": "no-store" });
}
