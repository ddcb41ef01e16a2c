/** Compacts and trims whole databases. */
import { ApiError, belongsTo, copyName, type DatabaseRecord, type RangeToken, type Since } from "@shardfeed/core";
import type { Params } from "@shardfeed/wire";
import { allRanges } from "../all-of.js";
import type { Cluster } from "../cluster/cluster.js";
import type { Router } from "../routing/router.js";
import type { MaintenanceService } from "../service.js";

const TRIM_TIMEOUT_MS = 60_000;
const COMPACT_TIMEOUT_MS = 60 * 60_000;

export class Maintenance implements MaintenanceService {
  /** The running compactions by uuid. The value is a request made meanwhile, for which another compaction follows. */
  readonly #compacting = new Map<string, { always: boolean } | undefined>();

  constructor(
    private readonly cluster: Cluster,
    private readonly router: Router,
  ) {}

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
          this.cluster.connection(node)?.call("compact", { copy, always }, COMPACT_TIMEOUT_MS),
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

  /** Trims what is older than `keepMs`. The cutoff is computed once a node is connected, so that its clock counts. */
  trimOlderThan(db: DatabaseRecord, keepMs: number): Promise<void> {
    return this.#trim(db, () => Math.floor(this.cluster.date() - keepMs));
  }

  async #trim(db: DatabaseRecord, getThrough: (range: number) => Params<"trim">["through"]): Promise<void> {
    await allRanges(db, (range) =>
      this.router.send({ db, range, intent: { kind: "write" } }, (node, to) =>
        node.call("trim", { ...to, through: getThrough(range) }, TRIM_TIMEOUT_MS),
      ),
    );
  }
}
