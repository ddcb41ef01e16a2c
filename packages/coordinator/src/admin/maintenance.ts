import { ApiError, copyName, type DatabaseRecord, type RangeToken, type Since } from "@shardfeed/core";
import type { Params } from "@shardfeed/wire";
import { allOf } from "../all-of.js";
import type { Cluster } from "../cluster/cluster.js";
import type { ClusterTime } from "../cluster/cluster-time.js";
import { belongsTo } from "../feed/tokens.js";
import type { Router } from "../routing/router.js";
import type { MaintenanceService } from "../service.js";

const TRIM_TIMEOUT_MS = 60_000;
const COMPACT_TIMEOUT_MS = 60 * 60_000;

/** Work that an operator asks for on a whole database. */
export class Maintenance implements MaintenanceService {
  readonly #cluster: Cluster;
  /** By uuid, what has been asked for since the running compaction began, which may have been too early for it. */
  readonly #compacting = new Map<string, { always: boolean } | undefined>();
  readonly #router: Router;
  readonly #time: ClusterTime;

  constructor(cluster: Cluster, router: Router, time: ClusterTime) {
    this.#time = time;
    this.#cluster = cluster;
    this.#router = router;
  }

  compact(db: DatabaseRecord, always = true): void {
    if (this.isCompacting(db)) {
      this.#compacting.set(db.uuid, { always: always || !!this.#compacting.get(db.uuid)?.always });
      return;
    }
    this.#compacting.set(db.uuid, undefined);
    const calls = db.placement.flatMap((nodes, range) =>
      [false, true].flatMap((local) => {
        const copy = copyName(db.uuid, range, local);
        return nodes.map((node) =>
          this.#cluster.connection(node)?.call("compact", { copy, always }, COMPACT_TIMEOUT_MS),
        );
      }),
    );
    void Promise.allSettled(calls).then(() => {
      const next = this.#compacting.get(db.uuid);
      this.#compacting.delete(db.uuid);
      if (next) this.compact(db, next.always);
    });
  }

  isCompacting(db: DatabaseRecord): boolean {
    return this.#compacting.has(db.uuid);
  }

  async trim(db: DatabaseRecord, through: Since): Promise<void> {
    if (through === "zero") return;
    if (through !== "now" && typeof through !== "number" && !belongsTo(through, db)) {
      throw new ApiError("bad_request", "`through` is a token of another database.");
    }
    await this.#trim(db, (range) =>
      typeof through === "object" ? (through.ranges[range] as RangeToken).place : through,
    );
  }

  /** Trims what is older than `keepMs`. The time is taken once a node is connected, and so has a say in it. */
  trimOlderThan(db: DatabaseRecord, keepMs: number): Promise<void> {
    return this.#trim(db, () => Math.floor(this.#time.date() - keepMs));
  }

  async #trim(db: DatabaseRecord, throughOf: (range: number) => Params<"trim">["through"]): Promise<void> {
    const trimRange = (_: unknown, range: number): Promise<unknown> =>
      this.#router.send({ db, range, changes: true }, (node, to) =>
        node.call("trim", { ...to, through: throughOf(range) }, TRIM_TIMEOUT_MS),
      );
    await allOf(db.placement.map(trimRange));
  }
}
