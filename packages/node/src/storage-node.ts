import { type Env, messageOf, OperatorError } from "@shardfeed/core";
import {
  clusterDate,
  type Handlers,
  type Listener,
  type Network,
  type Params,
  Peers,
  type Result,
} from "@shardfeed/wire";
import { ClusterMember } from "./cluster/cluster-member.js";
import { Copies } from "./cluster/copies.js";
import { DiskWatchdog } from "./cluster/disk-watchdog.js";
import { NodeLifecycle } from "./cluster/lifecycle.js";
import type { Tuning } from "./copy/copy.js";
import { serveScan } from "./feed/serve-scan.js";
import { serveWatch } from "./feed/serve-watch.js";
import { serveTrim } from "./gc/serve-trim.js";
import { serveBlob } from "./read/serve-blob.js";
import { serveList, serveRead, serveReplaced } from "./read/serve-read.js";
import { serveChannel, serveInspect, serveSummary } from "./read/serve-status.js";
import { servePull } from "./replication/serve-pull.js";
import { GroupCommit } from "./storage/group-commit.js";
import { checkedIdentity, putIdentity } from "./storage/identity.js";
import type { Store } from "./storage/store.js";
import { relayOr } from "./write/relay.js";
import { serveWrite } from "./write/serve-write.js";

export interface NodeOptions {
  readonly name: string;
  readonly store: Store;
  readonly network: Network;
  /** `host:port` to listen on. */
  readonly address: string;
  /** Copies of a range go to different zones where they can. */
  readonly zone?: string | undefined;
  readonly secret: string;
  readonly env: Env;
  readonly tuning?: Tuning;
  /** The disk has failed. The node has left the cluster, and acknowledges nothing more. */
  onFailure(error: Error): void;
}

const DEFAULT_TUNING: Tuning = { pullEntries: 2000, lookUps: 64, missesMax: 2000, hashBytesMax: 64 * 1024 * 1024 };

/** A process that keeps copies of ranges. */
export class StorageNode {
  readonly lifecycle: NodeLifecycle;
  readonly #options: NodeOptions;
  readonly #disk: GroupCommit;
  readonly #peers: Peers;
  readonly #copies: Copies;
  readonly #member: ClusterMember;
  readonly #watchdog: DiskWatchdog;
  /** Resolves once what coordinators have configured so far is on disk. */
  #configured = Promise.resolve();
  #listener: Listener | undefined;

  private constructor(options: NodeOptions) {
    const { name, secret, store, network, env, tuning = DEFAULT_TUNING } = options;
    this.#options = options;
    this.#disk = new GroupCommit(store, env, (error) => this.#fail(error));
    const changed = (node: string): void => this.#copies.peerChanged(node);
    const handlers = { ...this.#handlers() };
    this.#peers = new Peers({ self: { name, secret }, network, env, handlers, changed });
    // Copies stamp and expire entries by the cluster's time, so that this machine's clock alone cannot mislead them.
    const agreed: Env = { ...env, date: () => clusterDate(env, this.#peers.connections) };
    this.#copies = new Copies({ node: name, env: agreed, disk: this.#disk, peers: this.#peers, tuning });
    const parts = { ...options, zone: options.zone ?? "", disk: this.#disk, peers: this.#peers, copies: this.#copies };
    this.#member = new ClusterMember(parts);
    this.#watchdog = new DiskWatchdog(parts, () => this.#copies.disksChanged());
    this.lifecycle = new NodeLifecycle(parts);
    handlers.requests = this.lifecycle.oversee(handlers.requests);
  }

  /** Closes the store if it fails. */
  static async start(options: NodeOptions): Promise<StorageNode> {
    const node = new StorageNode(options);
    try {
      await node.#open();
    } catch (error) {
      await node.stop();
      throw error;
    }
    return node;
  }

  async stop(): Promise<void> {
    this.#peers.close();
    await this.#listener?.close();
    this.#listener = undefined;
    this.#watchdog.close();
    this.#copies.close();
    await this.#disk.close();
  }

  async #open(): Promise<void> {
    const { name, network, address } = this.#options;
    const { stopsWhole, floor } = checkedIdentity(this.#disk, name);
    await this.#copies.load(!stopsWhole);
    putIdentity(this.#disk, name, floor);
    await this.#disk.synced();
    this.#listener = await network.listen(
      address,
      (link) => this.#peers.accept(link),
      (cause) => this.#peers.refused(cause),
    );
    this.lifecycle.begin();
    this.#member.resume();
  }

  async #configure(params: Params<"configure">): Promise<Result<"configure">> {
    const disk = this.#disk;
    const { changes } = disk;
    disk.atomically(() => this.#member.configure(params));
    // A coordinator that only reconnects must not wait for a slow disk. What is lost with a stalled one is given again
    // when the node next connects.
    if (disk.changes !== changes) this.#configured = disk.syncedOrStalled();
    await this.#configured.catch(() => {
      this.#configured = disk.syncedOrStalled();
      return this.#configured;
    });
    this.lifecycle.configured();
    return {};
  }

  #fail(error: unknown): void {
    this.#peers.close();
    this.#options.onFailure(
      new OperatorError(`storage failed, so this node has stopped: ${messageOf(error)}`, { cause: error }),
    );
  }

  #handlers(): Handlers {
    const copyOf = ({ copy }: { copy: string }): ReturnType<Copies["get"]> => this.#copies.get(copy);
    return {
      requests: {
        inventory: () => this.#member.inventory(),
        configure: (params) => this.#configure(params),
        lags: () => ({ lags: this.lifecycle.lags() }),
        inspect: (params) => serveInspect(copyOf(params)),
        ready: (params) =>
          copyOf(params)
            .ownership.prepare(params.route)
            .then(() => ({})),
        compact: (params) =>
          copyOf(params)
            .compact(params.always)
            .then(() => ({})),
        readBlob: (params) => serveBlob(copyOf(params), params),
        write: (params, peer) => relayOr(serveWrite, "write", copyOf(params), params, peer),
        read: (params) => serveRead(copyOf(params), params),
        readReplaced: (params) => serveReplaced(copyOf(params), params),
        list: (params) => serveList(copyOf(params), params),
        summary: (params) => serveSummary(copyOf(params), params),
        scan: (params) => serveScan(copyOf(params), params),
        watch: (params) => serveWatch(copyOf(params), params),
        channel: (params) => serveChannel(copyOf(params), params),
        trim: (params, peer) => relayOr(serveTrim, "trim", copyOf(params), params, peer),
        survey: (params, peer) => copyOf(params).ownership.surveyed(params, peer),
        syncDisk: () => this.#watchdog.probe().then(() => ({})),
        pull: (params) => servePull(copyOf(params), params),
      },
      notices: {
        report: (report, peer) => this.#copies.find(report.copy)?.quorum.heard(report, peer),
        push: (push, peer) => this.#copies.find(push.copy)?.replication.pushed(push, peer),
        status: () => this.#copies.disksChanged(),
      },
      isStalled: () => this.#disk.stalled,
    };
  }
}
