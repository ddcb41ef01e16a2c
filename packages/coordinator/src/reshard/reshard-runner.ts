/**
 * Takes one reshard through its steps. The mover adds and removes the copies, and the nodes fill the children, so this
 * only watches them and swaps the record when they are ready. Any coordinator can therefore go on where another died.
 */
import type { DatabaseRecord, Reshard, ReshardPhase } from "@shardfeed/core";
import { endReshard, flip, isLost, movesOf, reshardPhase, sleep } from "@shardfeed/core";
import type { Result } from "@shardfeed/wire";
import { commitStep, explainRetry, type MoveContext } from "../cluster/move-runner.js";
import type { Mover } from "../cluster/mover.js";
import type { ReshardWork } from "./reshard-service.js";

const POLL_MS = 50;
const SLOW_POLL_MS = 500;
const ANSWER_TIMEOUT_MS = 2000;

type Answer = Result<"splitStatus">;

export class ReshardRunner {
  /** Each holder's latest answer. */
  readonly #answers = new Map<string, Answer>();
  #failure: string | undefined;
  #stopped = false;

  constructor(
    private readonly context: MoveContext,
    private readonly mover: Pick<Mover, "moves" | "waitingFor">,
    public database: DatabaseRecord,
  ) {
    context.env.after(0, () => void this.#run());
  }

  /** Switches to a newer record of the database that still has a reshard. */
  update(database: DatabaseRecord): void {
    if (reshardPhase(database) !== reshardPhase(this.database)) this.#answers.clear();
    this.database = database;
  }

  stop(): void {
    this.#stopped = true;
  }

  /** Uses the latest answers, so that no status request waits for a node. */
  describe(): ReshardWork {
    const { q, n } = this.database.reshard as Reshard;
    const phase = reshardPhase(this.database);
    const progress = phase ? this.#progress(phase) : 1;
    return { target: { q, n }, phase: phase ?? "finishing", progress, waitingFor: phase && this.#waitingFor(phase) };
  }

  #progress(phase: ReshardPhase): number {
    const { placement, reshard } = this.database;
    const { n, fromN } = reshard as Reshard;
    const holders = this.#holders(this.database).map((node) => this.#answers.get(node));
    const mean = (parts: readonly number[]): number => parts.reduce((sum, part) => sum + part / parts.length, 0);
    if (phase === "switching") return mean(holders.map((answer) => Number(answer?.ready ?? false)));
    if (phase === "preparing") return mean(holders.map((answer) => (answer ? answer.done / (answer.of || 1) : 0)));
    const steps = Math.max(Math.abs(n - fromN), ...placement.map(({ length }) => Math.abs(n - length)), 1);
    return mean(placement.map(({ length }) => 1 - Math.abs(n - length) / steps));
  }

  #waitingFor(phase: ReshardPhase): string | undefined {
    const { database, mover } = this;
    const away = this.#holders(database).filter((node) => !this.context.cluster.connection(node));
    if (away.length > 0) return `${away.join(", ")} to connect`;
    const move = mover.moves.find((runner) => runner.database.uuid === database.uuid);
    if (phase === "adding copies" || phase === "removing copies")
      return move ? move.waitingFor : (mover.waitingFor ?? (mover.moves.length > 0 ? "other moves" : undefined));
    if (move && phase === "preparing") return move.waitingFor ?? "a copy to be moved";
    const full = [...this.#answers].flatMap(([node, { shortOfDisk }]) => (shortOfDisk ? [node] : []));
    return full.length > 0 ? `more free disk on ${full.join(", ")}` : this.#failure;
  }

  async #run(): Promise<void> {
    const { env } = this.context;
    while (!this.#stopped) {
      const { database } = this;
      try {
        const next = await this.#nextRecord(database);
        if (next && !this.#stopped) await commitStep(this.context, database, next);
      } catch (err) {
        this.#failure = explainRetry(env, err, "could not reshard a database");
      }
      await sleep(env, this.#failure ? SLOW_POLL_MS : this.database === database ? POLL_MS : 0);
    }
  }

  /** Asks every holder, and returns the record after the next step if that step may be taken. */
  async #nextRecord(database: DatabaseRecord): Promise<DatabaseRecord | undefined> {
    // A catalog that is still adopting may hold a record that is much older than the nodes' record.
    if (!this.context.catalog.serverUuid) return undefined;
    const phase = reshardPhase(database);
    if (!phase) return endReshard(database);
    if (phase !== "preparing" && phase !== "switching") return undefined;
    const holders = this.#holders(database);
    const failures = await Promise.all(holders.map((node) => this.#ask(node, database)));
    this.#failure = failures.find((failure) => failure !== undefined);
    if (this.#failure || !holders.every((node) => this.#answers.get(node)?.ready)) return undefined;
    if (phase === "switching") return endReshard(database);
    return movesOf(database).length === 0 ? flip(database) : undefined;
  }

  /** Records the node's answer, or resolves with words that complete "Waiting for". */
  async #ask(node: string, database: DatabaseRecord): Promise<string | undefined> {
    const { cluster, env } = this.context;
    const connection = cluster.connection(node);
    if (!connection) return `${node} to connect`;
    try {
      const answer = await connection.call("splitStatus", { uuid: database.uuid }, ANSWER_TIMEOUT_MS);
      if (answer.version >= database.version) {
        if (database === this.database) this.#answers.set(node, answer);
        return connection.stalled && !answer.ready ? `the disk of ${node}` : undefined;
      }
      this.#answers.delete(node);
      // Whoever made this record may have died before telling the nodes.
      await cluster.configure(connection, { databases: [database] });
      return undefined;
    } catch (err) {
      explainRetry(env, err, "could not reshard a database");
      return `${node} to answer`;
    }
  }

  /** A node that has been given up is not waited for. */
  #holders({ placement }: DatabaseRecord): string[] {
    const lost = this.context.catalog.membership.members.filter(isLost).map(({ name }) => name);
    return [...new Set(placement.flat())].filter((node) => !lost.includes(node));
  }
}
