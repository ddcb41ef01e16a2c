import type { Catalog } from "@shardfeed/catalog";
import {
  ApiError,
  beginMove,
  type Clock,
  copyName,
  countCopies,
  type DatabaseRecord,
  type Env,
  endMove,
  holdersOf,
  includes,
  isLost,
  join,
  type Move,
  messageOf,
  planMove,
  rangeName,
  swapMove,
  ZERO,
} from "@shardfeed/core";
import { Refusal, type Result, Unanswered } from "@shardfeed/wire";
import type { Cluster } from "./cluster.js";

const POLL_MS = 50;
const STALLED_POLL_MS = 500;
/** After this long at one step, the operator is told which copy is behind. */
const SLOW_STEP_MS = 3000;

/** What the copies of a range's two logs held at some moment of a move, and so what the placement must come to hold. */
interface Goal {
  readonly of: string;
  readonly clocks: readonly Clock[];
  readonly setAt: number;
}

/** The next step cannot be taken yet. The message completes "Waiting for". */
class Stall extends Error {}

/**
 * Moves copies, one at a time, until the placements suit the members. Each step is a compare-and-swap of a database's
 * record, so any coordinator can take a move up where another died, and several may try at once.
 */
export class Mover {
  /** Why the last step could not be taken, for an operator. */
  waitingFor: string | undefined;
  readonly #catalog: Catalog;
  readonly #cluster: Cluster;
  readonly #env: Env;
  #goal: Goal | undefined;
  #cancel: (() => void) | undefined;
  #running = false;
  #closed = false;

  constructor(catalog: Catalog, cluster: Cluster, env: Env) {
    this.#catalog = catalog;
    this.#cluster = cluster;
    this.#env = env;
    catalog.onMembership(() => this.#within(0));
    // Also a database that is adopted or created may have copies on a node that is giving them away.
    catalog.onDatabase(() => this.#within(0));
    this.#within(0);
  }

  /** The database whose copy is on the move, if any is. */
  get moving(): DatabaseRecord | undefined {
    return [...this.#catalog.databases.values()].find(({ move }) => move);
  }

  get busy(): boolean {
    const { members, rebalancing } = this.#catalog.membership;
    if (rebalancing || this.moving || members.some(({ state }) => state === "leaving" || state === "gone")) return true;
    const draining = members.filter(({ state }) => state === "draining");
    const copies = draining.length > 0 ? countCopies(this.#catalog.databases.values()) : undefined;
    return draining.some(({ name }) => copies?.has(name));
  }

  close(): void {
    this.#closed = true;
    this.#cancel?.();
  }

  #within(delayMs: number): void {
    if (this.#running || this.#closed) return;
    this.#cancel?.();
    this.#cancel = this.#env.after(delayMs, () => void this.#run());
  }

  async #run(): Promise<void> {
    this.waitingFor = this.busy ? this.waitingFor : undefined;
    if (!this.busy) return;
    this.#running = true;
    let delayMs = STALLED_POLL_MS;
    try {
      // A catalog that is still adopting may have a record that the nodes have long left behind.
      if (!this.#catalog.serverUuid) throw new Stall("most nodes to connect");
      const { moving } = this;
      const stepped = await (moving?.move ? this.#advance(moving, moving.move) : this.#begin());
      this.waitingFor = undefined;
      delayMs = stepped ? 0 : POLL_MS;
    } catch (err) {
      this.waitingFor = err instanceof Stall ? err.message : `a retry (${messageOf(err)})`;
      const expected =
        err instanceof Stall || err instanceof ApiError || err instanceof Refusal || err instanceof Unanswered;
      if (!expected) this.#env.log.error({ err }, "could not move a copy");
    }
    this.#running = false;
    this.#within(delayMs);
  }

  async #begin(): Promise<boolean> {
    const catalog = this.#catalog;
    const { membership } = catalog;
    const databases = [...catalog.databases.values()];
    const { live } = this.#cluster;
    const planned = planMove(databases, membership, live);
    if (planned) {
      const { database, range, from, to } = planned;
      this.#env.log.info({ database: database.name, range: rangeName(range, database.q), from, to }, "moving a copy");
      return this.#step(database, beginMove(planned));
    }
    const away = membership.members.filter((member) => !isLost(member) && !live.includes(member.name));
    const copies = countCopies(databases);
    const done = membership.members.filter(
      ({ name, state }) => (state === "leaving" || state === "gone") && !copies.has(name),
    );
    if (done.length === 0 && !(membership.rebalancing && away.length === 0)) {
      throw new Stall(
        away.length > 0 ? `${away.map(({ name }) => name).join(", ")} to connect` : "a node to take the copies",
      );
    }
    const members = membership.members.map((member) =>
      done.includes(member) ? { ...member, state: "removed" as const } : member,
    );
    const rebalancing = membership.rebalancing && away.length > 0;
    await catalog.updateMembership((now) =>
      now.version === membership.version ? { members, rebalancing } : undefined,
    );
    for (const { name } of done) for (const uuid of catalog.drops) await catalog.confirmDrop(uuid, name);
    return true;
  }

  async #advance(database: DatabaseRecord, move: Move): Promise<boolean> {
    const stateOf = (node: string): string | undefined =>
      this.#catalog.membership.members.find(({ name }) => name === node)?.state;
    if (!move.swapped && stateOf(move.to) !== "active") return this.#step(database, endMove(database));
    const nodes = holdersOf(database, move.range).filter((node) => stateOf(node) !== "gone");
    const logs = await Promise.all([false, true].map((local) => this.#inspect(database, move.range, local, nodes)));

    // Every copy now knows this record, so after the swap nothing more is acknowledged on the old copy's word.
    const of = `${database.uuid}/${database.version}`;
    const held = logs.map((copies) => [...copies.values()].reduce((all, { clock }) => join(all, clock), ZERO));
    // What has since been lost with a disk can no longer be waited for.
    if (this.#goal?.of !== of || !held.every((clock, log) => includes(clock, this.#goal?.clocks[log] ?? ZERO)))
      this.#goal = { of, clocks: held, setAt: this.#env.now() };
    const { clocks, setAt } = this.#goal;

    const keepers = move.swapped ? nodes.filter((node) => node !== move.from) : [move.to];
    const holdsAll = (copy: Result<"inspect"> | undefined, log: number): boolean =>
      !!copy &&
      includes(copy.clock, clocks[log] ?? ZERO) &&
      ((copy.current && !copy.rebuilding) || nodes.length < holdersOf(database, move.range).length);
    const behind = keepers.filter((node) => !logs.every((copies, log) => holdsAll(copies.get(node), log)));
    if (behind.length > 0 && this.#env.now() - setAt < SLOW_STEP_MS) return false;
    if (behind.length > 0) throw new Stall(`${behind.join(", ")} to catch up`);
    // The only other copy is the one that was moved to, and it is gone too.
    if (keepers.length === 0)
      return this.#step(database, endMove(swapMove(database, { ...move, from: move.to, to: move.from })));
    return this.#step(database, move.swapped ? endMove(database) : swapMove(database, move));
  }

  async #inspect(
    database: DatabaseRecord,
    range: number,
    local: boolean,
    nodes: readonly string[],
  ): Promise<Map<string, Result<"inspect">>> {
    const ask = async (node: string): Promise<[string, Result<"inspect">]> => {
      const connection = this.#cluster.connection(node);
      if (!connection) throw new Stall(`${node} to connect`);
      // Whoever made this record may have died before telling the nodes.
      if (this.#goal?.of !== `${database.uuid}/${database.version}`)
        await this.#cluster.configure(connection, { databases: [database] });
      const answer = await connection.call("inspect", { copy: copyName(database.uuid, range, local) });
      if (answer.version < database.version) throw new Stall(`${node} to learn of the move`);
      return [node, answer];
    };
    return new Map(await Promise.all(nodes.map(ask)));
  }

  async #step(from: DatabaseRecord, to: DatabaseRecord): Promise<boolean> {
    const unchanged = (now: DatabaseRecord | undefined): boolean =>
      now?.uuid === from.uuid && now.version === from.version;
    if (await this.#catalog.update(from.name, (now) => (unchanged(now) ? to : undefined)))
      await this.#cluster.broadcast({ databases: [to] });
    return true;
  }
}
