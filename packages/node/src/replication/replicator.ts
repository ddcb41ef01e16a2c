/**
 * Takes in the entries that other copies wrote. The owner *pushes* each entry as it appends it. Whatever a copy misses,
 * it notices in its peers' reports, and *pulls* by the same scan that serves feeds (rule 3).
 */
import {
  areEntriesLost,
  awaitsEntries,
  type BranchId,
  type Clock,
  checkBatchAge,
  decodeRow,
  idOf,
  includes,
  isRebuilt,
  mayPullSlowly,
  ZERO,
} from "@shardfeed/core";
import { type Connection, Refusal, type Result, Unanswered } from "@shardfeed/wire";
import { BackgroundTask } from "../copy/background-task.js";
import type { CopyStorage } from "../copy/copy-storage.js";
import type { DocumentIndex } from "../copy/documents.js";
import type { Replica } from "../copy/replica.js";
import type { Throttle } from "../copy/throttle.js";
import type { Blobs } from "../storage/blobs.js";
import { blobsOf, type StoredEntry } from "../storage/entry-log.js";
import { EarlyPushes, type Push } from "./early-pushes.js";
import type { Quorum } from "./quorum.js";
import { survey } from "./survey.js";

interface Parts {
  readonly replica: Replica;
  readonly storage: CopyStorage;
  readonly blobs: Pick<Blobs, "has" | "chunks" | "append">;
  readonly documents: Pick<DocumentIndex, "add" | "record">;
  readonly quorum: Quorum;
  readonly host: { readonly throttle: Throttle; readonly tuning: { readonly pullEntries: number } };
  /** Called when a pull brings new entries, which shows that another copy has been taking writes. */
  onNewEntries(): void;
  /** Replaces the copy with an empty one (rule 10). */
  rebuild(): void;
}

type Batch = Result<"pull">;
export type Slices = readonly { readonly branch: BranchId; readonly entries: readonly StoredEntry[] }[];

/** A peer's report often overtakes the push that it speaks of, so a pull waits a moment for the push. */
const PULL_DELAY_MS = 25;
const PUSH_FETCH_MS_MAX = 5000;
/** A copy that lacks fewer batches than this is never slowed, because a request may be waiting for it. */
const PACED_BATCHES_MIN = 3;

const decodeAll = (texts: readonly string[]): StoredEntry[] => texts.map((text) => ({ text, row: decodeRow(text) }));
const isPeerFailure = (error: unknown): boolean => error instanceof Refusal || error instanceof Unanswered;

export class Replicator {
  /** Set while the attachments of a push are being fetched from its writer. Later pushes wait behind it. */
  isFetchingPush = false;
  readonly #pulling: BackgroundTask;
  readonly #early = new EarlyPushes();
  /** What each peer was known to hold when the pull that is scheduled or running was found to be needed. */
  #goals: Map<string, Clock> | undefined;
  /** Set when fetching for a push has failed, so that the pull which brings its entries instead is not delayed. */
  #hasPushFailed = false;
  #writers: Set<string> | undefined;

  constructor(private readonly parts: Parts) {
    this.#pulling = new BackgroundTask(parts.replica, () => this.#catchUp());
  }

  /** Looks for work. Called whenever the copy's state, or what it knows of its peers, has changed. */
  review(): void {
    const { replica, quorum } = this.parts;
    // In a restore every copy is sent every batch, so what a peer has is about to arrive anyway.
    if (replica.database.settings.restoring) return;
    if (replica.state.rebuilding && isRebuilt(replica.state, quorum.reports.values(), quorum.peers.length))
      replica.apply({ kind: "rebuilt" });
    if (this.#goals) return;
    const ahead = this.#peersAhead();
    if (ahead.size > 0) this.#goals = ahead;
    if (ahead.size > 0 || this.#suspectsLoss()) this.#pulling.schedule(this.#hasPushFailed ? 0 : PULL_DELAY_MS);
  }

  /** A request is waiting for this copy to catch up. */
  hurry(): void {
    this.#goals = this.#peersAhead();
    this.#pulling.schedule(0);
  }

  /** The nodes that wrote the entries taken since the last call. They may be waiting for a quorum. */
  takeWriters(): ReadonlySet<string> | undefined {
    const writers = this.#writers;
    this.#writers = undefined;
    return writers;
  }

  onPush(push: Push): void {
    // A push that is ignored here is pulled once its writer reports it.
    if (this.parts.storage.disk.congested) return;
    this.#early.add(push);
    this.#applyPushes();
    this.#early.evict();
  }

  close(): void {
    this.#pulling.close();
  }

  #peersAhead(): Map<string, Clock> {
    const { replica, quorum } = this.parts;
    const ahead = [...quorum.reports].filter(([, { clock }]) => !replica.hasApplied(clock));
    return new Map(ahead.map(([peer, { clock }]) => [peer, clock]));
  }

  /** Whether the copy still waits for entries although every copy that could have them is connected. */
  #suspectsLoss(): boolean {
    return awaitsEntries(this.parts.replica.state) && this.parts.quorum.allConnected;
  }

  #applyPushes(): void {
    const { replica, storage } = this.parts;
    const before = replica.applied;
    for (let push = this.#early.take(replica.state); push; push = this.#early.take(replica.state)) {
      const { branch, after } = push;
      const last = after + push.entries.length;
      if (replica.log.covers(replica.applied, branch.uuid, last)) continue;
      const entries = decodeAll(push.entries);
      if (this.#missingBlobs(entries).length > 0) {
        if (!this.isFetchingPush) void this.#fetchForPush(push, entries);
        continue;
      }
      storage.atomically(() => {
        replica.addBranch(branch);
        this.#store(branch.uuid, entries, replica.applied, false);
        replica.apply({ kind: "push", branch, after, last });
      });
    }
    if (replica.applied !== before) replica.notify();
  }

  /** Fetches a push's attachments from its writer's memory, since a pull would have to wait for the writer's disk. */
  async #fetchForPush(push: Push, entries: readonly StoredEntry[]): Promise<void> {
    const { replica, quorum } = this.parts;
    const writer = quorum.connection(push.branch.node);
    if (!writer) return;
    this.isFetchingPush = true;
    try {
      await this.#fetchBlobs(writer, entries);
      this.isFetchingPush = false;
      this.#early.add(push);
      this.#applyPushes();
    } catch (err) {
      if (!isPeerFailure(err)) replica.env.log.error({ err }, "could not take a push");
      this.isFetchingPush = false;
      this.#hasPushFailed = true;
    }
    replica.notify();
  }

  /** Stores the entries that `known` does not cover. With `mayStop`, returns the last seq if the commit fills. */
  #store(branch: BranchId, entries: readonly StoredEntry[], known: Clock, mayStop: boolean): number | undefined {
    const { replica, storage, documents } = this.parts;
    this.#writers ??= new Set();
    this.#writers.add(replica.log.branch(branch).node);
    for (const entry of entries) {
      if (replica.log.covers(known, branch, entry.row.seq)) continue;
      const id = idOf(entry.row);
      documents.add(branch, entry, id, documents.record(id));
      if (mayStop && storage.disk.congested) return entry.row.seq;
    }
    return undefined;
  }

  #missingBlobs(entries: readonly StoredEntry[]): string[] {
    return blobsOf(entries).filter((blob) => !this.parts.blobs.has(blob));
  }

  /** When this resolves, the copy has every attachment that the entries name. */
  async #fetchBlobs(connection: Connection, entries: readonly StoredEntry[]): Promise<void> {
    const { replica, storage, blobs } = this.parts;
    for (const blob of this.#missingBlobs(entries)) {
      while (!blobs.has(blob)) {
        if (storage.disk.congested) await storage.disk.synced();
        const index = blobs.chunks(blob);
        const { bytes } = await connection.call("readBlob", { copy: replica.name, blob, index });
        storage.atomically(() => blobs.append(blob, index, bytes));
      }
    }
    // An attachment that no entry names yet expires, which can happen to the first while the last is being fetched.
    if (this.#missingBlobs(entries).length > 0)
      throw replica.refusal("behind", "dropped an attachment while it fetched others");
  }

  async #catchUp(): Promise<void> {
    const { replica, quorum } = this.parts;
    // A pull would fetch the same attachments a second time.
    if (this.isFetchingPush) await replica.until(() => !this.isFetchingPush, PUSH_FETCH_MS_MAX);
    this.#hasPushFailed = false;
    let failure: unknown;
    for (const [peer, goal] of this.#goals ?? []) {
      try {
        const connection = quorum.connection(peer);
        if (connection) await this.#pullUpTo(connection, goal);
      } catch (error) {
        if (replica.closed || !isPeerFailure(error)) throw error;
        failure = error;
      }
    }
    this.#goals = this.#peersAhead();
    // Looking for a loss waits for the peers' entries, and no pull runs meanwhile. So any that can be pulled come first.
    if ((this.#goals.size === 0 || failure) && this.#suspectsLoss()) await this.#writeOffLosses();
    if (failure) throw failure;
    this.#goals = undefined;
    this.review();
  }

  async #pullUpTo(connection: Connection, goal: Clock): Promise<void> {
    const { replica, quorum, host } = this.parts;
    const began = { applied: replica.applied, held: goal };
    const pull = (): Promise<Batch> => this.#pull(connection, replica.applied, false);
    const lagMin = PACED_BATCHES_MIN * host.tuning.pullEntries;
    let held = goal;
    const mayWait = (): boolean => quorum.isSpare && mayPullSlowly(began, { applied: replica.applied, held }, lagMin);
    // The peer may have started again from nothing since its report, so the pull also ends when it has no more.
    while (!replica.hasApplied(goal) && !replica.hasApplied(held)) ({ held } = await host.throttle.run(pull, mayWait));
  }

  /** Takes one batch. A `refill` also stores entries that the copy's clock covers, which may have been skipped. */
  async #pull(connection: Connection, from: Clock, refill: boolean): Promise<Batch> {
    const { replica, storage, rebuild } = this.parts;
    const { log, name } = replica;
    if (storage.disk.busy) await storage.disk.synced();
    // The peer may not know this copy's latest branches, so it is sent unfolded clocks.
    const batch = await connection.call("pull", {
      copy: name,
      clock: log.unfold(from),
      trimmed: log.unfold(replica.trimmed),
    });
    if (!Object.keys(batch.reached).every((id) => log.has(id) || batch.branches.some(({ uuid }) => uuid === id)))
      throw replica.refusal("behind", "was sent entries without their branch");
    const slices = batch.slices.map(({ branch, entries }) => ({ branch, entries: decodeAll(entries) }));
    const all = slices.flatMap(({ entries }) => entries);
    await this.#fetchBlobs(connection, all);
    const verdict = checkBatchAge(replica.state, batch);
    if (verdict === "rebuild") storage.atomically(rebuild);
    if (verdict !== "apply") throw replica.refusal("behind", "is older than the last trim");
    storage.atomically(() => this.applyBatch(batch, slices, refill));
    this.#applyPushes();
    replica.notify();
    return batch;
  }

  /** Stores a batch from a peer or a backup, or as much of it as one commit takes. Call it within `atomically`. */
  applyBatch(batch: Omit<Batch, "slices" | "held">, slices: Slices, refill = false): void {
    const { replica, onNewEntries } = this.parts;
    for (const branch of batch.branches) replica.addBranch(branch);
    if (batch.branches.length > 0) replica.apply({ kind: "branches" });
    let { reached } = batch;
    for (const { branch, entries } of slices) {
      // A small batch can fill a commit, by replacing large entries. The next pull then goes on from where it stopped.
      const stoppedAt = this.#store(branch, entries, refill ? ZERO : replica.applied, !refill);
      if (stoppedAt === undefined) continue;
      reached = replica.log.upTo(reached, [branch, stoppedAt]);
      break;
    }
    if (!replica.hasApplied(reached)) onNewEntries();
    const { durable, trimmed, droppedAt } = batch;
    replica.apply({ kind: "batch", reached, durable, trimmed, newestPurgedAt: droppedAt });
  }

  /**
   * If the entries that this copy waits for are lost (rule 8), the older ones that its pulls skipped because of them
   * count again. So it scans every peer from the beginning. Otherwise copies that were restored from backups of
   * different moments could differ for good.
   */
  async #writeOffLosses(): Promise<void> {
    const { replica, quorum } = this.parts;
    const expected = replica.log.join(replica.durable, replica.trimmed);
    const found = await survey({ replica, quorum, replicator: this }, "look");
    if (!areEntriesLost(replica, expected, found)) return;
    const { database, range, env } = replica;
    env.log.error({ database: database.name, range }, "durable writes are on no copy: rolling back");
    replica.apply({ kind: "loss", exists: found.exists });
    for (const connection of quorum.connections) {
      for (let from: Clock | undefined = ZERO; from; ) {
        const { reached, held }: Batch = await this.#pull(connection, from, true);
        from = includes(reached, held) ? undefined : reached;
      }
    }
    replica.apply({ kind: "refill", expected });
  }
}
