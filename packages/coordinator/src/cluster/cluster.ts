import type { Catalog } from "@shardfeed/catalog";
import {
  ApiError,
  Condition,
  type Env,
  FIRST_PROTOCOL,
  isCallable,
  isLost,
  type Member,
  type MemberRecord,
  majorityOf,
  memberNamed,
} from "@shardfeed/core";
import { type Connection, type Network, Peers, Unanswered } from "@shardfeed/wire";
import { Addresses } from "./addresses.js";
import { Adoption, type NodeUpdate } from "./adoption.js";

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
const INVENTORY_TIMEOUT_MS = 3000;
const REMINDER_MS = 500;
/** Among the timers, which are otherwise named after nodes. */
const REMINDER = " reminder";
const UNVERIFIED_WARNING = " unverified";
/** Long enough for the nodes that are up to have verified what they can. */
const UNVERIFIED_WARNING_MS = 1000;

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
  readonly #addresses: Addresses;
  readonly #adoption: Adoption;
  readonly #live = new Map<string, Connection>();
  /** The nodes whose inventory is in the catalog. */
  readonly #adopted = new Set<string>();
  readonly #changed = new Set<string>();
  /** The uuids of the databases that have left the catalog since the last reminder. */
  readonly #gone = new Set<string>();
  readonly #timers = new Map<string, () => void>();

  constructor({ catalog, members, network, secret, env }: ClusterOptions) {
    this.changes = new Condition(env);
    this.#catalog = catalog;
    this.#given = members;
    this.#env = env;
    this.#addresses = new Addresses(catalog, members);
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
    catalog.onDatabase((before, after) => {
      if (before && before.uuid !== after?.uuid) this.#gone.add(before.uuid);
      this.#remind((after ?? before)?.name ?? "");
    });
    catalog.onMembership(() => {
      this.#dial();
      void this.broadcast({});
      // If the catalog cannot be changed now, the next change or greeting tries again.
      this.#annotate().catch((err) => env.log.debug({ err }, "could not annotate the members"));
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

  /**
   * Raises the cluster's floor to the protocol level that `feature` needs, which shuts out earlier releases for good.
   * Fails with `conflict`, naming what to upgrade, while a member or a connected coordinator speaks less.
   */
  async requireProtocol(protocol: number, feature: string): Promise<void> {
    const catalog = this.#catalog;
    const isRaised = (): boolean => (catalog.membership.floor ?? FIRST_PROTOCOL) >= protocol;
    if (isRaised()) return;
    await Promise.all([this.untilAdopted(), catalog.refresh()]);
    if (isRaised()) return;
    this.#checkMembersSpeak(protocol, feature);
    await this.#checkCoordinatorsSpeak(protocol, feature);
    const raised = await catalog.updateMembership((now) => {
      if (isRaised()) return undefined;
      // A member may have been added while the nodes were being asked.
      this.#checkMembersSpeak(protocol, feature);
      return { ...now, floor: protocol };
    });
    if (raised)
      this.#env.log.info({ protocol, feature }, "raised the protocol floor: earlier releases are now refused");
    await this.broadcast({});
  }

  /** The address that this coordinator was started with for a node, which it uses whatever the catalog says. */
  givenAddress(node: string): string | undefined {
    return this.#given.find(({ name }) => name === node)?.address;
  }

  /** Tells the connected nodes of a change. The others hear of it when they connect. */
  async broadcast(orders: NodeUpdate): Promise<void> {
    const connections = this.members.flatMap(({ name }) => this.#peers.get(name) ?? []);
    await Promise.all(connections.map((to) => this.configure(to, orders).catch((err) => this.#giveUp(to, err))));
  }

  async configure(connection: Connection, { databases = [], created = [], dropped = [] }: NodeUpdate): Promise<void> {
    const catalog = this.#catalog;
    const membership = { ...catalog.membership, members: this.#addresses.members };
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
        // Until it heard of a deletion, this coordinator may have given the database to a node that had confirmed the
        // order and then lost its disk.
        const gone = [...this.#gone].filter((uuid) => catalog.wasDropped(uuid));
        this.#changed.clear();
        this.#gone.clear();
        void this.broadcast({ databases, dropped: [...new Set([...catalog.drops, ...gone])] });
      };
      this.#timers.set(REMINDER, this.#env.after(REMINDER_MS, remind));
    }
    this.#changed.add(name);
  }

  #dial(): void {
    this.members = this.#addresses.members.filter((member) => !isLost(member));
    this.#peers.setFloor(this.#catalog.membership.floor);
    this.#peers.dial(this.members.filter(isCallable));

    const nodes = this.members.filter(({ unverified }) => unverified).map(({ name, address }) => `${name}=${address}`);
    this.#timers.get(UNVERIFIED_WARNING)?.();
    if (nodes.length === 0) return;
    const warn = (): void =>
      this.#env.log.warn(
        { nodes },
        "not calling addresses that may be another cluster's: give each node's address with --node or `nodes add`",
      );
    this.#timers.set(UNVERIFIED_WARNING, this.#env.after(UNVERIFIED_WARNING_MS, warn));
  }

  /** Records which addresses are unverified, and puts back the protocol level of a member whose record was rewritten. */
  async #annotate(): Promise<void> {
    await this.#catalog.updateMembership(({ members, rebalancing }) => {
      const after = this.#addresses.marked().map((member) => ({
        ...member,
        protocol: member.protocol ?? this.#live.get(member.name)?.remote.protocol,
      }));
      const same = after.every(
        ({ protocol, unverified }, at) => protocol === members[at]?.protocol && unverified === members[at]?.unverified,
      );
      return same ? undefined : { members: after, rebalancing };
    });
    this.#addresses.saved();
  }

  /** A member that is away counts with the level that it last spoke. One that was never seen may be of any release. */
  #checkMembersSpeak(protocol: number, feature: string): void {
    const levelOf = (member: MemberRecord): number =>
      this.#peers.get(member.name)?.remote.protocol ?? member.protocol ?? FIRST_PROTOCOL;
    const old = this.members.filter((member) => levelOf(member) < protocol).map(({ name }) => name);
    if (old.length > 0) throw new ApiError("conflict", `${feature} needs a later release on ${old.join(", ")}.`);
  }

  /** Coordinators do not talk to each other, so only the nodes know which there are. */
  async #checkCoordinatorsSpeak(protocol: number, feature: string): Promise<void> {
    const asked = [...this.#live].map(async ([node, connection]) => {
      const inventory = await connection.call("inventory", {}, INVENTORY_TIMEOUT_MS).catch(() => undefined);
      return inventory ? [{ node, level: inventory.coordinatorProtocol ?? FIRST_PROTOCOL }] : [];
    });
    const answers = (await Promise.all(asked)).flat();
    if (answers.length === 0) throw new ApiError("service_unavailable", "No node is connected.");
    const nodes = answers.filter(({ level }) => level < protocol).map(({ node }) => node);
    if (nodes.length === 0) return;
    const where = nodes.sort().join(", ");
    throw new ApiError("conflict", `${feature} needs a later release on a coordinator that is connected to ${where}.`);
  }

  async #greet(connection: Connection): Promise<void> {
    const catalog = this.#catalog;
    const node = connection.peer;
    const address = memberNamed(this.members, node)?.address ?? "";
    const reached = { name: node, address, protocol: connection.remote.protocol };
    await this.#orLater(node, connection, async () => {
      const inventory = await connection.call("inventory", {});
      const membership = this.#addresses.heard(reached, inventory);
      // What it has verified can be called at once, whether or not the catalog can be changed.
      this.#dial();
      await this.#adoption.adopt(reached, { ...inventory, membership });
      await this.#annotate();
      this.#adopted.add(node);
    });
    await this.configure(connection, { databases: [...catalog.databases.values()], dropped: catalog.drops });
    if (this.#peers.get(node) !== connection) return;
    this.#live.set(node, connection);
    this.changes.notify();
    if (catalog.serverUuid) return;

    // A member that is not called cannot be waited for.
    const called = this.members.filter(isCallable);
    const adopted = called.filter(({ name }) => this.#adopted.has(name)).length;
    const finish = (): Promise<void> => this.#orLater(node, connection, () => this.#finishAdoption());
    if (adopted === called.length) await finish();
    else if (adopted >= majorityOf(called.length)) this.#later("", ADOPTION_GRACE_MS, connection, finish);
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
