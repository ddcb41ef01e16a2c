/** What this coordinator holds at the moment. */
import { sendJson } from "../reply.js";
import type { Call, Route } from "../route.js";

export const STATS_ROUTES: readonly Route[] = [{ path: "/_stats", audience: "admin", methods: { GET: stats } }];

function stats({ site, res }: Call): void {
  const { open, listeners, ranges } = site.service.feeds.counts();
  const { rss, heapUsed, external } = process.memoryUsage();
  const body = { feeds: { open, listeners, followed_ranges: ranges }, memory: { rss, heap_used: heapUsed, external } };
  sendJson(res, 200, body, { "Cache-Control": "no-store" });
}
