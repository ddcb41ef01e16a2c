/** Reports a coordinator's metrics, except those that the HTTP layer keeps. */
import type { Env, MirrorStatus } from "@shardfeed/core";
import type { Sample, Scrape } from "@shardfeed/wire";
import type { Cluster } from "../cluster/cluster.js";
import type { ConsumerMetrics } from "../consumers/metrics.js";
import type { Feeds } from "../feed/feeds.js";
import type { Router } from "../routing/router.js";
import type { MirrorService } from "../service.js";

/** A scrape must be answered when the nodes cannot, so whatever it asks of them is left out after this long. */
const LAGS_TIMEOUT_MS = 1000;

interface Sources {
  readonly cluster: Cluster;
  readonly router: Router;
  readonly feeds: Feeds;
  readonly consumers: ConsumerMetrics;
  readonly mirrors: MirrorService;
  readonly env: Env;
}

export async function collectMetrics(
  { cluster, router, feeds, consumers, mirrors, env }: Sources,
  scrape: Scrape,
): Promise<void> {
  const { open, listeners, ranges } = feeds.counts();
  const byNode = (measure: (node: string) => number | boolean): Sample[] =>
    cluster.members.map(({ name }) => [{ node: name }, Number(measure(name))]);
  const connected = byNode((node) => !!cluster.connection(node));
  const stalled = byNode((node) => !!cluster.connection(node)?.stalled);
  const skews = byNode((node) => cluster.skewMs(node) / 1000);
  scrape.gauge("feeds_open", "Feeds of any kind that are being served.", open);
  scrape.gauge("feed_listeners", "One for each range of each live feed or waiting consumer.", listeners);
  scrape.gauge("ranges_followed", "Ranges that have a listener.", ranges);
  const { substitutions } = router;
  scrape.counter("substitutions_total", "Reads that another copy served in place of the reader's.", substitutions);
  scrape.counter("rollbacks_total", "Feeds that were told of a rollback.", feeds.rollbacks);
  scrape.gauge("nodes", "Nodes that are expected to answer.", connected.length);
  scrape.gauge("nodes_connected", "Nodes that are connected.", cluster.live.length);
  scrape.gauge("nodes_stalled", "Nodes whose disks are stalled.", stalled.filter(([, value]) => value).length);
  scrape.clockSkew(cluster.skewMs());
  // A caller without credentials must not learn the nodes' names, or cause work on the nodes.
  if (!scrape.trusted) return;
  scrape.gauge("node_connected", "Whether a node is connected.", connected);
  scrape.gauge("node_disk_stalled", "Whether a node has stepped aside because its syncs are overdue.", stalled);
  scrape.gauge("node_clock_skew_seconds", "How far a node's clock is ahead of the cluster's.", skews);
  const asked = cluster.connections.map((connection) => connection.call("lags", {}, LAGS_TIMEOUT_MS));
  const [answers, reports] = await Promise.all([
    Promise.allSettled(asked),
    inTime(env, mirrors.list()),
    consumers.collect(scrape),
  ]);
  scrape.lags(answers.flatMap((answer) => (answer.status === "fulfilled" ? answer.value.lags : [])));
  collectMirrors(reports, scrape);
}

function collectMirrors(mirrors: readonly MirrorStatus[], scrape: Scrape): void {
  const each = (measure: (mirror: MirrorStatus) => number | boolean): Sample[] =>
    mirrors.map((mirror) => [{ mirror: mirror.id, database: mirror.database ?? "*" }, Number(measure(mirror))]);
  scrape.gauge(
    "mirror_lag_seconds",
    "How long ago a mirror last had all of its source.",
    each((m) => m.lag_seconds),
  );
  scrape.gauge(
    "mirror_pending",
    "Changes that a mirror has still to copy.",
    each((m) => m.pending),
  );
  scrape.gauge(
    "mirror_refused",
    "Revisions that a mirror could not copy.",
    each((m) => m.refused),
  );
  scrape.gauge(
    "mirror_running",
    "Whether a mirror still reports.",
    each((m) => m.running),
  );
}

/** Resolves with no items if `listing` fails or is late. */
function inTime<T>(env: Env, listing: Promise<T[]>): Promise<T[]> {
  return new Promise((resolve) => {
    const cancel = env.after(LAGS_TIMEOUT_MS, () => resolve([]));
    listing.then(resolve, () => resolve([])).finally(cancel);
  });
}
