/** The routes about this server itself: its welcome, health checks and metrics, and `_uuids`. */
import { ApiError, isServerAdmin, LIMITS, METRICS_ROLE, type User } from "@shardfeed/core";
import { METRICS_HEADERS, Scrape } from "@shardfeed/wire";
import type { Call } from "../server/call.js";
import { NO_STORE, sendJson } from "../server/reply.js";

/** The release of CouchDB whose protocol this server speaks. Clients choose features by it. */
const COUCHDB_VERSION = "3.3.1";
/** By `mirror`, that command knows that this server has `validate=false`, viewers and `/_mirrors`. */
const FEATURES = ["mirror"];

export async function welcome({ server, res }: Call): Promise<void> {
  const uuid = await server.service.databases.serverUuid();
  const vendor = { name: "Shardfeed", version: server.version };
  sendJson(res, 200, { couchdb: "Welcome", version: COUCHDB_VERSION, uuid, features: FEATURES, vendor });
}

export function uuids({ server, res, options }: Call): void {
  const length = options.integer("count", 0) ?? 1;
  if (length > LIMITS.uuidsMax) throw new ApiError("bad_request", `\`count\` may be at most ${LIMITS.uuidsMax}.`);
  sendJson(res, 200, { uuids: Array.from({ length }, () => server.env.randomHex(16)) }, NO_STORE);
}

export function live({ res }: Call): void {
  sendJson(res, 200, { status: "ok" });
}

export function ready({ server, res }: Call): void {
  if (server.shutdown.announced) throw new ApiError("service_unavailable", "The coordinator is stopping.");
  if (!server.service.databases.ready()) {
    throw new ApiError("service_unavailable", "The catalog is not ready, or most nodes are not connected.");
  }
  sendJson(res, 200, { status: "ok" });
}

export async function metrics({ server, req, res }: Call): Promise<void> {
  const { auth } = server;
  const isTrusted = (user: User): boolean => isServerAdmin(user) || user.roles.includes(METRICS_ROLE);
  const scrape = new Scrape(auth.hasMetricsToken(req) || isTrusted(await auth.authenticate(req, res)));
  server.metrics.collect(scrape);
  await server.service.collectMetrics(scrape);
  const text = await scrape.text();
  res.writeHead(200, METRICS_HEADERS).end(text);
}

/** This coordinator's open feeds and its memory. */
export function stats({ server, res }: Call): void {
  const { open, listeners, ranges } = server.service.feeds.counts();
  const { rss, heapUsed, external } = process.memoryUsage();
  const body = { feeds: { open, listeners, followed_ranges: ranges }, memory: { rss, heap_used: heapUsed, external } };
  sendJson(res, 200, body, NO_STORE);
}
