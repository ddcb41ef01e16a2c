/** Compacts and trims whole databases. */
import type { Catalog } from "@shardfeed/catalog";
import {
  ApiError,
  CONSUMERS_DATABASE,
  copyName,
  type DatabaseRecord,
  type Env,
  isFromLaterSplit,
  type Place,
  type RangeToken,
  type Since,
  tokenFor,
} from "@shardfeed/core";
import type { Params } from "@shardfeed/wire";
import { allRanges } from "../all-of.js";
import type { Cluster } from "../cluster/cluster.js";
import type { Consumers } from "../consumers/consumers.js";
import type { Router } from "../routing/router.js";
import type { MaintenanceService, TrimHold } from "../service.js";

type GetThrough = (range: number) => Params<"trim">["through"];

const TRIM_TIMEOUT_MS = 60_000;
const COMPACT_TIMEOUT_MS = 60 * 60_000;

export class Maintenance implements MaintenanceService {
  /** The running compactions by uuid. The value is a request made meanwhile, for which another compaction follows. */
  readonly #compacting = new Map<string, { always: boolean } | undefined>();

  constructor(
    private readonly cluster: Cluster,
    private readonly router: Router,
    private readonly consumers: Pick<Consumers, "holds" | "afterTrim">,
    private readonly catalog: Pick<Catalog, "databases">,
    private readonly env: Env,
  ) {}

  compact(db: DatabaseRecord, always = true): void {
    if (this.isCompacting(db)) {
      this.#compacting.set(db.uuid, { always: always || !!this.#compacting.get(db.uuid)?.always });
      return;
    }
    this.#compacting.set(db.uuid, undefined);
    // Earlier versions of consumers' progress name documents, even if the consumer has since been deleted.
    const progress = always ? this.catalog.databases.get(CONSUMERS_DATABASE) : undefined;
    const calls = (progress ? [db, progress] : [db]).flatMap((each) => this.#compactCopies(each, always));
    void Promise.all(calls).then((failures) => {
      const nodes = [...new Set(failures.flat())].sort();
      const latest = this.router.latest(db);
      if (always && nodes.length > 0 && latest === db)
        this.env.log.warn({ database: db.name, nodes }, "some nodes did not compact: repeat it once they are back");
      const next = this.#compacting.get(db.uuid);
      this.#compacting.delete(db.uuid);
      // A split ends the compaction of the parents, and the children have yet to be compacted.
      if (next || latest !== db) this.compact(latest, next?.always || (always && latest !== db));
    });
  }

  isCompacting(db: DatabaseRecord): boolean {
    return this.#compacting.has(db.uuid);
  }

  trim(db: DatabaseRecord, through: Since, force = false): Promise<void> {
    return this.router.acrossSplits(db, (latest) => this.#trimThrough(latest, through, force));
  }

  async #trimThrough(db: DatabaseRecord, given: Since, force: boolean): Promise<void> {
    if (given === "zero") return;
    if (isFromLaterSplit(given, db)) await this.router.confirmUnsplit(db);
    const through = given === "now" || typeof given === "number" ? given : tokenFor(given, db);
    if (through === undefined) throw new ApiError("bad_request", "`through` is a token of another database.");
    const getThrough: GetThrough = (range) =>
      typeof through === "object" ? (through.ranges[range] as RangeToken).place : through;
    const holds = force ? [] : await this.consumers.holds(db);
    const heldBy = holds.length > 0 ? await this.#trim(db, getThrough, holds, true) : [];
    if (heldBy.length > 0) {
      const who = `${heldBy.length > 1 ? "Consumers" : "Consumer"} ${heldBy.map((name) => `'${name}'`).join(", ")}`;
      const advice = 'Trim through an earlier point, such as its `seq`, or give "force":true and reset it.';
      throw new ApiError("conflict", `${who} would be overtaken, so nothing was trimmed. ${advice}`);
    }
    await this.#trim(db, getThrough, holds);
    await this.consumers.afterTrim(db);
  }

  /** Trims what is older than `keepMs`. The cutoff is computed once a node is connected, so that its clock counts. */
  async trimOlderThan(db: DatabaseRecord, keepMs: number): Promise<void> {
    await this.#trim(db, () => Math.floor(this.cluster.date() - keepMs), await this.consumers.holds(db));
  }

  /** Each call resolves with its node if that did not compact, and otherwise with nothing. */
  #compactCopies(db: DatabaseRecord, always: boolean): Promise<string[]>[] {
    const compact = async (node: string, copy: string): Promise<string[]> => {
      const call = this.cluster.connection(node)?.call("compact", { copy, always }, COMPACT_TIMEOUT_MS);
      return (await call?.catch(() => undefined)) ? [] : [node];
    };
    return db.placement.flatMap((nodes, range) =>
      [false, true].flatMap((local) => nodes.map((node) => compact(node, copyName(db, range, local)))),
    );
  }

  /** Resolves with the names of the consumers that the trim stopped short of, or would with `dryRun`. */
  async #trim(
    db: DatabaseRecord,
    getThrough: GetThrough,
    holds: readonly TrimHold[],
    dryRun = false,
  ): Promise<string[]> {
    const answers = await allRanges(db, (range) => {
      const held = holds.length > 0 && { holds: holds.map(({ places }) => places[range] as Place), dryRun };
      return this.router.send({ db, range, intent: { kind: "write" } }, (node, to) =>
        node.call("trim", { ...to, through: getThrough(range), ...held }, TRIM_TIMEOUT_MS),
      );
    });
    return holds.flatMap(({ name }, index) => (answers.some(({ heldBy }) => heldBy?.includes(index)) ? [name] : []));
  }
}
