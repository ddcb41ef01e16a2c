import type { Catalog } from "@shardfeed/catalog";
import { Condition, type DatabaseRecord, type Env, type Member, majorityOf } from "@shardfeed/core";
import { type Connection, type Network, type Params, Peers, type Result, Unanswered } from "@shardfeed/wire";

export interface ClusterOptions {
  readonly catalog: Catalog;
  readonly members: readonly Member[];
  readonly network: Network;
  readonly secret: string;
  readonly env: Env;
}

type Orders = Partial<Pick<Params<"configure">, "databases" | "created" | "dropped">>;

/** How long an empty catalog waits for the remaining nodes, once most have told it what they hold. */
const ADOPTION_GRACE_MS = 1000;

/** The coordinator's connections to the nodes. Keeps each node and the catalog abreast of the other. */
export class Cluster {
  readonly members: readonly Member[];
  /** Notified when a node becomes live or the catalog becomes usable. */
  readonly changes: Condition;
  readonly #catalog: Catalog;
  readonly #env: Env;
  readonly #peers: Peers;
  readonly #live = new Map<string, Connection>();
  /** What the nodes have said since this process started. */
  readonly #heard = { nodes: new Set<string>(), dropped: new Set<string>(), serverUuid: "" };
  #cancelGrace: (() => void) | undefined;

  constructor({ catalog, members, network, secret, env }: ClusterOptions) {
    this.members = members;
    this.changes = new Condition(env);
    this.#catalog = catalog;
    this.#env = env;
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
    // A node restored from a backup may bring back a database whose drop order is long done.
    catalog.onDatabase((before, after) => {
      if (before && !after) this.#heard.dropped.add(before.uuid);
    });
    this.#peers.dial(members);
  }

  /** The connection to a node that is live and knows the catalog. */
  connection(node: string): Connection | undefined {
    return this.#live.get(node);
  }

  get live(): string[] {
    return this.members.map(({ name }) => name).filter((name) => this.#live.has(name));
  }

  /** Tells the connected nodes of a change. The others hear of it when they connect. */
  async broadcast(orders: Orders): Promise<void> {
    const connections = this.members.flatMap(({ name }) => this.#peers.get(name) ?? []);
    await Promise.all(connections.map((to) => this.#configure(to, orders).catch((err) => this.#giveUp(to, err))));
  }

  close(): void {
    this.#cancelGrace?.();
    this.#live.clear();
    this.#peers.close();
  }

  async #greet(connection: Connection): Promise<void> {
    const catalog = this.#catalog;
    await this.#adopt(await connection.call("inventory", {}));
    await this.#configure(connection, { databases: [...catalog.databases.values()], dropped: catalog.drops });
    if (this.#peers.get(connection.peer) !== connection) return;
    this.#live.set(connection.peer, connection);
    this.#heard.nodes.add(connection.peer);
    if (this.#heard.nodes.size === this.members.length) await this.#finishAdoption();
    else if (this.#heard.nodes.size >= majorityOf(this.members.length)) {
      this.#cancelGrace ??= this.#env.after(ADOPTION_GRACE_MS, () => {
        this.#finishAdoption().catch((err) => this.#giveUp(connection, err));
      });
    }
    this.changes.notify();
  }

  /** Reconnecting starts the exchange afresh, so nothing that the node missed stays missed. */
  #giveUp(connection: Connection, err: unknown): void {
    if (!(err instanceof Unanswered)) this.#env.log.error({ node: connection.peer, err }, "could not configure a node");
    connection.close("it could not be configured");
  }

  async #configure(connection: Connection, { databases = [], created = [], dropped = [] }: Orders): Promise<void> {
    const serverUuid = this.#catalog.serverUuid ?? "";
    await connection.call("configure", { serverUuid, members: this.members, databases, created, dropped });
    for (const uuid of dropped) await this.#catalog.confirmDrop(uuid, connection.peer);
  }

  /** Takes what a node knows and the catalog does not, as after the loss of the coordinator's directory. */
  async #adopt({ serverUuid, databases, dropped }: Result<"inventory">): Promise<void> {
    const catalog = this.#catalog;
    const heard = this.#heard;
    heard.serverUuid ||= serverUuid;
    for (const uuid of dropped) heard.dropped.add(uuid);
    for (const database of [...catalog.databases.values(), ...databases]) {
      if (!heard.dropped.has(database.uuid) || catalog.isDropping(database.uuid)) continue;
      await catalog.drop(database);
      await this.broadcast({ dropped: [database.uuid] });
    }
    for (const database of databases) {
      if (await catalog.update(database.name, (known) => this.#newer(known, database))) {
        await this.broadcast({ databases: [database] });
      }
    }
  }

  #newer(known: DatabaseRecord | undefined, found: DatabaseRecord): DatabaseRecord | undefined {
    if (this.#heard.dropped.has(found.uuid) || this.#catalog.isDropping(found.uuid)) return undefined;
    if (!known) return found;
    if (known.uuid === found.uuid) return found.version > known.version ? found : undefined;
    this.#env.log.warn(
      { database: found.name },
      "two databases have one name: the older is kept on its nodes, but not served",
    );
    return found.createdAt > known.createdAt ? found : undefined;
  }

  async #finishAdoption(): Promise<void> {
    if (this.#catalog.serverUuid) return;
    await this.#catalog.setServerUuid(this.#heard.serverUuid || this.#env.randomHex(16));
    this.changes.notify();
    await this.broadcast({});
  }
}
