/** The time that a coordinator and its nodes agree on, and how far each clock is from it. */
import { type Env, SKEW_MS_MAX } from "@shardfeed/core";
import { clusterDate } from "@shardfeed/wire";
import type { Cluster } from "./cluster.js";

export class ClusterTime {
  readonly #cluster: Cluster;
  readonly #env: Env;

  constructor(cluster: Cluster, env: Env) {
    this.#cluster = cluster;
    this.#env = env;
  }

  date(): number {
    return clusterDate(
      this.#env,
      this.#cluster.live.flatMap((node) => this.#cluster.connection(node) ?? []),
    );
  }

  /** How far a node's clock, or without one this coordinator's, is ahead. 0 if it agrees, or is not known. */
  skewMs(node?: string): number {
    const date = node === undefined ? this.#env.date() : this.#cluster.connection(node)?.peerDate;
    const aheadMs = date === undefined ? 0 : Math.round(date - this.date());
    return Math.abs(aheadMs) < SKEW_MS_MAX ? 0 : aheadMs;
  }
}
