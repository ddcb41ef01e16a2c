/** A process's connections: one to each node, redialled for as long as it is a member, and any from coordinators. */
import type { Env, Member } from "@shardfeed/core";
import { Connection, type Handlers } from "./connection.js";
import { type Credentials, greetCallee, greetCaller, type Remote, type Self } from "./handshake.js";
import type { Link, Network } from "./transport.js";

export interface PeersOptions {
  readonly self: Credentials;
  readonly network: Network;
  readonly env: Env;
  readonly handlers: Handlers;
  /** Called when the connection to a node has opened, or with undefined when it has closed. */
  changed(node: string, connection: Connection | undefined): void;
}

interface Dialing {
  readonly address: string;
  /** Why the last attempt failed. A cause is logged only when it differs from the one before. */
  lastFailure?: string;
  cancel(): void;
}

const REDIAL_MS = 100;
const REDIAL_AFTER_REFUSAL_MS = 1000;
const WARNING_INTERVAL_MS = 10_000;

export class Peers {
  /** When a connection last failed for a cause that an operator must fix. */
  refusedAt = Number.NEGATIVE_INFINITY;
  readonly #self: Self;
  readonly #nodes = new Map<string, Connection>();
  readonly #coordinators = new Set<Connection>();
  readonly #dialing = new Map<string, Dialing>();
  #warnedAt = Number.NEGATIVE_INFINITY;
  #floor: number | undefined;
  #closed = false;

  constructor(private readonly options: PeersOptions) {
    this.#self = {
      ...options.self,
      instance: options.env.randomHex(8),
      floor: () => this.#floor,
      isTaken: (caller) => this.#isTaken(caller),
    };
  }

  get(node: string): Connection | undefined {
    return this.#nodes.get(node);
  }

  /** Every open connection, to nodes and from coordinators. */
  get connections(): Connection[] {
    return [...this.#nodes.values(), ...this.#coordinators];
  }

  get hasCoordinator(): boolean {
    return this.#coordinators.size > 0;
  }

  /** The lowest protocol level among the coordinators that are connected, if any is. */
  get coordinatorProtocol(): number | undefined {
    const levels = [...this.#coordinators].map(({ remote }) => remote.protocol);
    return levels.length > 0 ? Math.min(...levels) : undefined;
  }

  /** Disconnects every process whose protocol level is below `floor`, and refuses such processes from then on. */
  setFloor(floor: number | undefined): void {
    this.#floor = floor;
    for (const connection of this.connections) {
      if (floor && connection.remote.protocol < floor) connection.close("its protocol is below the cluster's floor");
    }
  }

  /** Sets which nodes this side calls. */
  dial(members: readonly Member[]): void {
    for (const [name, dialing] of this.#dialing) {
      if (members.some((member) => member.name === name && member.address === dialing.address)) continue;
      this.#dialing.delete(name);
      dialing.cancel();
      this.#nodes.get(name)?.close("it has moved or left");
    }
    for (const { name, address } of members) {
      if (this.#dialing.has(name) || this.#closed) continue;
      const dialing: Dialing = { address, cancel: () => undefined };
      this.#dialing.set(name, dialing);
      this.#call(name, dialing);
    }
  }

  accept(link: Link): void {
    const { env, handlers } = this.options;
    greetCaller(link, this.#self, env, {
      done: (peer) => {
        if (this.#closed) return link.close();
        if (peer.name) return this.#addNode(peer, link, () => undefined);
        const connection = new Connection(peer, link, env, handlers, () => this.#coordinators.delete(connection));
        this.#coordinators.add(connection);
      },
      failed: (cause, temporary) => {
        if (!temporary) this.refused(cause);
      },
    });
  }

  /** Records that a caller has been turned away. */
  refused(cause: string): void {
    this.refusedAt = this.options.env.now();
    this.#warnOfRefusal(cause);
  }

  close(): void {
    this.#closed = true;
    this.dial([]);
    for (const connection of this.connections) connection.close("this process is stopping");
  }

  #warnOfRefusal(cause: string): void {
    const { env } = this.options;
    if (env.now() - this.#warnedAt < WARNING_INTERVAL_MS) return;
    this.#warnedAt = env.now();
    env.log.warn({ cause }, "refused a connection");
  }

  /** Only the process that holds a connection may replace it. Another of that name may run on a copied directory. */
  #isTaken({ name, instance }: Remote): boolean {
    const holder = this.#nodes.get(name)?.remote;
    if (!holder || (instance !== "" && instance === holder.instance)) return false;
    this.#warnOfRefusal(`another process named ${name} is connected`);
    return true;
  }

  #call(node: string, dialing: Dialing): void {
    const { network, env } = this.options;
    const redial = (delayMs: number): void => {
      if (this.#dialing.get(node) === dialing) dialing.cancel = env.after(delayMs, () => this.#call(node, dialing));
    };
    const link = network.connect(dialing.address);
    dialing.cancel = () => link.close();
    greetCallee(link, this.#self, node, env, {
      done: (peer) => {
        dialing.lastFailure = "";
        this.#addNode(peer, link, () => redial(REDIAL_MS));
      },
      failed: (cause, temporary) => {
        if (!temporary && dialing.lastFailure !== cause) env.log.error({ node, cause }, "cannot connect to a node");
        if (!temporary) this.refusedAt = env.now();
        dialing.lastFailure = cause;
        redial(temporary ? REDIAL_MS : REDIAL_AFTER_REFUSAL_MS);
      },
    });
  }

  #addNode(peer: Remote, link: Link, onClose: () => void): void {
    const node = peer.name;
    const { env, handlers, changed } = this.options;
    this.#nodes.get(node)?.close("it connected anew");
    const connection = new Connection(peer, link, env, handlers, (cause) => {
      this.#nodes.delete(node);
      if (this.#closed) return;
      env.log.warn({ node, cause }, "lost a node");
      changed(node, undefined);
      onClose();
    });
    this.#nodes.set(node, connection);
    env.log.debug({ node }, "connected to a node");
    changed(node, connection);
  }
}
