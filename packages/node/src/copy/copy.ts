/**
 * One range on this node. `Copy` only builds the parts, passes events between them, and writes their state with each
 * commit. Each part is given the few others that it uses, and the dependencies run one way, in the order of the
 * constructor. The request handlers, named `serve…`, pick the parts that they need in the same way.
 */

import type { DatabaseRecord, Env, ReplicaState } from "@shardfeed/core";
import { awaitsEntries, holdersOf, isZero, movesOf } from "@shardfeed/core";
import type { Sandbox } from "@shardfeed/sandbox";
import type { Notice, Peers } from "@shardfeed/wire";
import type { LimitFunction } from "p-limit";
import { finishRestore, inheritFromBackup } from "../backup/restored.js";
import { Collector } from "../gc/collector.js";
import type { Compactor } from "../gc/compactor.js";
import { OldRevisions } from "../gc/old-revisions.js";
import { SweepQueue } from "../gc/sweep-queue.js";
import { Sweeper } from "../gc/sweeper.js";
import { Admission } from "../replication/admission.js";
import { Ownership } from "../replication/ownership.js";
import { Quorum } from "../replication/quorum.js";
import { Replicator } from "../replication/replicator.js";
import { Blobs } from "../storage/blobs.js";
import { ChannelIndex } from "../storage/channel-index.js";
import { EntryLog } from "../storage/entry-log.js";
import type { GroupCommit } from "../storage/group-commit.js";
import { type FamilyHost, KeyFamily } from "../storage/key-family.js";
import { CopyKeys, NODE_KEYS } from "../storage/keys.js";
import type { WrittenChannels } from "../storage/written-channels.js";
import { Merger } from "../write/merger.js";
import { Writer } from "../write/writer.js";
import { CopyStorage } from "./copy-storage.js";
import { DocumentIndex } from "./documents.js";
import { type CopyIdentity, Replica } from "./replica.js";
import { encodeState, type StoredState } from "./stored-state.js";
import type { Throttle } from "./throttle.js";

/** Sizes that affect only speed. The simulation makes them small, to reach the paths that large data takes. */
export interface Tuning {
  /** The entries in one batch of replication. */
  readonly pullEntries: number;
  /** Up to this many seqs are looked up one by one, which is quicker than an iterator on the thread pool. */
  readonly lookUps: number;
  /** See `FamilyHost`. */
  readonly missesMax: number;
  /** The memory for the hashes of ids and channels, at 5 to 11 bytes each. */
  readonly hashBytesMax: number;
}

/** What all the copies of a node share. */
export interface Host {
  readonly node: string;
  readonly env: Env;
  readonly disk: GroupCommit;
  readonly families: FamilyHost;
  readonly peers: Peers;
  readonly compactor: Compactor;
  readonly sandbox: Sandbox;
  readonly tuning: Tuning;
  readonly writtenChannels: WrittenChannels;
  /** Runs one batch of a restore at a time. A restore has at most one under way for each log. */
  readonly imports: LimitFunction;
  /** Splits take turns at their first filling, since LevelDB rewrites the less, the fewer copies are growing. */
  readonly fills: LimitFunction;
  readonly throttle: Throttle;
  /** Replaces the copy with an empty one (rule 10). `cause` is for the log. */
  rebuild(identity: CopyIdentity, cause?: string): void;
}

export class Copy {
  readonly storage: CopyStorage;
  readonly replica: Replica;
  readonly oldRevisions: OldRevisions;
  readonly blobs: Blobs;
  readonly channels: ChannelIndex;
  readonly entries: EntryLog;
  readonly sweeps: SweepQueue;
  readonly documents: DocumentIndex;
  readonly collector: Collector;
  readonly quorum: Quorum;
  readonly replicator: Replicator;
  readonly ownership: Ownership;
  readonly admission: Admission;
  readonly writer: Writer;
  readonly #merger: Merger;
  /** The version of the database's record at the last commit. All that the copy took under older ones is synced. */
  syncedVersion = 0;
  /** Set while a split copies the parent's entries in bulk. The commit after that must store the copy's state. */
  isBeingFilled = false;

  constructor(
    readonly host: Host,
    identity: CopyIdentity,
    { state, bookkeeping }: StoredState,
    /** Set for the child of a split, until it takes its parent's place. It hears of no peer, and writes nothing. */
    public isDormant = false,
  ) {
    const { node, env, compactor } = host;
    const peers = { get: (peer: string) => (this.isDormant ? undefined : host.peers.get(peer)) };
    const keys = new CopyKeys(bookkeeping.slot);
    const storage = new CopyStorage(keys, host.disk, { prepareCommit: () => this.#prepareCommit() }, node);
    storage.garbageBytes = bookkeeping.garbageBytes;
    storage.hasRetiredChannels = bookkeeping.hasRetiredChannels;
    const replica = new Replica(identity, state, { node, env, storage, onLearned: (old) => this.#onLearned(old) });
    const oldRevisions = new OldRevisions({ replica, storage }, bookkeeping.oldRevisionMinutes);
    const blobs = new Blobs(storage, keys, (blob) => oldRevisions.keepBlob(blob));
    const family = (prefix: string): KeyFamily => new KeyFamily(host.families, prefix, state.log.isEmpty);
    const channels = new ChannelIndex(storage, keys, state.log, family(keys.channel("")), host.writtenChannels);
    channels.unflushed = { ...bookkeeping.unflushed };
    channels.isStoreBehind = !isZero(channels.unflushed);
    const entries = new EntryLog(storage, keys, { blobs, channels }, host.tuning.lookUps);
    const sweeps = new SweepQueue(storage, bookkeeping.sweeps);
    const records = family(keys.document(""));
    const documents = new DocumentIndex(
      { replica, storage, records, entries, sweeps, oldRevisions },
      bookkeeping.counts,
    );
    const sweeper = new Sweeper({ replica, storage, entries, channels, sweeps, documents });
    const quorum = new Quorum({ replica, peers, disk: storage.disk });
    const [onNewEntries, rebuild] = [() => this.ownership.resign(), () => host.rebuild(replica)];
    const replicator = new Replicator({ replica, storage, blobs, documents, quorum, host, onNewEntries, rebuild });
    const ownership = new Ownership({ replica, quorum, replicator });
    const admission = new Admission({ replica, quorum, replicator, ownership, documents });
    const writer = new Writer({ replica, storage, documents, quorum });
    this.#merger = new Merger({ replica, storage, documents, quorum, ownership, admission, writer });
    this.collector = new Collector({ replica, storage, blobs, channels, oldRevisions, documents, sweeper, compactor });
    this.storage = storage;
    this.replica = replica;
    this.oldRevisions = oldRevisions;
    this.blobs = blobs;
    this.channels = channels;
    this.entries = entries;
    this.sweeps = sweeps;
    this.documents = documents;
    this.quorum = quorum;
    this.replicator = replicator;
    this.ownership = ownership;
    this.admission = admission;
    this.writer = writer;
  }

  /** Begins the copy's background work. */
  start(): void {
    // The stored durable clock may be a commit behind, and a copy without peers gets no report to correct it.
    this.quorum.learnFromReports();
    this.#review();
  }

  /** The copy's parent is gone, and it holds all that the parent held. */
  wake(parent: ReplicaState): void {
    this.isDormant = false;
    if (!parent.rebuilding && !awaitsEntries(this.replica.state)) this.replica.apply({ kind: "rebuilt" });
    this.start();
    this.quorum.exchangeReports();
  }

  /** Takes a newer record of the database. */
  configure(database: DatabaseRecord): void {
    const { replica } = this;
    const groupOf = (record: DatabaseRecord): string =>
      JSON.stringify([record.placement[replica.range], holdersOf(record, replica.range)]);
    const hasNewGroup = groupOf(database) !== groupOf(replica.database);
    const isRestored = replica.database.settings.restoring && !database.settings.restoring;
    replica.database = database;
    if (isRestored) {
      // This has the part of the channel index written that the restore has put off.
      this.storage.markDirty();
      finishRestore(replica);
      this.#review();
    }
    // A move waits for `syncedVersion` to rise, which takes a commit.
    if (movesOf(database).some(({ range }) => range === replica.range)) this.storage.markDirty();
    if (!hasNewGroup) return;
    this.ownership.revoke();
    this.quorum.onGroupChanged();
    this.#review();
  }

  onPush(push: Notice<"push">, writer: string): void {
    this.host.throttle.noteWrite();
    this.ownership.revoke(writer);
    this.replicator.onPush(push);
  }

  onReport(report: Notice<"report">, peer: string): void {
    if (!this.quorum.peers.includes(peer)) return;
    this.quorum.onReport(report, peer);
    this.replicator.review();
    this.replica.notify();
  }

  /** A peer has connected or disconnected. */
  onPeerChanged(peer: string): void {
    this.quorum.onPeerChanged(peer);
    // A peer that is away may take over without saying so, which matters only once it is back.
    if (this.quorum.connection(peer)) {
      this.admission.onPeerConnected(peer);
      this.ownership.revoke();
    }
    this.#review();
  }

  /** This node's disk, or a peer's, has stalled or recovered. */
  onDisksChanged(): void {
    if (this.quorum.shouldStepAside()) this.ownership.revoke();
    this.#merger.review();
    this.replica.notify();
  }

  close(status: "closed" | "sealed" | "discarded"): void {
    if (status !== "discarded") this.collector.saveDurable();
    this.storage.status = status;
    for (const part of [this.collector, this.replicator, this.#merger, this.documents, this.channels]) part.close();
    this.replica.close();
  }

  /** Puts the copy's state into the commit that is about to begin. Returns what to do once that is synced. */
  #prepareCommit(): () => void {
    const { storage, replica, documents, sweeps } = this;
    if (storage.status === "discarded") return () => undefined;
    const { state, database } = replica;
    // Peers that could not take an attachment with its push will pull it, so they must all hear of this commit at once.
    const waiting = this.writer.takeHasAttachments() ? new Set(this.quorum.peers) : this.replicator.takeWriters();
    this.entries.flush();
    // Recovery can repeat postings but not a trim, which a copy may hear of before it hears that its restore has ended.
    if ((database.settings.restoring || this.isBeingFilled) && isZero(state.trimmed))
      this.channels.flushLazily(state.applied);
    else this.channels.flush();
    const hasPutOffChannels = !isZero(this.channels.unflushed);
    sweeps.flush(state.applied);
    const bookkeeping = {
      slot: storage.keys.slot,
      counts: documents.counts,
      garbageBytes: storage.garbageBytes,
      hasRetiredChannels: storage.hasRetiredChannels,
      unflushed: this.channels.unflushed,
      sweeps: sweeps.pending,
      oldRevisionMinutes: this.oldRevisions.minutes,
    };
    storage.put(NODE_KEYS.copy + replica.name, encodeState({ state, bookkeeping }));
    // An empty copy's keys are not cleared when it is discarded, so it must have none.
    if (!isZero(state.applied)) storage.put(storage.keys.first, "");
    this.collector.onDurableSaved();
    return () => {
      if (storage.closed && storage.status !== "sealed") return;
      this.channels.isStoreBehind = hasPutOffChannels;
      replica.apply({ kind: "sync", clock: state.applied });
      if (storage.closed) return;
      this.syncedVersion = database.version;
      this.quorum.onSynced(state, waiting);
      this.#review();
    };
  }

  #onLearned(before: ReplicaState): void {
    this.#review();
    if (this.replica.trimmed === before.trimmed) return;
    this.collector.hurry();
    this.storage.markDirty();
  }

  /** Lets each part look for work after a change. */
  #review(): void {
    inheritFromBackup(this.replica);
    this.collector.review();
    if (this.isDormant) return;
    this.replicator.review();
    this.#merger.review();
    this.replica.notify();
  }
}
