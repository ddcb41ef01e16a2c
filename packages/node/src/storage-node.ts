/** Starts and stops a node, the process that keeps copies of ranges, and lists the messages that it serves. */
import { type Env, messageOf, OperatorError } from "@shardfeed/core";
import type { Handlers, Listener, Network, Params, Result } from "@shardfeed/wire";
import { clusterDate, Peers } from "@shardfeed/wire";
import { serveExport } from "./backup/serve-export.js";
import { serveCatchUp, serveImport, serveImportBlob } from "./backup/serve-import.js";
import { ClusterMember } from "./cluster/cluster-member.js";
import { Copies } from "./cluster/copies.js";
import { DiskWatchdog } from "./cluster/disk-watchdog.js";
import { NodeLifecycle } from "./cluster/lifecycle.js";
import type { Copy, Tuning } from "./copy/copy.js";
import { serveScan } from "./feed/serve-scan.js";
import { serveWatch } from "./feed/serve-watch.js";
import { serveTrim } from "./gc/serve-trim.js";
import { serveBlob } from "./read/serve-blob.js";
import { serveDepartures, serveList, serveRead, serveReplaced } from "./read/serve-read.js";
import { serveChannel, serveInspect, serveSummary } from "./read/serve-status.js";
import { servePull } from "./replication/serve-pull.js";
import { serveSpace, serveSplitStatus } from "./split/serve-split.js";
import { GroupCommit } from "./storage/group-commit.js";
import { loadIdentity, putIdentity } from "./storage/identity.js";
import type { Store } from "./storage/store.js";
import { serveDigest } from "./verify/serve-digest.js";
import { serveRebuild } from "./verify/serve-rebuild.js";
import { serveSelfCheck } from "./verify/serve-self-check.js";
import { relayToOwner } from "./write/relay.js";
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
  readonly previousSecret?: string | undefined;
  readonly env: Env;
  readonly tuning?: Tuning;
  /** Called when storage has failed. The node has then left the cluster, and acknowledges nothing more. */
  onFailure(error: Error): void;
}

const DEFAULT_TUNING: Tuning = { pullEntries: 2000, lookUps: 64, missesMax: 2000, hashBytesMax: 64 * 1024 * 1024 };

export class StorageNode {
  readonly lifecycle: NodeLifecycle;
  readonly #disk: GroupCommit;
  readonly #peers: Peers;
  readonly #copies: Copies;
  readonly #member: ClusterMember;
  readonly #watchdog: DiskWatchdog;
  /** Resolves once what coordinators have configured so far is on disk. */
  #configured = Promise.resolve();
  #listener: Listener | undefined;

  private constructor(private readonly options: NodeOptions) {
    const { name, secret, previousSecret, store, network, env, tuning = DEFAULT_TUNING } = options;
    this.#disk = new GroupCommit(store, env, (error) => this.#fail(error));
    const changed = (node: string): void => this.#copies.onPeerChanged(node);
    const handlers = { ...this.#handlers() };
    this.#peers = new Peers({ self: { name, secret, previousSecret }, network, env, handlers, changed });
    // Copies stamp and expire entries by the cluster's time, so that this machine's clock alone cannot mislead them.
    const agreed: Env = { ...env, date: () => clusterDate(env, this.#peers.connections) };
    this.#copies = new Copies({ node: name, env: agreed, disk: this.#disk, peers: this.#peers, tuning });
    const parts = { ...options, zone: options.zone ?? "", disk: this.#disk, peers: this.#peers, copies: this.#copies };
    this.#member = new ClusterMember(parts);
    this.#watchdog = new DiskWatchdog(parts, () => this.#copies.onDisksChanged());
    this.lifecycle = new NodeLifecycle(parts);
    handlers.requests = this.lifecycle.wrap(handlers.requests);
  }

  /** If the start fails, the store is closed. */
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
    const { name, network, address } = this.options;
    const { stopsWhole, floor } = loadIdentity(this.#disk, name);
    await this.#copies.load(!stopsWhole);
    putIdentity(this.#disk, name, floor);
    await this.#disk.synced();
    this.#listener = await network.listen(
      address,
      (link) => this.#peers.accept(link),
      (cause) => this.#peers.refused(cause),
    );
    this.lifecycle.onListening();
    this.#member.resume();
  }

  async #configure(params: Params<"configure">): Promise<Result<"configure">> {
    const disk = this.#disk;
    const { changes } = disk;
    disk.atomically(() => this.#member.configure(params));
    // A coordinator that only reconnects must not wait for a slow disk. Nor is a stalled disk waited for: if the change
    // is lost with it, the coordinator sends it again when the node next connects.
    if (disk.changes !== changes) this.#configured = disk.syncedOrStalled();
    await this.#configured.catch(() => {
      this.#configured = disk.syncedOrStalled();
      return this.#configured;
    });
    this.lifecycle.onConfigured();
    return {};
  }

  #fail(error: unknown): void {
    this.#peers.close();
    this.options.onFailure(
      new OperatorError(`storage failed, so this node has stopped: ${messageOf(error)}`, { cause: error }),
    );
  }

  #onCopy<P extends { copy: string }, R>(
    serve: (copy: Copy, params: P, sender: string) => R,
  ): (params: P, sender: string) => R {
    return (params, sender) => serve(this.#copies.get(params.copy), params, sender);
  }

  #handlers(): Handlers {
    return {
      requests: {
        inventory: () => this.#member.inventory(),
        configure: (params) => this.#configure(params),
        lags: () => ({ lags: this.lifecycle.lags() }),
        syncDisk: () => this.#watchdog.probe().then(() => ({})),
        inspect: this.#onCopy(serveInspect),
        ready: this.#onCopy(({ admission }, { route }) => admission.admit(route).then(() => ({}))),
        compact: this.#onCopy(async (copy, { always }) => {
          await copy.collector.compact(always);
          // What is to be erased may already have been copied into the children.
          for (const child of this.#copies.childrenOf(copy)) await child.collector.compact(always);
          return {};
        }),
        space: (params) => serveSpace(this.#copies, this.#disk.store, params),
        splitStatus: (params) => serveSplitStatus(this.#copies, params),
        digest: this.#onCopy(serveDigest),
        selfCheck: this.#onCopy(serveSelfCheck),
        rebuild: (params) => serveRebuild(this.#copies.get(params.name), params),
        readBlob: this.#onCopy(serveBlob),
        read: this.#onCopy(serveRead),
        readReplaced: this.#onCopy(serveReplaced),
        readDepartures: this.#onCopy(serveDepartures),
        list: this.#onCopy(serveList),
        summary: this.#onCopy(serveSummary),
        scan: this.#onCopy(serveScan),
        export: this.#onCopy(serveExport),
        import: this.#onCopy(serveImport),
        importBlob: this.#onCopy(serveImportBlob),
        catchUp: this.#onCopy(serveCatchUp),
        watch: this.#onCopy(serveWatch),
        channel: this.#onCopy(serveChannel),
        write: this.#onCopy((copy, params, sender) =>
          relayToOwner(copy.ownership, { method: "write", params, sender }, () => serveWrite(copy, params)),
        ),
        trim: this.#onCopy((copy, params, sender) =>
          relayToOwner(copy.ownership, { method: "trim", params, sender }, () => serveTrim(copy, params)),
        ),
        survey: (params, peer) =>
          this.#copies.sealedParentOf(params.copy)?.answerSurvey() ??
          this.#copies.get(params.copy).ownership.answerSurvey(params, peer),
        pull: this.#onCopy(servePull),
      },
      notices: {
        report: (report, peer) => this.#copies.find(report.copy)?.onReport(report, peer),
        push: (push, peer) => this.#copies.find(push.copy)?.onPush(push, peer),
        split: ({ database }) => this.#disk.atomically(() => this.#copies.onPeerSplit(database)),
        status: () => this.#copies.onDisksChanged(),
      },
      isStalled: () => this.#disk.stalled,
    };
  }
}
