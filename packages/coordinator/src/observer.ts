import { counter, type Family, gauge, type Lag, lagGauge, type Sample, skewGauge } from "@shardfeed/core";
import type { Cluster } from "./cluster.js";
import type { ClusterTime } from "./cluster-time.js";
import type { Feeds } from "./feed/feeds.js";
import type { Router } from "./router.js";
import type { MetricsService } from "./service.js";

const LAGS_TIMEOUT_MS = 1000;

/** Gathers a coordinator's metrics, apart from those of HTTP. */
export class Observer implements MetricsService {
  readonly #cluster: Cluster;
  readonly #router: Router;
  readonly #time: ClusterTime;
  readonly #feeds: Feeds;

  constructor(cluster: Cluster, router: Router, feeds: Feeds, time: ClusterTime) {
    this.#time = time;
    this.#cluster = cluster;
    this.#router = router;
    this.#feeds = feeds;
  }

  async gather(trusted: boolean): Promise<Family[]> {
    const { open, listeners, ranges } = this.#feeds.counts();
    const cluster = this.#cluster;
    const byNode = (measure: (node: string) => number | boolean): Sample[] =>
      cluster.members.map(({ name }) => ({ labels: { node: name }, value: Number(measure(name)) }));
    const nodes = byNode((node) => !!cluster.connection(node));
    const stalled = byNode((node) => !!cluster.connection(node)?.stalled);
    const families = [
      gauge("feeds_open", "Feeds of any kind that are being served.", open),
      gauge("feed_listeners", "One for each range of each live feed.", listeners),
      gauge("ranges_followed", "Ranges that have a listener.", ranges),
      counter(
        "substitutions_total",
        "Reads that another copy served in place of the reader's.",
        this.#router.substitutions,
      ),
      counter("rollbacks_total", "Feeds that were told of a rollback.", this.#feeds.rollbacks),
      gauge("nodes", "Nodes that are expected to answer.", nodes.length),
      gauge("nodes_connected", "Nodes that are connected.", cluster.live.length),
      gauge("nodes_stalled", "Nodes whose disks are stalled.", stalled.filter(({ value }) => value).length),
      skewGauge(this.#time.skewMs()),
    ];
    // A stranger learns no names, and makes no work for the nodes.
    if (!trusted) return families;
    return [
      ...families,
      gauge("node_connected", "Whether a node is connected.", nodes),
      gauge("node_disk_stalled", "Whether a node has stepped aside because its syncs are overdue.", stalled),
      gauge(
        "node_clock_skew_seconds",
        "How far a node's clock is ahead of the cluster's.",
        byNode((node) => this.#time.skewMs(node) / 1000),
      ),
      lagGauge(await this.#lags(), true),
    ];
  }

  async #lags(): Promise<Lag[]> {
    const asked = this.#cluster.live.map((node) => this.#cluster.connection(node)?.call("lags", {}, LAGS_TIMEOUT_MS));
    const answers = await Promise.allSettled(asked);
    return answers.flatMap((answer) => (answer.status === "fulfilled" ? (answer.value?.lags ?? []) : []));
  }
}
