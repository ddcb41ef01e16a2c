/**
 * Moves copies until the placements suit the members: begins moves, calls them off, and removes a node that has given
 * its copies away. A move begins only while every other one is stalled. Each step is a compare-and-swap of a database's
 * record, so any coordinator can resume a move where another died, and several may try at once.
 */
import {
  ApiError,
  beginMove,
  countCopies,
  type DatabaseRecord,
  type Decision,
  decideMove,
  endMove,
  isLost,
  type Move,
  movesOf,
  type Obstacle,
  rangeName,
  removableNodes,
  reshardPhase,
  type StalledMove,
  sleep,
} from "@shardfeed/core";
import { commitStep, explainRetry, type MoveContext, MoveRunner } from "./move-runner.js";

const REVIEW_MS = 500;
/** How long a move must stand still before it may be called off. A node that merely restarts is back sooner. */
const STALL_TIMEOUT_MS = 10_000;
const STALL_TIMEOUT_MS_MAX = 3_600_000;
/** For how long new moves prefer to avoid the obstacles of a move that has ended. */
const OBSTACLE_REMEMBERED_MS = 60_000;
/** The longest that a review waits for nodes, any of which may hang. */
const NODE_WAIT_MS = 1000;
/** The protocol level at which a record may hold several moves. */
const SEVERAL_MOVES_PROTOCOL = 2;

export class Mover {
  /** What holds up the moves as a whole, rather than one move, in words that complete "Waiting for". */
  waitingFor: string | undefined;
  /** One for each move in the catalog, oldest first. */
  readonly #runners = new Map<string, MoveRunner>();
  #pastObstacles: { readonly obstacle: Obstacle; readonly until: number }[] = [];
  /** Doubles with each move that is called off until one completes, so that even a very slow copy finishes. */
  #stallTimeoutMs = STALL_TIMEOUT_MS;
  #cancelReview: (() => void) | undefined;
  #running = false;
  #changedMeanwhile = false;
  #closed = false;

  constructor(private readonly context: MoveContext) {
    const { catalog } = context;
    catalog.onMembership(() => this.#scheduleReview(0));
    // Any change needs a review, since a new or adopted database may have copies on a node that is being emptied.
    catalog.onDatabase((before, after) => {
      if (before?.move || after?.move) this.#followCatalog();
      this.#scheduleReview(0);
    });
    this.#followCatalog();
    this.#scheduleReview(0);
  }

  /** The moves under way, oldest first. */
  get moves(): MoveRunner[] {
    return [...this.#runners.values()];
  }

  get busy(): boolean {
    const { membership, databases } = this.context.catalog;
    const { members, rebalancing } = membership;
    if (rebalancing || this.#runners.size > 0) return true;
    if ([...databases.values()].some((database) => reshardPhase(database)?.endsWith("copies"))) return true;
    if (members.some(({ state }) => state === "leaving" || state === "gone")) return true;
    const draining = members.filter(({ state }) => state === "draining");
    const copies = draining.length > 0 ? countCopies(databases.values()) : undefined;
    return draining.some(({ name }) => copies?.has(name));
  }

  close(): void {
    this.#closed = true;
    this.#cancelReview?.();
    for (const runner of this.#runners.values()) runner.stop();
  }

  /** Starts a runner for each new move in the catalog, and stops those whose moves have ended. */
  #followCatalog(): void {
    if (this.#closed) return;
    const { catalog, env } = this.context;
    const ended = new Map(this.#runners);
    for (const database of catalog.databases.values()) {
      for (const move of movesOf(database)) {
        const key = `${database.uuid}/${move.range}/${move.from}/${move.to}`;
        if (ended.delete(key)) this.#runners.get(key)?.update(database, move);
        else this.#runners.set(key, new MoveRunner(this.context, database, move));
      }
    }
    this.#pastObstacles = this.#pastObstacles.filter(({ until }) => until > env.now());
    for (const [key, runner] of ended) {
      runner.stop();
      this.#runners.delete(key);
      for (const obstacle of runner.obstacles)
        this.#pastObstacles.push({ obstacle, until: env.now() + OBSTACLE_REMEMBERED_MS });
      if (runner.move.swapped) this.#stallTimeoutMs = STALL_TIMEOUT_MS;
    }
  }

  #scheduleReview(delayMs: number): void {
    this.#changedMeanwhile = this.#running;
    if (this.#running || this.#closed) return;
    this.#cancelReview?.();
    this.#cancelReview = this.context.env.after(delayMs, () => void this.#run());
  }

  async #run(): Promise<void> {
    this.waitingFor = this.busy ? this.waitingFor : undefined;
    if (!this.busy) return;
    this.#running = true;
    this.waitingFor = await this.#review().catch((err) => explainRetry(this.context.env, err));
    this.#running = false;
    this.#scheduleReview(this.#changedMeanwhile ? 0 : REVIEW_MS);
  }

  /** Makes at most one change to the catalog, which triggers the next review. Returns what it is waiting for. */
  async #review(): Promise<string | undefined> {
    const { catalog, cluster } = this.context;
    // A catalog that is still adopting may hold a record that is much older than the nodes' record.
    if (!catalog.serverUuid) return "most nodes to connect";
    const { membership } = catalog;
    const isActive = (node: string): boolean =>
      membership.members.some(({ name, state }) => name === node && state === "active");
    const obsolete = this.moves.find(({ move }) => !move.swapped && move.to !== undefined && !isActive(move.to));
    if (obsolete) return void (await this.#cancel(obsolete.database, obsolete.move));
    const removable = removableNodes([...catalog.databases.values()], membership);
    if (removable.length > 0) return void (await this.#remove(removable));

    const decision = await this.#decide();
    if (decision) return void (await this.#carryOut(decision));
    if (this.#runners.size > 0 || this.#changedMeanwhile) return undefined;
    const disconnected = membership.members.filter((member) => !isLost(member) && !cluster.connection(member.name));
    if (disconnected.length > 0) return `${disconnected.map(({ name }) => name).join(", ")} to connect`;
    if (!membership.rebalancing) return "a node to take the copies";
    const resharding = [...catalog.databases.values()].find(({ reshard }) => reshard);
    if (resharding) return `the reshard of ${resharding.name}`;
    await catalog.updateMembership((now) =>
      now.version === membership.version ? { members: now.members, rebalancing: false } : undefined,
    );
    return undefined;
  }

  async #decide(): Promise<Decision | undefined> {
    const decision = this.#decideWith(false);
    if (!decision || !("begin" in decision) || !decision.begin.database.move) return decision;
    const { cluster, env } = this.context;
    const allowed = cluster.requireProtocol(SEVERAL_MOVES_PROTOCOL, "A second move in one database").then(
      () => true,
      (error) => (error instanceof ApiError && error.code === "conflict" ? false : Promise.reject(error)),
    );
    // The check may be waiting for the very node that has stalled the move. The next review repeats it.
    const isAllowed = await Promise.race([allowed, sleep(env, NODE_WAIT_MS)]);
    return this.#decideWith(!isAllowed);
  }

  #decideWith(onePerDatabase: boolean): Decision | undefined {
    const { catalog, cluster, env } = this.context;
    const stalled = this.moves.map(({ database, move, obstacles, idleMs }): StalledMove => {
      return { database, move, obstacles, overdue: idleMs >= this.#stallTimeoutMs };
    });
    if (stalled.some(({ obstacles }) => obstacles.length === 0)) return undefined;
    return decideMove({
      // A copy that joined in the middle of a restore would be sent none of its batches.
      databases: [...catalog.databases.values()].filter(({ settings }) => !settings.restoring),
      membership: catalog.membership,
      live: cluster.live,
      stalled,
      pastObstacles: this.#pastObstacles.flatMap(({ obstacle, until }) => (until > env.now() ? [obstacle] : [])),
      onePerDatabase,
    });
  }

  async #carryOut(decision: Decision): Promise<void> {
    if ("cancel" in decision) {
      await this.#cancel(decision.cancel.database, decision.cancel.move);
      this.#stallTimeoutMs = Math.min(2 * this.#stallTimeoutMs, STALL_TIMEOUT_MS_MAX);
      return;
    }
    const { database, range, from, to } = decision.begin;
    this.#log(database, { range, from, to }, "moving a copy");
    await commitStep(this.context, database, beginMove(decision.begin));
  }

  #cancel(database: DatabaseRecord, move: Move): Promise<void> {
    this.#log(database, move, "calling a move off");
    return commitStep(this.context, database, endMove(database, move));
  }

  #log({ name, q }: DatabaseRecord, { range, from, to }: Omit<Move, "swapped">, message: string): void {
    this.context.env.log.info({ database: name, range: rangeName(range, q), from, to }, message);
  }

  async #remove(names: readonly string[]): Promise<void> {
    const { catalog, cluster, env } = this.context;
    const { version, members, rebalancing } = catalog.membership;
    // A removed node is sent nothing more, so this is its last chance to learn that it should delete its copies.
    const lastUpdates = names.map((name) => {
      const connection = cluster.connection(name);
      const databases = [...catalog.databases.values()].filter(({ nodes }) => nodes.includes(name));
      return connection && cluster.configure(connection, { databases });
    });
    await Promise.race([Promise.allSettled(lastUpdates), sleep(env, NODE_WAIT_MS)]);
    const after = members.map((member) =>
      names.includes(member.name) ? { ...member, state: "removed" as const } : member,
    );
    const isStillDue = (): boolean =>
      `${removableNodes([...catalog.databases.values()], catalog.membership)}` === `${names}`;
    const removed = await catalog.updateMembership((now) =>
      now.version === version && isStillDue() ? { members: after, rebalancing } : undefined,
    );
    if (removed)
      for (const name of names) for (const uuid of catalog.pendingDrops) await catalog.confirmDrop(uuid, name);
  }
}
