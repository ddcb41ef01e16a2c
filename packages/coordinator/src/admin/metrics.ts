/** Reports a coordinator's metrics, except those that the HTTP layer keeps. */
import type { Sample, Scrape } from "@shardfeed/wire";
import type { Cluster } from "../cluster/cluster.js";
import type { Feeds } from "../feed/feeds.js";
import type { Router } from "../routing/router.js";

const LAGS_TIMEOUT_MS = 1000;

export async function collectMetrics(cluster: Cluster, router: Router, feeds: Feeds, scrape: Scrape): Promise<void> {
  const { open, listeners, ranges } = feeds.counts();
  const byNode = (measure: (node: string) => number | boolean): Sample[] =>
    cluster.members.map(({ name }) => [{ node: name }, Number(measure(name))]);
  const connected = byNode((node) => !!cluster.connection(node));
  const stalled = byNode((node) => !!cluster.connection(node)?.stalled);
  const skews = byNode((node) => cluster.skewMs(node) / 1000);
  scrape.gauge("feeds_open", "Feeds of any kind that are being served.", open);
  scrape.gauge("feed_listeners", "One for each range of each live feed.", listeners);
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
  const answers = await Promise.allSettled(asked);
  scrape.lags(answers.flatMap((answer) => (answer.status === "fulfilled" ? answer.value.lags : [])));
}
