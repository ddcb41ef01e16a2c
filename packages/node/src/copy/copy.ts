import {
  type Branch,
  type Clock,
  Condition,
  copyName,
  type DatabaseRecord,
  type Env,
  FailoverLog,
  type Holdings,
  holdersOf,
  movesOf,
} from "@shardfeed/core";
import type { Sandbox } from "@shardfeed/sandbox";
import { type Peers, Refusal } from "@shardfeed/wire";
import type { Compactor } from "../gc/compactor.js";
import { OldRevisions } from "../gc/old-revisions.js";
import { Sweeper } from "../gc/sweeper.js";
import { Ownership } from "../replication/ownership.js";
import { Quorum } from "../replication/quorum.js";
import { Replication } from "../replication/replication.js";
import { Blobs } from "../storage/blobs.js";
import { ChannelIndex } from "../storage/channel-index.js";
import { EntryLog } from "../storage/entry-log.js";
import type { GroupCommit, Participant } from "../storage/group-commit.js";
import { type FamilyHost, KeyFamily } from "../storage/key-family.js";
import { CopyKeys, NODE_KEYS } from "../storage/keys.js";
import type { WrittenChannels } from "../storage/written-channels.js";
import { Writer } from "../write/writer.js";
import { BackgroundTask } from "./background-task.js";
import { Documents } from "./documents.js";
import { type CopyState, checkState, refold } from "./state.js";

/** Sizes that trade only speed. */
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

/** What a copy needs of its node. */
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
  /** Rule 10: replaces the copy with an empty one. */
  rebuild(copy: Copy): void;
}

export interface CopyIdentity {
  readonly database: DatabaseRecord;
  readonly range: number;
  /** Whether this is the range's log of `_local` documents. */
  readonly local: boolean;
}

/** Long enough for sweeps to share commits, short enough that scans seldom meet replaced entries. */
const TIDY_DELAY_MS = 200;
/** Under writes the durable clock is saved with the next of them, and a commit of its own would be in their way. */
const SAVE_DELAY_MS = 1000;
const GARBAGE_BYTES_MIN = 128 * 1024;

/** A range on this node: its clocks, and the parts that act on them. */
export class Copy implements Holdings, Participant {
  readonly name: string;
  readonly range: number;
  readonly local: boolean;
  readonly env: Env;
  readonly disk: GroupCommit;
  readonly keys: CopyKeys;
  readonly log = new FailoverLog();
  readonly state: CopyState;
  /** Notified whenever a clock, or what is known of the peers, changes. */
  readonly changes: Condition;
  readonly blobs: Blobs;
  readonly channels: ChannelIndex;
  readonly entries: EntryLog;
  readonly documents: Documents;
  readonly sweeper = new Sweeper(this);
  readonly retired = new OldRevisions(this);
  readonly quorum = new Quorum(this);
  readonly replication = new Replication(this);
  readonly ownership = new Ownership(this);
  readonly writer = new Writer(this);
  database: DatabaseRecord;
  /** The frontier of what is synced. Only this is ever reported, or shown on a feed. */
  clock: Clock;
  /** The state as it is on disk. */
  stored: CopyState;
  /** The version of the database's record at the last commit, before which all that the copy took is in `clock`. */
  storedVersion = 0;
  closed = false;

  /** Its keys are being deleted, so its state must not be written again. A copy that is only closed still commits. */
  #discarded = false;
  #sealedDurable: Clock;
  readonly #tidying = new BackgroundTask(this, () => this.#tidy());

  constructor(
    readonly host: Host,
    { database, range, local }: CopyIdentity,
    stored: CopyState,
    branches: readonly Branch[],
  ) {
    this.name = copyName(database.uuid, range, local);
    this.database = database;
    this.range = range;
    this.local = local;
    this.env = host.env;
    this.disk = host.disk;
    this.keys = new CopyKeys(stored.slot);
    for (const branch of branches) this.log.add(branch);
    this.stored = stored;
    this.state = { ...stored };
    refold(this.log, this.state);
    this.clock = this.state.applied;
    this.#sealedDurable = this.durable;
    this.changes = new Condition(host.env);
    this.blobs = new Blobs(host.disk, this.keys, (blob) => this.retired.keepBlob(blob));
    const family = (prefix: string): KeyFamily => new KeyFamily(host.families, prefix, branches.length === 0);
    this.documents = new Documents(this, family(this.keys.document("")));
    this.channels = new ChannelIndex(
      host.disk,
      this.keys,
      this.log,
      family(this.keys.channel("")),
      host.writtenChannels,
    );
    this.entries = new EntryLog(host.disk, this.keys, this, host.tuning.lookUps);
  }

  /** Begins the copy's background work. */
  start(): void {
    // The stored durable clock may be a commit behind, and a copy without peers gets no report to correct it.
    this.quorum.learn();
    this.#changed();
  }

  get durable(): Clock {
    return this.state.durable;
  }

  get trimmed(): Clock {
    return this.state.trimmed;
  }

  addBranch(branch: Branch): void {
    if (this.log.has(branch.uuid)) return;
    this.log.add(branch);
    this.disk.put(this.keys.branch(branch.uuid), JSON.stringify(branch));
  }

  /** Takes note of what is known to be durable, as far as this copy has it. */
  learnDurable(clock: Clock): void {
    const durable = this.log.join(this.durable, this.log.meet(clock, this.clock));
    if (durable === this.durable) return;
    this.state.durable = durable;
    this.#changed();
  }

  /** Follows a trim, if this copy has all that it covers. */
  learnTrimmed(trimmed: Clock): void {
    if (this.log.includes(this.trimmed, trimmed) || !this.log.includes(this.clock, trimmed)) return;
    this.state.trimmed = this.log.join(this.trimmed, trimmed);
    this.learnDurable(this.trimmed);
    this.#tidying.within(0);
    this.touch();
  }

  /** Has the state written with the next commit. */
  touch(): void {
    if (!this.#discarded) this.disk.enlist(this);
  }

  /** The durable clock grows just after a commit, and is not worth a commit of its own at once. */
  saveDurable(): void {
    if (this.durable !== this.#sealedDurable) this.touch();
  }

  prepareCommit(): () => void {
    if (this.#discarded) return () => undefined;
    const pulled = this.writer.takeAttached();
    this.entries.flush();
    this.sweeper.flush();
    checkState(this.log, this.state, this.clock);
    const { applied } = this.state;
    const { version } = this.database;
    this.#sealedDurable = this.durable;
    const waiting = pulled ? new Set(this.quorum.peers) : this.replication.takeWriters();
    const stored = { ...this.state };
    this.disk.put(NODE_KEYS.copy + this.name, JSON.stringify(stored));
    return () => {
      if (this.closed) return;
      const before = this.stored;
      this.clock = applied;
      this.stored = stored;
      this.storedVersion = version;
      this.quorum.synced(before, waiting);
      this.#changed();
    };
  }

  /** Takes a newer record of the database. */
  configure(database: DatabaseRecord): void {
    const groupOf = (record: DatabaseRecord): string =>
      JSON.stringify([record.placement[this.range], holdersOf(record, this.range)]);
    const regrouped = groupOf(database) !== groupOf(this.database);
    this.database = database;
    if (movesOf(database).some(({ range }) => range === this.range)) this.touch();
    if (!regrouped) return;
    this.ownership.revoke();
    this.quorum.regroup();
    this.#changed();
  }

  /** A peer has connected or gone. */
  peerChanged(node: string): void {
    this.quorum.peerChanged(node);
    this.ownership.peerChanged(node);
    this.#changed();
  }

  refusal(reason: Refusal["reason"], cause: string, readerOnly = false): Refusal {
    return new Refusal(reason, `${this.host.node} ${cause}`, this.log.count(this.clock), readerOnly);
  }

  /** Call after every wait, before touching storage. */
  checkOpen(): void {
    if (this.closed) throw this.refusal("absent", "has closed its copy");
  }

  /** Drops replaced revisions without waiting for their five minutes, and frees their space. */
  async compact(always: boolean): Promise<void> {
    await this.#sweep();
    if (!always && !this.#hasMuchGarbage()) return;
    await this.retired.expire(true);
    if (this.state.garbageBytes > 0) await this.#reclaim();
  }

  close(): void {
    this.closed = true;
    this.#tidying.stop();
    this.replication.stop();
    this.writer.stop();
    this.documents.close();
    this.channels.close();
    this.changes.notify();
  }

  discard(): void {
    this.#discarded = true;
    this.close();
  }

  #changed(): void {
    const saveInMs = this.durable === this.#sealedDurable ? undefined : SAVE_DELAY_MS;
    const dueInMs = this.sweeper.hasWork ? TIDY_DELAY_MS : (saveInMs ?? this.retired.expiresInMs);
    if (dueInMs !== undefined) this.#tidying.within(dueInMs);
    this.replication.review();
    this.writer.review();
    this.changes.notify();
  }

  async #tidy(): Promise<void> {
    const { retired } = this;
    this.saveDurable();
    await this.#sweep();
    await retired.expire(false);
    const { expiresInMs } = retired;
    if (expiresInMs !== undefined) this.#tidying.within(expiresInMs);
    // While writes go on, LevelDB compacts by itself.
    else if (this.#hasMuchGarbage()) void this.#reclaim();
  }

  #hasMuchGarbage(): boolean {
    return this.state.garbageBytes > Math.max(GARBAGE_BYTES_MIN, this.state.bodyBytes / 4);
  }

  async #sweep(): Promise<void> {
    while (await this.sweeper.step()) {
      await this.disk.synced();
      this.checkOpen();
    }
  }

  #reclaim(): Promise<void> {
    this.state.garbageBytes = 0;
    this.touch();
    return this.host.compactor.compact(this.keys.slot);
  }
}
