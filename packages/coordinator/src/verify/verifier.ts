/** Verifies the copies of a range, and has a damaged one rebuilt. */
import type { Catalog } from "@shardfeed/catalog";
import type { DatabaseRecord, Env } from "@shardfeed/core";
import { ApiError, copyName, holdersOf, obstacleToRepair, rangeName, sleep, VERIFY_PROTOCOL } from "@shardfeed/core";
import type { Cluster } from "../cluster/cluster.js";
import { databaseNotFound } from "../cluster/databases.js";
import { isNodeFailure, LogCheck } from "./log-check.js";
import type { CopyReport, LogReport, VerifyOptions, VerifyService } from "./verify-service.js";

interface Target {
  readonly db: DatabaseRecord;
  readonly range: number;
  readonly local: boolean;
}

const REBUILD_POLL_MS = 100;
/** The wait for a rebuild ends if the copy has gained nothing for this long. */
const REBUILD_STALL_MS_MAX = 120_000;

export class Verifier implements VerifyService {
  constructor(
    private readonly catalog: Catalog,
    private readonly cluster: Cluster,
    private readonly env: Env,
  ) {}

  checkSupported(db: DatabaseRecord): void {
    const holders = new Set(db.placement.flatMap((_, range) => holdersOf(db, range)));
    const isOld = (node: string): boolean =>
      (this.cluster.connection(node)?.remote.protocol ?? VERIFY_PROTOCOL) < VERIFY_PROTOCOL;
    const old = [...holders].filter(isOld).sort();
    if (old.length > 0) throw new ApiError("conflict", `Verifying needs a later release on ${old.join(", ")}.`);
  }

  async verifyRange(db: DatabaseRecord, range: number, options: VerifyOptions): Promise<LogReport[]> {
    const reports: LogReport[] = [];
    for (const local of [false, true]) {
      const target = { db, range, local };
      const report = await this.#check(target, options);
      reports.push(options.repair ? await this.#repair(target, report, options) : report);
    }
    return reports;
  }

  /** Copies may move while a long verification goes on. */
  #latest({ name, uuid, q }: DatabaseRecord): DatabaseRecord {
    const latest = this.catalog.databases.get(name);
    if (latest?.uuid !== uuid) throw databaseNotFound();
    if (latest.q !== q) throw new ApiError("conflict", "The ranges were split meanwhile. Verify the database again.");
    return latest;
  }

  async #check({ db, range, local }: Target, options: VerifyOptions): Promise<LogReport> {
    const nodes = holdersOf(this.#latest(db), range);
    const found = await new LogCheck(this.cluster, copyName(db, range, local), nodes, options).run();
    this.#latest(db);
    const report = { range: rangeName(range, db.q), local, ...found };
    for (const { node, status, findings } of found.copies) {
      if (findings.length === 0) continue;
      // The details stay out of the log, because they hold ids and channels' names.
      const kinds = [...new Set(findings.map(({ kind }) => kind))];
      this.env.log.warn({ database: db.name, range, local, node, status, kinds }, "a copy failed verification");
    }
    return report;
  }

  async #repair(target: Target, before: LogReport, options: VerifyOptions): Promise<LogReport> {
    const damaged = before.copies.filter(({ status }) => status === "damaged");
    const [first] = damaged;
    if (!first) return before;
    const verdicts = new Map(before.copies.map(({ node, status }) => [node, status]));
    const obstacle = obstacleToRepair(first.node, verdicts) ?? (await this.#rebuild(target, first.node, options));
    if (obstacle !== undefined) {
      const explain = (copy: CopyReport): CopyReport =>
        damaged.includes(copy)
          ? { ...copy, reason: `not repaired: ${obstacleToRepair(copy.node, verdicts) ?? obstacle}` }
          : copy;
      return { ...before, copies: before.copies.map(explain) };
    }
    const after = await this.#check(target, options);
    const markRepaired = (copy: CopyReport): CopyReport =>
      copy.node === first.node && copy.findings.length === 0
        ? { ...copy, repaired: true, findings: first.findings, unlisted: first.unlisted }
        : copy;
    return { ...after, copies: after.copies.map(markRepaired) };
  }

  /** Resolves once the copy has caught up again, or else with what went wrong. */
  async #rebuild({ db, range, local }: Target, node: string, options: VerifyOptions): Promise<string | undefined> {
    const { env } = this;
    const copy = copyName(db, range, local);
    const connection = this.cluster.connection(node);
    if (!connection) return `${node} is down`;
    if (options.isAbandoned()) return "the verification was broken off";
    const { version } = this.#latest(db);
    try {
      await connection.call("rebuild", { name: copy, version });
      let gained = { clock: "", at: env.now() };
      while (!options.isAbandoned() && env.now() - gained.at < REBUILD_STALL_MS_MAX) {
        const state = await connection.call("inspect", { copy });
        if (!state.rebuilding) return undefined;
        const clock = JSON.stringify(state.clock);
        if (clock !== gained.clock) gained = { clock, at: env.now() };
        await sleep(env, REBUILD_POLL_MS);
      }
      return "its rebuild has begun, and has not ended";
    } catch (error) {
      if (!isNodeFailure(error)) throw error;
      return error.message;
    }
  }
}
