/**
 * The coordinator's connections to the nodes. When a node connects, the catalog adopts whatever only the node knows,
 * and the node is sent the catalog. Only then is the node *live*. Later changes are broadcast.
 */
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
  SKEW_MS_MAX,
} from "@shardfeed/core";
import { type Connection, clusterDate, type Network, Peers, Unanswered } from "@shardfeed/wire";
import { Addresses } from "./addresses.js";
import { Adoption, type NodeUpdate } from "./adoption.js";

export interface ClusterOptions {
  readonly catalog: Catalog;
  /** The nodes of the `--node` flags. They are added to the catalog's members, unless they have been removed. */
  readonly members: readonly Member[];
  readonly network: Network;
  readonly secret: string;
  readonly previousSecret?: string | undefined;
  readonly env: Env;
}

/** How long an empty catalog waits for the remaining nodes, once most have told it what they hold. */
const ADOPTION_GRACE_MS = 1000;
const ADOPTION_RETRY_MS = 2000;
const ADOPTION_TIMEOUT_MS = 4000;
const INVENTORY_TIMEOUT_MS = 3000;
const REBROADCAST_MS = 500;
/** Timers are keyed by the names of nodes. These keys begin with a space, so that they cannot collide with one. */
const REBROADCAST = " rebroadcast";
const ADOPTION_GRACE = " adoption";
const UNVERIFIED_WARNING = " unverified";
/** The warning waits until the nodes that are up have had time to verify what addresses they can. */
const UNVERIFIED_WARNING_MS = 1000;

export class Cluster {
  /** The nodes that are expected to answer. */
  members: readonly MemberRecord[] = [];
  /** Notified when a node becomes live or the catalog becomes usable. */
  readonly changes: Condition;
  /** The nodes that this coordinator was started with. It uses their addresses whatever the catalog says. */
  readonly given: readonly Member[];
  readonly #catalog: Catalog;
  readonly #env: Env;
  readonly #peers: Peers;
  readonly #addresses: Addresses;
  readonly #adoption: Adoption;
  readonly #live = new Map<string, Connection>();
  /** The nodes whose inventory is in the catalog. */
  readonly #adopted = new Set<string>();
  readonly #changedNames = new Set<string>();
  /** The uuids of the databases that have left the catalog since the last rebroadcast. */
  readonly #removedUuids = new Set<string>();
  readonly #timers = new Map<string, () => void>();

  constructor({ catalog, members, network, secret, previousSecret, env }: ClusterOptions) {
    this.changes = new Condition(env);
    this.#catalog = catalog;
    this.given = members;
    this.#env = env;
    this.#addresses = new Addresses(catalog, members);
    this.#adoption = new Adoption(catalog, env, members, (update) => this.broadcast(update));
    this.#peers = new Peers({
      self: { name: "", secret, previousSecret },
      network,
      env,
      handlers: { requests: {}, notices: {} },
      changed: (node, connection) => {
        this.#live.delete(node);
        if (connection) this.#exchangeState(connection).catch((err) => this.#disconnect(connection, err));
      },
    });
    catalog.onDatabase((before, after) => {
      if (before && before.uuid !== after?.uuid) this.#removedUuids.add(before.uuid);
      this.#scheduleRebroadcast((after ?? before)?.name ?? "");
    });
    catalog.onMembership(() => {
      this.#dial();
      void this.broadcast({});
      // If the catalog cannot be changed now, the next change of membership or new connection tries again.
      this.#annotate().catch((err) => env.log.debug({ err }, "could not annotate the members"));
    });
    // After a reload, the nodes may know what the store has lost, and may have missed what it has gained.
    catalog.sharing?.onReload(() => {
      for (const connection of this.#live.values()) this.#exchangeStateLater(connection, 0);
      this.changes.notify();
    });
    this.#dial();
  }

  /** The connection to a node, if the node is live. */
  connection(node: string): Connection | undefined {
    return this.#live.get(node);
  }

  get live(): string[] {
    return this.members.map(({ name }) => name).filter((name) => this.#live.has(name));
  }

  get connections(): Connection[] {
    return this.members.flatMap(({ name }) => this.#live.get(name) ?? []);
  }

  /** The cluster's time, which is the median of the wall clocks of this coordinator and the live nodes. */
  date(): number {
    return clusterDate(this.#env, this.connections);
  }

  /** How far the clock of `node`, or else of this coordinator, is ahead of the cluster's. 0 if close or unknown. */
  skewMs(node?: string): number {
    const date = node === undefined ? this.#env.date() : this.connection(node)?.peerDate;
    const aheadMs = date === undefined ? 0 : Math.round(date - this.date());
    return Math.abs(aheadMs) < SKEW_MS_MAX ? 0 : aheadMs;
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
   * Fails with `conflict`, naming what to upgrade, while a member or a connected coordinator speaks a lower level.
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

  /** Tells the connected nodes of a change. The others hear of it when they connect. */
  async broadcast(update: NodeUpdate): Promise<void> {
    const connections = this.members.flatMap(({ name }) => this.#peers.get(name) ?? []);
    await Promise.all(connections.map((to) => this.configure(to, update).catch((err) => this.#disconnect(to, err))));
  }

  async configure(connection: Connection, { databases = [], created = [], dropped = [] }: NodeUpdate): Promise<void> {
    const catalog = this.#catalog;
    const membership = { ...catalog.membership, members: this.#addresses.members };
    const serverUuid = catalog.serverUuid ?? "";
    await connection.call("configure", { serverUuid, membership, databases, created, dropped });
    // If the confirmation cannot be stored, the drop record is merely sent to the node again.
    for (const uuid of dropped) await catalog.confirmDrop(uuid, connection.peer).catch(() => undefined);
  }

  close(): void {
    for (const cancel of this.#timers.values()) cancel();
    this.#live.clear();
    this.#peers.close();
  }

  /** The coordinator that changed a database may die before it tells the nodes, so every coordinator repeats it. */
  #scheduleRebroadcast(name: string): void {
    const catalog = this.#catalog;
    if (this.#changedNames.size === 0) {
      const rebroadcast = (): void => {
        const databases = [...this.#changedNames].flatMap((each) => catalog.databases.get(each) ?? []);
        // Before it heard of a deletion, this coordinator may have sent the database to a node that had confirmed the
        // drop and then lost its disk.
        const gone = [...this.#removedUuids].filter((uuid) => catalog.wasDropped(uuid));
        this.#changedNames.clear();
        this.#removedUuids.clear();
        void this.broadcast({ databases, dropped: [...new Set([...catalog.pendingDrops, ...gone])] });
      };
      this.#timers.set(REBROADCAST, this.#env.after(REBROADCAST_MS, rebroadcast));
    }
    this.#changedNames.add(name);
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

  /** Records which addresses are unverified, and restores the protocol level of a member whose record was rewritten. */
  async #annotate(): Promise<void> {
    await this.#catalog.updateMembership(({ members, rebalancing }) => {
      const after = this.#addresses.annotated().map((member) => ({
        ...member,
        protocol: member.protocol ?? this.#live.get(member.name)?.remote.protocol,
      }));
      const same = after.every(
        ({ protocol, unverified }, at) => protocol === members[at]?.protocol && unverified === members[at]?.unverified,
      );
      return same ? undefined : { members: after, rebalancing };
    });
    this.#addresses.markSaved();
  }

  /** A disconnected member counts with the level that it last spoke. One never seen may be of any release. */
  #checkMembersSpeak(protocol: number, feature: string): void {
    const spokenLevel = (member: MemberRecord): number =>
      this.#peers.get(member.name)?.remote.protocol ?? member.protocol ?? FIRST_PROTOCOL;
    const old = this.members.filter((member) => spokenLevel(member) < protocol).map(({ name }) => name);
    if (old.length > 0) throw new ApiError("conflict", `${feature} needs a later release on ${old.join(", ")}.`);
  }

  /** Coordinators do not talk to each other, so only the nodes know which coordinators exist. */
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

  async #exchangeState(connection: Connection): Promise<void> {
    const catalog = this.#catalog;
    const node = connection.peer;
    const address = memberNamed(this.members, node)?.address ?? "";
    const reached = { name: node, address, protocol: connection.remote.protocol };
    await this.#retryIfUnavailable(connection, async () => {
      const inventory = await connection.call("inventory", {});
      const membership = this.#addresses.recordAnswer(reached, inventory);
      // The addresses that the node has verified can be dialled at once, even if the catalog cannot be changed.
      this.#dial();
      await this.#adoption.adopt(reached, { ...inventory, membership });
      await this.#annotate();
      this.#adopted.add(node);
    });
    await this.configure(connection, { databases: [...catalog.databases.values()], dropped: catalog.pendingDrops });
    if (this.#peers.get(node) !== connection) return;
    this.#live.set(node, connection);
    this.changes.notify();
    if (catalog.serverUuid) return;

    // A member that is not dialled will never answer, so adoption does not wait for it.
    const called = this.members.filter(isCallable);
    const adopted = called.filter(({ name }) => this.#adopted.has(name)).length;
    const finish = (): Promise<void> => this.#retryIfUnavailable(connection, () => this.#finishAdoption());
    if (adopted === called.length) await finish();
    else if (adopted >= majorityOf(called.length))
      this.#setTimer(ADOPTION_GRACE, ADOPTION_GRACE_MS, connection, finish);
  }

  /** Data must flow even while the catalog cannot be changed, so the node is used now and the exchange is repeated. */
  async #retryIfUnavailable(connection: Connection, change: () => Promise<void>): Promise<void> {
    try {
      await change();
    } catch (error) {
      if (!(error instanceof ApiError && error.code === "service_unavailable")) throw error;
      this.#exchangeStateLater(connection, ADOPTION_RETRY_MS);
    }
  }

  #exchangeStateLater(connection: Connection, delayMs: number): void {
    this.#setTimer(connection.peer, delayMs, connection, () => this.#exchangeState(connection));
  }

  /** Replaces the timer that has this key. If `work` fails, the connection is closed. */
  #setTimer(key: string, delayMs: number, connection: Connection, work: () => Promise<void>): void {
    const run = (): void => void work().catch((err) => this.#disconnect(connection, err));
    this.#timers.get(key)?.();
    this.#timers.set(key, this.#env.after(delayMs, run));
  }

  /** Reconnecting repeats the whole exchange of state, so the node gets whatever it has missed. */
  #disconnect(connection: Connection, err: unknown): void {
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
