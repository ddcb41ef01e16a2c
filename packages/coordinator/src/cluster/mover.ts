/** Decides when a move begins or is called off, and when a node that has given its copies away is removed. */
import type { Catalog } from "@shardfeed/catalog";
import {
  ApiError,
  beginMove,
  countCopies,
  type DatabaseRecord,
  type Decision,
  decideMove,
  type Env,
  endMove,
  isLost,
  type Move,
  movesOf,
  type Obstacle,
  rangeName,
  removableNodes,
  type StalledMove,
  sleep,
} from "@shardfeed/core";
import type { Cluster } from "./cluster.js";
import { explainRetry, type MoveContext, MoveRunner, takeStep } from "./move-runner.js";

const REVIEW_MS = 500;
/** How long a move stands still before it may be called off. A node that only restarts is back sooner. */
const PATIENCE_MS = 10_000;
const PATIENCE_MS_MAX = 3_600_000;
/** How long plans prefer to avoid what held up a move that has ended. */
const OBSTACLE_REMEMBERED_MS = 60_000;
/** The longest that a review waits for nodes, any of which may hang. */
const NODE_WAIT_MS = 1000;
/** The protocol level at which a record may hold several moves. */
const SEVERAL_MOVES_PROTOCOL = 2;

/**
 * Moves copies until the placements suit the members. A move begins only while every other one is stalled. Each step is
 * a compare-and-swap of a database's record, so any coordinator can take a move up where another died, and several may
 * try at once.
 */
export class Mover {
  /** What holds the moves up, if that is not a matter of one move. It completes "Waiting for". */
  waitingFor: string | undefined;
  readonly #context: MoveContext;
  /** One for each move in the catalog, oldest first. */
  readonly #runners = new Map<string, MoveRunner>();
  #past: { readonly obstacle: Obstacle; readonly until: number }[] = [];
  /** Doubles with each move that is called off until one is completed, so that a very slow copy ends all the same. */
  #patienceMs = PATIENCE_MS;
  #cancel: (() => void) | undefined;
  #running = false;
  #changedMeanwhile = false;
  #closed = false;

  constructor(catalog: Catalog, cluster: Cluster, env: Env) {
    this.#context = { catalog, cluster, env };
    catalog.onMembership(() => this.#within(0));
    // Also a database that is adopted or created may have copies on a node that is giving them away.
    catalog.onDatabase((before, after) => {
      if (before?.move || after?.move) this.#followCatalog();
      this.#within(0);
    });
    this.#followCatalog();
    this.#within(0);
  }

  /** The moves under way, oldest first. */
  get moves(): MoveRunner[] {
    return [...this.#runners.values()];
  }

  get busy(): boolean {
    const { membership, databases } = this.#context.catalog;
    const { members, rebalancing } = membership;
    if (rebalancing || this.#runners.size > 0) return true;
    if (members.some(({ state }) => state === "leaving" || state === "gone")) return true;
    const draining = members.filter(({ state }) => state === "draining");
    const copies = draining.length > 0 ? countCopies(databases.values()) : undefined;
    return draining.some(({ name }) => copies?.has(name));
  }

  close(): void {
    this.#closed = true;
    this.#cancel?.();
    for (const runner of this.#runners.values()) runner.stop();
  }

  /** Starts a runner for each new move in the catalog, and stops those whose moves have ended. */
  #followCatalog(): void {
    if (this.#closed) return;
    const { catalog, env } = this.#context;
    const ended = new Map(this.#runners);
    for (const database of catalog.databases.values()) {
      for (const move of movesOf(database)) {
        const key = `${database.uuid}/${move.range}/${move.from}/${move.to}`;
        if (ended.delete(key)) this.#runners.get(key)?.update(database, move);
        else this.#runners.set(key, new MoveRunner(this.#context, database, move));
      }
    }
    this.#past = this.#past.filter(({ until }) => until > env.now());
    for (const [key, runner] of ended) {
      runner.stop();
      this.#runners.delete(key);
      for (const obstacle of runner.obstacles) this.#past.push({ obstacle, until: env.now() + OBSTACLE_REMEMBERED_MS });
      if (runner.move.swapped) this.#patienceMs = PATIENCE_MS;
    }
  }

  #within(delayMs: number): void {
    this.#changedMeanwhile = this.#running;
    if (this.#running || this.#closed) return;
    this.#cancel?.();
    this.#cancel = this.#context.env.after(delayMs, () => void this.#run());
  }

  async #run(): Promise<void> {
    this.waitingFor = this.busy ? this.waitingFor : undefined;
    if (!this.busy) return;
    this.#running = true;
    this.waitingFor = await this.#review().catch((err) => explainRetry(this.#context.env, err));
    this.#running = false;
    this.#within(this.#changedMeanwhile ? 0 : REVIEW_MS);
  }

  /** Makes at most one change to the catalog, which brings the next review. Returns what it waits for, if anything. */
  async #review(): Promise<string | undefined> {
    const { catalog, cluster } = this.#context;
    // A catalog that is still adopting may have a record that the nodes have long left behind.
    if (!catalog.serverUuid) return "most nodes to connect";
    const { membership } = catalog;
    const isActive = (node: string): boolean =>
      membership.members.some(({ name, state }) => name === node && state === "active");
    const pointless = this.moves.find(({ move }) => !move.swapped && !isActive(move.to));
    if (pointless) return void (await this.#callOff(pointless.database, pointless.move));
    const removable = removableNodes([...catalog.databases.values()], membership);
    if (removable.length > 0) return void (await this.#remove(removable));

    const decision = await this.#decide();
    if (decision) return void (await this.#carryOut(decision));
    if (this.#runners.size > 0 || this.#changedMeanwhile) return undefined;
    const away = membership.members.filter((member) => !isLost(member) && !cluster.connection(member.name));
    if (away.length > 0) return `${away.map(({ name }) => name).join(", ")} to connect`;
    if (!membership.rebalancing) return "a node to take the copies";
    await catalog.updateMembership((now) =>
      now.version === membership.version ? { members: now.members, rebalancing: false } : undefined,
    );
    return undefined;
  }

  async #decide(): Promise<Decision | undefined> {
    const decision = this.#decideWith(false);
    if (!decision || !("begin" in decision) || !decision.begin.database.move) return decision;
    const { cluster, env } = this.#context;
    const allowed = cluster.requireProtocol(SEVERAL_MOVES_PROTOCOL, "A second move in one database").then(
      () => true,
      (error) => (error instanceof ApiError && error.code === "conflict" ? false : Promise.reject(error)),
    );
    // The check may wait for the very node that has stalled the move. It is made again at the next review.
    const isAllowed = await Promise.race([allowed, sleep(env, NODE_WAIT_MS)]);
    return this.#decideWith(!isAllowed);
  }

  #decideWith(onePerDatabase: boolean): Decision | undefined {
    const { catalog, cluster, env } = this.#context;
    const stalled = this.moves.map(
      ({ database, move, obstacles, idleMs }): StalledMove => ({
        database,
        move,
        obstacles,
        overdue: idleMs >= this.#patienceMs,
      }),
    );
    if (stalled.some(({ obstacles }) => obstacles.length === 0)) return undefined;
    return decideMove({
      databases: [...catalog.databases.values()],
      membership: catalog.membership,
      live: cluster.live,
      stalled,
      pastObstacles: this.#past.flatMap(({ obstacle, until }) => (until > env.now() ? [obstacle] : [])),
      onePerDatabase,
    });
  }

  async #carryOut(decision: Decision): Promise<void> {
    if ("callOff" in decision) {
      await this.#callOff(decision.callOff.database, decision.callOff.move);
      this.#patienceMs = Math.min(2 * this.#patienceMs, PATIENCE_MS_MAX);
      return;
    }
    const { database, range, from, to } = decision.begin;
    this.#log(database, { range, from, to }, "moving a copy");
    await takeStep(this.#context, database, beginMove(decision.begin));
  }

  #callOff(database: DatabaseRecord, move: Move): Promise<void> {
    this.#log(database, move, "calling a move off");
    return takeStep(this.#context, database, endMove(database, move));
  }

  #log({ name, q }: DatabaseRecord, { range, from, to }: Omit<Move, "swapped">, message: string): void {
    this.#context.env.log.info({ database: name, range: rangeName(range, q), from, to }, message);
  }

  async #remove(names: readonly string[]): Promise<void> {
    const { catalog, cluster, env } = this.#context;
    const { version, members, rebalancing } = catalog.membership;
    // A removed node is told nothing more, so this is its last chance to learn that its copies are to be deleted.
    const farewells = names.map((name) => {
      const connection = cluster.connection(name);
      const databases = [...catalog.databases.values()].filter(({ nodes }) => nodes.includes(name));
      return connection && cluster.configure(connection, { databases });
    });
    await Promise.race([Promise.allSettled(farewells), sleep(env, NODE_WAIT_MS)]);
    const after = members.map((member) =>
      names.includes(member.name) ? { ...member, state: "removed" as const } : member,
    );
    const isStillDue = (): boolean =>
      `${removableNodes([...catalog.databases.values()], catalog.membership)}` === `${names}`;
    const removed = await catalog.updateMembership((now) =>
      now.version === version && isStillDue() ? { members: after, rebalancing } : undefined,
    );
    if (removed) for (const name of names) for (const uuid of catalog.drops) await catalog.confirmDrop(uuid, name);
  }
}
