/** Takes one move through its steps. Each has its own runner, so a slow node delays only the moves that need it. */
import type { Catalog } from "@shardfeed/catalog";
import {
  ApiError,
  type Clock,
  copyName,
  type DatabaseRecord,
  type Env,
  endMove,
  highestSeq,
  holdersOf,
  includes,
  isLost,
  join,
  type Move,
  meet,
  messageOf,
  type Obstacle,
  obstaclesOf,
  rangeName,
  sleep,
  swapMove,
  ZERO,
} from "@shardfeed/core";
import { Refusal, type Result, Unanswered } from "@shardfeed/wire";
import type { MoveStatus } from "../service.js";
import type { Cluster } from "./cluster.js";

const POLL_MS = 50;
const SLOW_POLL_MS = 500;
/** After this long at one step, the operator is told which copy is behind. */
const SLOW_STEP_MS = 3000;
/** A move that has made no progress for this long is stalled. */
const STALL_MS = 3000;
/** A node that has not answered for this long is named as the cause of a stall. */
const LATE_ANSWER_MS = 1000;

export interface MoveContext {
  readonly catalog: Catalog;
  readonly cluster: Cluster;
  readonly env: Env;
}

/** A node's answers about a range's two logs: the documents at index 0, and the `_local` documents at index 1. */
type Logs = readonly Result<"inspect">[];

/** Everything that any copy held in each log when a step began. The step ends when the remaining copies hold it. */
interface Goal {
  readonly recordVersion: number;
  readonly clocks: readonly Clock[];
}

/** Replaces a database's record unless it has changed meanwhile, and tells the nodes. */
export async function commitStep(context: MoveContext, from: DatabaseRecord, to: DatabaseRecord): Promise<void> {
  const { catalog, cluster } = context;
  const unchanged = (now: DatabaseRecord | undefined): boolean =>
    now?.uuid === from.uuid && now.version === from.version;
  // The broadcast is not awaited, as any node's disk may hang. The next step checks the nodes that it depends on.
  if (await catalog.update(from.name, (now) => (unchanged(now) ? to : undefined)))
    void cluster.broadcast({ databases: [to] });
}

/** Describes an error in words that complete "Waiting for". Logs it unless it is a normal failure of a cluster. */
export function explainRetry({ log }: Env, err: unknown, message = "could not move a copy"): string {
  if (!(err instanceof ApiError || err instanceof Refusal || err instanceof Unanswered)) log.error({ err }, message);
  return `a retry (${messageOf(err)})`;
}

export class MoveRunner {
  /** Each node's latest answer. */
  readonly #answers = new Map<string, Logs>();
  /** When each node that has yet to answer was asked. */
  readonly #askedAt = new Map<string, number>();
  /** For each node that failed when it was last asked, words that complete "Waiting for". */
  readonly #failures = new Map<string, string>();
  #stepFailure: string | undefined;
  #goal: Goal | undefined;
  /** The nodes that have yet to reach the goal. */
  #behind: readonly string[] = [];
  #stepBeganAt: number;
  #progressedAt: number;
  #stopped = false;

  constructor(
    private readonly context: MoveContext,
    public database: DatabaseRecord,
    public move: Move,
  ) {
    this.#stepBeganAt = this.#progressedAt = context.env.now();
    context.env.after(0, () => void this.#run());
  }

  /** How long the move has made no progress. */
  get idleMs(): number {
    return this.context.env.now() - this.#progressedAt;
  }

  /** Empty unless the move is stalled. */
  get obstacles(): readonly Obstacle[] {
    if (this.idleMs < STALL_MS) return [];
    const silent = [...this.#failures.keys(), ...this.#lateNodes()];
    if (silent.length > 0) return silent.map((node) => [node]);
    return obstaclesOf(this.#behind.flatMap((node) => this.#sourcesFor(node).map((source) => [node, source] as const)));
  }

  /** Why the next step cannot be taken, for an operator. */
  get waitingFor(): string | undefined {
    const [failure = this.#stepFailure] = this.#failures.values();
    if (failure || this.context.env.now() - this.#stepBeganAt < SLOW_STEP_MS) return failure;
    const late = this.#lateNodes();
    if (late.length > 0) return `${late.join(", ")} to answer`;
    return this.#behind.length > 0 ? `${this.#behind.join(", ")} to catch up` : undefined;
  }

  /** Uses the latest answers, so that no status request waits for a node. */
  describe(): MoveStatus {
    const { name, q } = this.database;
    const { range, from = null, to = null, swapped } = this.move;
    const seqOn = (node: string): number => highestSeq(this.#answers.get(node)?.[0]?.clock ?? ZERO);
    const of = Math.max(...holdersOf(this.database, range).map(seqOn));
    const phase = swapped ? "handing over" : "copying";
    return { database: name, range: rangeName(range, q), from, to, phase, seq: to === null ? of : seqOn(to), of };
  }

  /** Switches to a newer record of the database that still contains this move. */
  update(database: DatabaseRecord, move: Move): void {
    if (move.swapped !== this.move.swapped) this.#stepBeganAt = this.#progressedAt = this.context.env.now();
    this.database = database;
    this.move = move;
  }

  stop(): void {
    this.#stopped = true;
  }

  async #run(): Promise<void> {
    const { env } = this.context;
    while (!this.#stopped) {
      const { database, move } = this;
      try {
        const next = await this.#nextRecord(database, move);
        if (next && !this.#stopped) await commitStep(this.context, database, next);
        this.#stepFailure = undefined;
      } catch (err) {
        this.#stepFailure = explainRetry(env, err);
      }
      await sleep(env, this.waitingFor ? SLOW_POLL_MS : this.database === database ? POLL_MS : 0);
    }
  }

  /** Asks every copy, and returns the record after the next step if that step may be taken. */
  async #nextRecord(database: DatabaseRecord, move: Move): Promise<DatabaseRecord | undefined> {
    const { catalog, env } = this.context;
    // A catalog that is still adopting may hold a record that is much older than the nodes' record.
    if (!catalog.serverUuid) return undefined;
    const holders = holdersOf(database, move.range);
    const lost = catalog.membership.members.filter(isLost).map(({ name }) => name);
    const nodes = holders.filter((node) => !lost.includes(node));
    for (const node of lost) for (const known of [this.#answers, this.#failures]) known.delete(node);
    const before = new Map(this.#answers);
    const hadFailures = this.#failures.size > 0;
    await Promise.all(nodes.map((node) => this.#ask(node, database, move.range)));
    if (this.#failures.size > 0) return undefined;
    // The time spent waiting for a node that is now back must not be held against the copy that is catching up.
    if (!this.#goal || hadFailures || this.#behind.some((node) => this.#hasGained(node, before.get(node))))
      this.#progressedAt = env.now();

    // Every copy now knows this record, so after the swap the old copy counts towards no further write's quorum.
    const held = [0, 1].map((log) => nodes.reduce((all, node) => join(all, this.#heldClock(node, log)), ZERO));
    // The goal is set again if part of it has been lost with a disk, since waiting for that part would never end.
    if (
      this.#goal?.recordVersion !== database.version ||
      !held.every((clock, log) => includes(clock, this.#goalClock(log)))
    )
      this.#goal = { recordVersion: database.version, clocks: held };

    const remaining = move.swapped || move.to === undefined ? nodes.filter((node) => node !== move.from) : [move.to];
    const holdsAll = (copy: Result<"inspect">, log: number): boolean =>
      includes(copy.clock, this.#goalClock(log)) &&
      ((copy.current && !copy.rebuilding) || nodes.length < holders.length);
    this.#behind = remaining.filter((node) => !this.#answers.get(node)?.every(holdsAll));
    if (this.#behind.length > 0) return undefined;
    // The only other copy is the move's target, and that is lost too, so the swap is undone.
    if (move.swapped && remaining.length === 0)
      return endMove(swapMove(database, { ...move, from: move.to, to: move.from }), move);
    if (move.swapped) return endMove(database, move);
    // If another copy has been given up meanwhile, that is the one to remove.
    const isWrongCopy = nodes.length < holders.length && remaining.length < nodes.length;
    if (move.to === undefined) return isWrongCopy ? endMove(database, move) : swapMove(database, move);
    const isActive = catalog.membership.members.some(({ name, state }) => name === move.to && state === "active");
    return isActive ? swapMove(database, move) : undefined;
  }

  /** Records either a fresh answer or a failure for the node. */
  async #ask(node: string, database: DatabaseRecord, range: number): Promise<void> {
    const { cluster, env } = this.context;
    const connection = cluster.connection(node);
    if (!connection) return void this.#failures.set(node, `${node} to connect`);
    this.#askedAt.set(node, env.now());
    try {
      // Whoever made this record may have died before telling the nodes.
      if (this.#goal?.recordVersion !== database.version)
        await cluster.configure(connection, { databases: [database] });
      const logs = await Promise.all(
        [false, true].map((local) => connection.call("inspect", { copy: copyName(database, range, local) })),
      );
      if (logs.some(({ version }) => version < database.version))
        return void this.#failures.set(node, `${node} to confirm the move`);
      this.#answers.set(node, logs);
      this.#failures.delete(node);
    } catch (err) {
      this.#failures.set(node, explainRetry(env, err));
    } finally {
      this.#askedAt.delete(node);
    }
  }

  /** Only entries of the goal count, as a cut-off copy may still take writes. A rebuilding copy takes no writes. */
  #hasGained(node: string, before: Logs | undefined): boolean {
    return (this.#answers.get(node) ?? []).some((now, log) => {
      const gained = now.rebuilding ? now.clock : meet(now.clock, this.#goalClock(log));
      return !includes(before?.[log]?.clock ?? ZERO, gained);
    });
  }

  /** The nodes that hold a part of the goal that `node` lacks. If none does, it has yet to hear from any other. */
  #sourcesFor(node: string): string[] {
    const others = [...this.#answers.keys()].filter((other) => other !== node);
    const isAhead = (other: string): boolean =>
      [0, 1].some(
        (log) => !includes(this.#heldClock(node, log), meet(this.#heldClock(other, log), this.#goalClock(log))),
      );
    return others.some(isAhead) ? others.filter(isAhead) : others;
  }

  #lateNodes(): string[] {
    const now = this.context.env.now();
    return [...this.#askedAt].flatMap(([node, askedAt]) => (now - askedAt >= LATE_ANSWER_MS ? [node] : []));
  }

  #heldClock(node: string, log: number): Clock {
    return this.#answers.get(node)?.[log]?.clock ?? ZERO;
  }

  #goalClock(log: number): Clock {
    return this.#goal?.clocks[log] ?? ZERO;
  }
}
