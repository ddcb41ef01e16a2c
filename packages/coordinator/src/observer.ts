import { counter, type Family, gauge, type Lag, lagGauge } from "@shardfeed/core";
import type { Cluster } from "./cluster.js";
import type { Feeds } from "./feed/feeds.js";
import type { Router } from "./router.js";
import type { MetricsService } from "./service.js";

const LAGS_TIMEOUT_MS = 1000;

/** Gathers a coordinator's metrics, apart from those of HTTP. */
export class Observer implements MetricsService {
  readonly #cluster: Cluster;
  readonly #router: Router;
  readonly #feeds: Feeds;

  constructor(cluster: Cluster, router: Router, feeds: Feeds) {
    this.#cluster = cluster;
    this.#router = router;
    this.#feeds = feeds;
  }

  async gather(trusted: boolean): Promise<Family[]> {
    const { open, listeners, ranges } = this.#feeds.counts();
    const nodes = this.#cluster.members.map(({ name }) => ({
      labels: { node: name },
      value: Number(!!this.#cluster.connection(name)),
    }));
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
      gauge("nodes_connected", "Nodes that are connected.", this.#cluster.live.length),
    ];
    // A stranger learns no names, and makes no work for the nodes.
    if (!trusted) return families;
    return [
      ...families,
      gauge("node_connected", "Whether a node is connected.", nodes),
      lagGauge(await this.#lags(), true),
    ];
  }

  async #lags(): Promise<Lag[]> {
    const asked = this.#cluster.live.map((node) => this.#cluster.connection(node)?.call("lags", {}, LAGS_TIMEOUT_MS));
    const answers = await Promise.allSettled(asked);
    return answers.flatMap((answer) => (answer.status === "fulfilled" ? (answer.value?.lags ?? []) : []));
  }
}
