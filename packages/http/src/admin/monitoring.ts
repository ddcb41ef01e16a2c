/** For orchestrators, Prometheus and operators. */
import { ApiError, isServerAdmin } from "@shardfeed/core";
import { METRICS_HEADERS, Scrape } from "@shardfeed/wire";
import { sendJson } from "../server/reply.js";
import type { Call, Route } from "../server/route.js";

export const MONITORING_ROUTES: readonly Route[] = [
  { path: "/_live", audience: "anyone", methods: { GET: live } },
  { path: "/_ready", audience: "anyone", methods: { GET: ready } },
  { path: "/_up", audience: "anyone", methods: { GET: ready } },
  { path: "/_metrics", audience: "anyone", methods: { GET: metrics } },
  { path: "/_stats", audience: "admin", methods: { GET: stats } },
];

function live({ res }: Call): void {
  sendJson(res, 200, { status: "ok" });
}

function ready({ site, res }: Call): void {
  if (site.shutdown.announced) throw new ApiError("service_unavailable", "The coordinator is stopping.");
  if (!site.service.databases.ready()) {
    throw new ApiError("service_unavailable", "The catalog is not ready, or most nodes are not connected.");
  }
  sendJson(res, 200, { status: "ok" });
}

async function metrics({ site: { access, meter, service }, req, res }: Call): Promise<void> {
  const scrape = new Scrape(access.hasMetricsToken(req) || isServerAdmin(await access.identify(req, res)));
  meter.collect(scrape);
  await service.collectMetrics(scrape);
  const text = await scrape.text();
  res.writeHead(200, METRICS_HEADERS).end(text);
}

/** What this coordinator holds at the moment. */
function stats({ site, res }: Call): void {
  const { open, listeners, ranges } = site.service.feeds.counts();
  const { rss, heapUsed, external } = process.memoryUsage();
  const body = { feeds: { open, listeners, followed_ranges: ranges }, memory: { rss, heap_used: heapUsed, external } };
  sendJson(res, 200, body, { "Cache-Control": "no-store" });
}
