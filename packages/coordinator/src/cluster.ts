import type { Catalog } from "@shardfeed/catalog";
import {
  ApiError,
  Condition,
  type Env,
  FIRST_PROTOCOL,
  isLost,
  type Member,
  type MemberRecord,
  majorityOf,
} from "@shardfeed/core";
import { type Connection, type Network, Peers, Unanswered } from "@shardfeed/wire";
import { Adoption, type Orders, withGiven } from "./adoption.js";

export interface ClusterOptions {
  readonly catalog: Catalog;
  /** Added to the catalog's members, unless they have been removed. */
  readonly members: readonly Member[];
  readonly network: Network;
  readonly secret: string;
  readonly env: Env;
}

/** How long an empty catalog waits for the remaining nodes, once most have told it what they hold. */
const ADOPTION_GRACE_MS = 1000;
const ADOPTION_RETRY_MS = 2000;
const ADOPTION_TIMEOUT_MS = 4000;
const REMINDER_MS = 500;
/** Among the timers, which are otherwise named after nodes. */
const REMINDER = " reminder";

/** The coordinator's connections to the nodes. Keeps each node and the catalog abreast of the other. */
export class Cluster {
  /** The nodes that are expected to answer. */
  members: readonly MemberRecord[] = [];
  /** Notified when a node becomes live or the catalog becomes usable. */
  readonly changes: Condition;
  readonly #catalog: Catalog;
  readonly #given: readonly Member[];
  readonly #env: Env;
  readonly #peers: Peers;
  readonly #adoption: Adoption;
  readonly #live = new Map<string, Connection>();
  /** The nodes whose inventory is in the catalog. */
  readonly #adopted = new Set<string>();
  readonly #changed = new Set<string>();
  readonly #timers = new Map<string, () => void>();

  constructor({ catalog, members, network, secret, env }: ClusterOptions) {
    this.changes = new Condition(env);
    this.#catalog = catalog;
    this.#given = members;
    this.#env = env;
    this.#adoption = new Adoption(catalog, env, members, (orders) => this.broadcast(orders));
    this.#peers = new Peers({
      self: { name: "", secret },
      network,
      env,
      handlers: { requests: {}, notices: {} },
      changed: (node, connection) => {
        this.#live.delete(node);
        if (connection) this.#greet(connection).catch((err) => this.#giveUp(connection, err));
      },
    });
    catalog.onDatabase((before, after) => this.#remind((after ?? before)?.name ?? ""));
    catalog.onMembership(() => {
      this.#dial();
      void this.broadcast({});
    });
    // The nodes may know what the store has lost, and may have missed what it has gained.
    catalog.sharing?.onReload(() => {
      for (const [node, connection] of this.#live) this.#later(node, 0, connection, () => this.#greet(connection));
      this.changes.notify();
    });
    this.#dial();
  }

  /** The connection to a node that is live and knows the catalog. */
  connection(node: string): Connection | undefined {
    return this.#live.get(node);
  }

  get live(): string[] {
    return this.members.map(({ name }) => name).filter((name) => this.#live.has(name));
  }

  /** Resolves with the server's uuid, once the catalog knows what the nodes hold. */
  async untilAdopted(): Promise<string> {
    await this.changes.until(() => this.#catalog.serverUuid !== undefined, ADOPTION_TIMEOUT_MS);
    const uuid = this.#catalog.serverUuid;
    if (uuid) return uuid;
    if (this.#catalog.sharing?.reachable === false)
      throw new ApiError("service_unavailable", "This coordinator is new, and has yet to reach etcd.");
    throw new ApiError("service_unavailable", "The catalog is new, and most nodes have yet to say what they hold.");
  }

  /** Fails with `conflict`, naming the nodes to upgrade, unless every member speaks the protocol that `feature` needs. */
  async requireProtocol(protocol: number, feature: string): Promise<void> {
    if ((this.#catalog.membership.floor ?? FIRST_PROTOCOL) >= protocol) return;
    const old = this.members.filter(({ name }) => (this.#live.get(name)?.remote.protocol ?? 0) < protocol);
    if (old.length > 0) {
      throw new ApiError("conflict", `${feature} needs a later release on ${old.map(({ name }) => name).join(", ")}.`);
    }
    await this.#catalog.updateMembership((now) => ({ ...now, floor: protocol }));
  }

  /** The address that this coordinator was started with for a node, which it uses whatever the catalog says. */
  givenAddress(node: string): string | undefined {
    return this.#given.find(({ name }) => name === node)?.address;
  }

  /** Tells the connected nodes of a change. The others hear of it when they connect. */
  async broadcast(orders: Orders): Promise<void> {
    const connections = this.members.flatMap(({ name }) => this.#peers.get(name) ?? []);
    await Promise.all(connections.map((to) => this.configure(to, orders).catch((err) => this.#giveUp(to, err))));
  }

  async configure(connection: Connection, { databases = [], created = [], dropped = [] }: Orders): Promise<void> {
    const catalog = this.#catalog;
    const membership = { ...catalog.membership, members: withGiven(catalog.membership.members, this.#given) };
    await connection.call("configure", {
      serverUuid: catalog.serverUuid ?? "",
      membership,
      databases,
      created,
      dropped,
    });
    // An order that stays is only given again.
    for (const uuid of dropped) await catalog.confirmDrop(uuid, connection.peer).catch(() => undefined);
  }

  close(): void {
    for (const cancel of this.#timers.values()) cancel();
    this.#live.clear();
    this.#peers.close();
  }

  /** The coordinator that changed a database may die before it has told the nodes, so each tells them again soon after. */
  #remind(name: string): void {
    const catalog = this.#catalog;
    if (this.#changed.size === 0) {
      const remind = (): void => {
        const databases = [...this.#changed].flatMap((each) => catalog.databases.get(each) ?? []);
        this.#changed.clear();
        void this.broadcast({ databases, dropped: catalog.drops });
      };
      this.#timers.set(REMINDER, this.#env.after(REMINDER_MS, remind));
    }
    this.#changed.add(name);
  }

  #dial(): void {
    const members = withGiven(this.#catalog.membership.members, this.#given);
    this.members = members.filter((member) => !isLost(member));
    this.#peers.dial(this.members);
  }

  async #greet(connection: Connection): Promise<void> {
    const catalog = this.#catalog;
    const node = connection.peer;
    await this.#orLater(node, connection, async () => {
      await this.#adoption.adopt(node, await connection.call("inventory", {}));
      this.#adopted.add(node);
    });
    await this.configure(connection, { databases: [...catalog.databases.values()], dropped: catalog.drops });
    if (this.#peers.get(node) !== connection) return;
    this.#live.set(node, connection);
    this.changes.notify();
    if (catalog.serverUuid) return;

    const adopted = this.members.filter(({ name }) => this.#adopted.has(name)).length;
    const finish = (): Promise<void> => this.#orLater(node, connection, () => this.#finishAdoption());
    if (adopted === this.members.length) await finish();
    else if (adopted >= majorityOf(this.members.length)) this.#later("", ADOPTION_GRACE_MS, connection, finish);
  }

  /** Data must flow while the catalog cannot be changed, so the node is used now and greeted again later. */
  async #orLater(node: string, connection: Connection, change: () => Promise<void>): Promise<void> {
    try {
      await change();
    } catch (error) {
      if (!(error instanceof ApiError && error.code === "service_unavailable")) throw error;
      this.#later(node, ADOPTION_RETRY_MS, connection, () => this.#greet(connection));
    }
  }

  #later(name: string, delayMs: number, connection: Connection, work: () => Promise<void>): void {
    this.#timers.get(name)?.();
    this.#timers.set(
      name,
      this.#env.after(delayMs, () => void work().catch((err) => this.#giveUp(connection, err))),
    );
  }

  /** Reconnecting starts the exchange afresh, so nothing that the node missed stays missed. */
  #giveUp(connection: Connection, err: unknown): void {
    if (!(err instanceof Unanswered)) this.#env.log.error({ node: connection.peer, err }, "could not configure a node");
    connection.close("it could not be configured");
  }

  async #finishAdoption(): Promise<void> {
    if (!this.#catalog.serverUuid)
      await this.#catalog.setServerUuid(this.#adoption.serverUuid || this.#env.randomHex(16));
    this.changes.notify();
    await this.broadcast({});
  }
}
