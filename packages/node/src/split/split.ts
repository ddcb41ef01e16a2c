/**
 * Fills the children of a range from this node's own copy of it, by the scan that answers a pull (rule 3). Each child
 * stores the entries of its documents at their positions, and its siblings' entries are holes.
 *
 * Before the flip the parent is in use, and the children follow it closely. At the flip it is *sealed*, which ends its
 * work, and the children take the rest. They are *dormant* until then: they neither serve nor replicate.
 */
import { type Clock, checkBatchAge, DISK_RESERVE_BYTES, idOf, isPurged, rangeOf, sleep } from "@shardfeed/core";
import type { Result } from "@shardfeed/wire";
import { BackgroundTask } from "../copy/background-task.js";
import type { Copy } from "../copy/copy.js";
import { type PulledBatch, readForPull } from "../replication/serve-pull.js";
import { blobsOf, type StoredEntry } from "../storage/entry-log.js";
import { copyBlobs, copyOldRevisions, copyTrimNotes, lacksTrimNotes } from "./inheritance.js";

export interface SplitEvents {
  /** The sealed parent has nothing that the children lack. */
  onDone(): void;
  /** The children can no longer be made equal to the parent, and must begin again from nothing. */
  onDiverged(): void;
}

/** Children that have caught up wait this long for more, so that they share few commits with the parent's writes. */
const FOLLOW_MS = 25;
/** Children are prepared if they lack only what was written within this time. It bounds the pause at the flip. */
const LAG_MS_MAX = 250;
/** A batch is this many times smaller than a pull, so that it is stored before it can reach V8's old generation. */
const BATCHES_PER_PULL = 2;
const IDLE_MS = 1000;
/** After this long, a range that is still being filled lets the node's other splits have a turn. */
const TURN_MS = 10_000;

export class Split {
  isShortOfDisk = false;
  readonly #task: BackgroundTask;
  readonly #byRange: ReadonlyMap<number, Copy>;
  /** The children have all that the parent had synced at this time. */
  #caughtUpAt = Number.NEGATIVE_INFINITY;
  /** Whether the children have caught up once. They then wait for no turn, because the flip needs them close behind. */
  #isFilled = false;
  #hasOldRevisions = false;
  #closed = false;
  /** Set while the split waits for its turn, which a sealed one must not do. */
  #stopWaiting: (() => void) | undefined;

  constructor(
    readonly parent: Copy,
    readonly children: readonly Copy[],
    private readonly events: SplitEvents,
  ) {
    this.#byRange = new Map(children.map((child) => [child.replica.range, child]));
    this.#task = new BackgroundTask(parent.replica, () => this.#run());
    this.#task.schedule(0);
  }

  get isSealed(): boolean {
    return this.parent.storage.status === "sealed";
  }

  /** Whether the children could take over with little delay, and would then answer as the parent does. */
  get isPrepared(): boolean {
    const { replica, storage } = this.parent;
    if (this.isSealed || replica.state.rebuilding || storage.disk.stalled || !this.#hasOldRevisions) return false;
    if (this.#isBehind() && replica.env.now() - this.#caughtUpAt > LAG_MS_MAX) return false;
    return this.children.every((child) => isPurged(child.replica.state) && !lacksTrimNotes(this.parent, child));
  }

  /** All that every child has. */
  get reached(): Clock {
    const { log, applied } = this.parent.replica;
    return this.children.reduce((clock, { replica }) => log.meet(clock, replica.applied), applied);
  }

  seal(): void {
    this.parent.close("sealed");
    this.#stopWaiting?.();
    this.#task.schedule(0);
  }

  /**
   * Answers for a dormant child with what it is about to hold. A peer's child that is taking over then waits for those
   * writes, as it would for any copy's, and the sealed parent can add none.
   */
  answerSurvey(): Result<"survey"> {
    const { version } = (this.children[0] as Copy).replica.database;
    const { replica, storage } = this.parent;
    const { stalled } = storage.disk;
    return { clock: replica.log.unfold(stalled ? replica.synced : replica.applied), busy: false, version, stalled };
  }

  close(): void {
    this.#closed = true;
    this.#task.close();
  }

  async #run(): Promise<void> {
    const { parent, children } = this;
    const { replica, storage } = parent;
    while (!this.#closed) {
      if (this.#hasDiverged()) return this.#tell("onDiverged");
      if (this.#isBehind()) {
        const waitsForTurn = !this.#isFilled && !this.isSealed;
        const hasCaughtUp = await (waitsForTurn ? this.#fillInTurn() : this.#takeBatch());
        if (!hasCaughtUp) continue;
      }
      this.#isFilled = true;
      if (isPurged(replica.state) && children.some((child) => lacksTrimNotes(parent, child)))
        await copyTrimNotes(parent, children);
      if (!this.isSealed) await this.#follow();
      else if (!replica.hasSynced(replica.applied)) await storage.disk.synced();
      else if (!this.#isBehind() && !this.#hasDiverged()) return this.#tell("onDone");
    }
  }

  #fillInTurn(): Promise<boolean> {
    return new Promise((resolve, reject) => {
      this.#stopWaiting = () => resolve(false);
      void this.parent.host.fills(async () => {
        this.#stopWaiting = undefined;
        if (!this.isSealed) await this.#fill().then(resolve, reject);
      });
    });
  }

  /** Takes batches for one turn, and tells whether the children have caught up. */
  async #fill(): Promise<boolean> {
    const { replica, host } = this.parent;
    const endsAt = replica.env.now() + TURN_MS;
    const mayGoOn = (): boolean => !this.#closed && !this.isSealed && !this.#hasDiverged();
    for (const child of this.children) child.isBeingFilled = true;
    try {
      while (mayGoOn() && replica.env.now() < endsAt) {
        await host.throttle.untilRoom();
        if (mayGoOn() && (await this.#takeBatch())) return true;
      }
      return false;
    } finally {
      for (const child of this.children) {
        child.isBeingFilled = false;
        if (!child.storage.closed) child.storage.markDirty();
      }
    }
  }

  async #follow(): Promise<void> {
    const { replica } = this.parent;
    if (!this.#hasOldRevisions) await copyOldRevisions(this.parent, (id) => this.#childFor(id));
    this.#hasOldRevisions = true;
    await replica.until(() => this.#closed || this.#isBehind(), IDLE_MS);
    if (!this.isSealed) await sleep(replica.env, FOLLOW_MS);
  }

  #tell(event: keyof SplitEvents): void {
    if (!this.#closed) this.parent.host.disk.atomically(() => this.events[event]());
  }

  #isBehind(): boolean {
    const { log, synced, durable, trimmed } = this.parent.replica;
    return this.children.some(
      ({ replica: child }) =>
        !log.includes(child.applied, synced) ||
        !log.includes(child.durable, durable) ||
        !log.includes(child.trimmed, trimmed),
    );
  }

  /** After a loss (rule 8) the parent fetches entries again at positions that the children have already passed. */
  #hasDiverged(): boolean {
    const { log, applied, durable, trimmed } = this.parent.replica;
    const expected = log.join(applied, log.join(durable, trimmed));
    return this.children.some(({ replica }) => !log.includes(expected, replica.durable));
  }

  /** Tells whether the children then have all that the parent had synced when the scan began. */
  async #takeBatch(): Promise<boolean> {
    const { parent, children } = this;
    const { replica, storage } = parent;
    // Once the parent is sealed, writes are waiting for the children, so these make way for nothing.
    if (this.isSealed ? storage.disk.congested : storage.disk.busy) await storage.disk.synced();
    this.isShortOfDisk = !this.isSealed && (await storage.store.freeBytes()) < DISK_RESERVE_BYTES;
    if (this.isShortOfDisk) throw replica.refusal("absent", "has too little disk");
    const beganAt = replica.env.now();
    const batch = await readForPull(
      parent,
      replica.log.unfold(this.reached),
      Math.ceil(parent.host.tuning.pullEntries / BATCHES_PER_PULL),
    );
    const shares = this.#divide(batch);
    for (const [child, slices] of shares) {
      const blobs = slices.flatMap(({ entries }) => blobsOf(entries));
      if (blobs.length > 0 && !(await copyBlobs(parent, child, blobs)))
        throw replica.refusal("behind", "dropped an attachment while its copy was being split");
      if (checkBatchAge(child.replica.state, batch) !== "apply") this.#tell("onDiverged");
      if (this.#closed) return false;
      child.storage.atomically(() => child.replicator.applyBatch(batch, slices));
    }
    const hasCaughtUp = children.every((child) => child.replica.hasApplied(batch.held));
    if (hasCaughtUp) this.#caughtUpAt = beganAt;
    return hasCaughtUp;
  }

  #divide({ slices }: PulledBatch): Map<Copy, { branch: string; entries: StoredEntry[] }[]> {
    const shares = new Map<Copy, { branch: string; entries: StoredEntry[] }[]>(this.children.map((each) => [each, []]));
    for (const { branch, entries } of slices) {
      for (const entry of entries) {
        const child = this.#childFor(idOf(entry.row));
        const share = child && shares.get(child);
        if (share?.at(-1)?.branch !== branch) share?.push({ branch, entries: [] });
        share?.at(-1)?.entries.push(entry);
      }
    }
    return shares;
  }

  /** There is none if that child has been moved to another node while this one was away. */
  #childFor(id: string): Copy | undefined {
    return this.#byRange.get(rangeOf(id, (this.children[0] as Copy).replica.database.q));
  }
}
