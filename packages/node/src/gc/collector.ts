/** Decides when a copy sweeps, expires old revisions, compacts, and saves its durable clock. */
import { type Clock, isZero } from "@shardfeed/core";
import { BackgroundTask } from "../copy/background-task.js";
import type { CopyStorage } from "../copy/copy-storage.js";
import type { DocumentIndex } from "../copy/documents.js";
import type { Replica } from "../copy/replica.js";
import type { Blobs } from "../storage/blobs.js";
import type { ChannelIndex } from "../storage/channel-index.js";
import type { Compactor } from "./compactor.js";
import type { OldRevisions } from "./old-revisions.js";
import type { Sweeper } from "./sweeper.js";

interface Parts {
  readonly replica: Pick<Replica, "name" | "env" | "durable" | "applied">;
  readonly storage: CopyStorage;
  readonly blobs: Pick<Blobs, "collect">;
  readonly channels: Pick<ChannelIndex, "findEmpty" | "retire">;
  readonly oldRevisions: Pick<OldRevisions, "expire" | "expiresInMs">;
  readonly documents: Pick<DocumentIndex, "counts">;
  readonly sweeper: Sweeper;
  readonly compactor: Pick<Compactor, "compact">;
}

/** Long enough for sweeps to share commits, and short enough that scans seldom meet replaced entries. */
const SWEEP_DELAY_MS = 200;
/** The durable clock grows just after a commit. Under writes the next commit saves it, so one of its own can wait. */
const SAVE_DELAY_MS = 1000;
const GARBAGE_BYTES_MIN = 128 * 1024;
/** Writes make LevelDB compact by itself, so a copy asks for it only once it has replaced nothing for this long. */
const QUIET_MS = 5 * 60_000;

export class Collector {
  readonly #task: BackgroundTask;
  #savedDurable: Clock;

  constructor(private readonly parts: Parts) {
    this.#task = new BackgroundTask(parts.replica, () => this.#run());
    this.#savedDurable = parts.replica.durable;
  }

  review(): void {
    const { replica, sweeper, oldRevisions } = this.parts;
    const saveInMs = replica.durable === this.#savedDurable ? undefined : SAVE_DELAY_MS;
    const idleInMs = oldRevisions.expiresInMs ?? (this.#hasMuchGarbage() ? QUIET_MS : undefined);
    const dueInMs = sweeper.hasWork ? SWEEP_DELAY_MS : (saveInMs ?? idleInMs);
    if (dueInMs !== undefined) this.#task.schedule(dueInMs);
  }

  /** A trim is waiting for this copy's purge. */
  hurry(): void {
    this.#task.schedule(0);
  }

  saveDurable(): void {
    if (this.parts.replica.durable !== this.#savedDurable) this.parts.storage.markDirty();
  }

  onDurableSaved(): void {
    this.#savedDurable = this.parts.replica.durable;
  }

  /**
   * Deletes old revisions without waiting for them to expire, and frees their space. Unless `always`, only if much.
   * With `always` it erases: nothing that has been trimmed stays in the store's tables, however small it is.
   */
  async compact(always: boolean): Promise<void> {
    const { replica, storage, oldRevisions, blobs } = this.parts;
    await this.#sweepAll();
    if (!always && !this.#hasMuchGarbage()) return;
    await oldRevisions.expire(blobs, true);
    if (always) await this.#retireChannels();
    // A count of 0 proves nothing: it leaves out some keys, and is reset before a compaction that may be cut short.
    if (storage.garbageBytes > 0 || !isZero(replica.applied)) await this.#freeSpace();
  }

  close(): void {
    this.#task.close();
  }

  async #run(): Promise<void> {
    const { replica, sweeper, oldRevisions, blobs } = this.parts;
    this.saveDurable();
    await this.#sweepAll();
    await oldRevisions.expire(blobs, false);
    const { expiresInMs } = oldRevisions;
    if (expiresInMs !== undefined) this.#task.schedule(expiresInMs);
    if (expiresInMs !== undefined || !this.#hasMuchGarbage()) return;
    // A new conflict or a `_local` document replaces an entry and leaves no old revision to wait for.
    const quietInMs = sweeper.sweptAt + QUIET_MS - replica.env.now();
    if (quietInMs > 0) this.#task.schedule(quietInMs);
    else void this.#freeSpace();
  }

  #hasMuchGarbage(): boolean {
    const { storage, documents } = this.parts;
    return storage.garbageBytes > Math.max(GARBAGE_BYTES_MIN, documents.counts.bodyBytes / 4);
  }

  async #sweepAll(): Promise<void> {
    while (await this.parts.sweeper.step()) await this.parts.storage.disk.synced();
  }

  #retireChannels(): Promise<void> {
    const { storage, channels } = this.parts;
    const retire = (name: string): void => {
      channels.retire(name);
      storage.markDirty();
    };
    return channels.findEmpty(
      () => storage.disk.synced(),
      (name) => storage.atomically(() => retire(name)),
    );
  }

  #freeSpace(): Promise<void> {
    const { storage, compactor } = this.parts;
    storage.garbageBytes = 0;
    storage.markDirty();
    return compactor.compact(storage.keys.slot);
  }
}
