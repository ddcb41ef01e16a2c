/**
 * The node's group commit, through which every change reaches the store.
 *
 * `put` and `delete` only add to a map of pending changes, which `get` sees at once. Soon afterwards a commit writes
 * the whole map as one synced, atomic batch. Changes made during that sync gather for the next commit, so all of the
 * node's copies share each sync, and changes made with no `await` between them always share a commit. A caller that
 * needs durability awaits `synced`. Reads of `store` itself see only what is synced.
 *
 * After any failure, memory may differ from the disk, so nothing is committed again and the node stops.
 */
import { ApiError, Condition, type Env, LATE_COMMIT_MS } from "@shardfeed/core";
import { durationHistogram, Refusal } from "@shardfeed/wire";
import type { Store } from "./store.js";
import { watchStore } from "./watched-store.js";

/** The holder of state that is written once per commit, however often it changed. See `GroupCommit.enlist`. */
export interface Participant {
  /** Called as a commit begins, to `put` the state. Returns a function to call once that commit is synced. */
  prepareCommit(): () => void;
}

type ChangeMap = Map<string, string | Uint8Array | undefined>;

const CONGESTED_BYTES = 16 * 1024 * 1024;
const BUSY_BYTES = 256 * 1024;
/** The longest that anything waits for a sync. */
export const SYNC_TIMEOUT_MS = 20_000;

export class GroupCommit {
  /** A failed read of this store stops the node as a failed write does, so that another copy answers. */
  readonly store: Store;
  readonly syncDurations = durationHistogram("sync_duration_seconds", "How long each synced commit took.");
  lastSyncMs = 0;
  /** When the commit in progress began, if there is one. */
  committingSince: number | undefined;
  /** A counter that rises with each change. A caller compares two readings to learn whether it changed anything. */
  changes = 0;
  /** Called as each commit begins. */
  onCommit: (() => void) | undefined;
  readonly #progress: Condition;
  #pending: ChangeMap = new Map();
  #writing: ChangeMap | undefined;
  #participants = new Set<Participant>();
  #pendingBytes = 0;
  #commitsBegun = 0;
  #commitsSynced = 0;
  #scheduled = false;
  #stopped = false;
  #stalled = false;

  constructor(
    store: Store,
    private readonly env: Env,
    private readonly onFailure: (error: unknown) => void,
  ) {
    this.store = watchStore(store, (error) => this.fail(error));
    this.#progress = new Condition(env);
  }

  /** Whether so much is pending that new writes should wait or be refused. */
  get congested(): boolean {
    return this.#pendingBytes > CONGESTED_BYTES;
  }

  /** Whether so much is pending that background work should wait, to keep commits short for clients. */
  get busy(): boolean {
    // On a disk where every sync is slow whatever its size, small commits would only keep a copy from catching up.
    return this.#pendingBytes > (this.lastSyncMs < LATE_COMMIT_MS ? BUSY_BYTES : CONGESTED_BYTES / 2);
  }

  /** Whether the disk has fallen far behind those of the other nodes. `DiskWatchdog` sets this. */
  get stalled(): boolean {
    return this.#stalled;
  }

  set stalled(stalled: boolean) {
    this.#stalled = stalled;
    this.#progress.notify();
  }

  /**
   * Runs a change that spans several keys or clocks. If it throws, the node stops before the half-made change can be
   * committed. The other copies take over, and a restart begins from the last complete commit.
   */
  atomically<T>(change: () => T): T {
    try {
      return change();
    } catch (error) {
      this.fail(error);
      throw error;
    }
  }

  hasUnsyncedOtherThan(key: string): boolean {
    const hasOthers = (changes?: ChangeMap): boolean => !!changes && changes.size > Number(changes.has(key));
    return this.#participants.size > 0 || hasOthers(this.#pending) || hasOthers(this.#writing);
  }

  async getBytes(key: string): Promise<Uint8Array | undefined> {
    const unsynced = this.#pending.has(key) ? this.#pending : this.#writing;
    return unsynced?.has(key) ? (unsynced.get(key) as Uint8Array | undefined) : this.store.getBytes(key);
  }

  get(key: string): string | undefined {
    if (this.#pending.has(key)) return this.#pending.get(key) as string | undefined;
    if (this.#writing?.has(key)) return this.#writing.get(key) as string | undefined;
    return this.store.get(key);
  }

  put(key: string, value: string | Uint8Array): void {
    this.#pending.set(key, value);
    this.#pendingBytes += key.length + value.length;
    this.#schedule();
  }

  delete(key: string): void {
    this.#pending.set(key, undefined);
    this.#pendingBytes += key.length;
    this.#schedule();
  }

  enlist(participant: Participant): void {
    this.#participants.add(participant);
    this.#schedule();
  }

  /** Waits until there is room in the next commit, or the disk is stalled. */
  async untilUncongested(): Promise<void> {
    if (await this.#progress.until(() => !this.congested || this.#stalled, SYNC_TIMEOUT_MS)) return;
    throw new ApiError("service_unavailable", "Writes are arriving faster than the disks take them.");
  }

  /** Resolves once every change made so far is synced. */
  synced(): Promise<void> {
    return this.#untilSynced(() => false);
  }

  /** As `synced`, but also resolves as soon as the disk is stalled. */
  syncedOrStalled(): Promise<void> {
    return this.#untilSynced(() => this.#stalled);
  }

  /** Stops all commits and reports the error. Call it whenever memory can no longer be trusted to match the disk. */
  fail(error: unknown): void {
    if (this.#stopped) return;
    this.#stopped = true;
    this.#progress.notify();
    this.onFailure(error);
  }

  async close(): Promise<void> {
    await this.synced().catch(() => undefined);
    this.#stopped = true;
    await this.store.close();
  }

  async #untilSynced(stopWaiting: () => boolean): Promise<void> {
    const commit = this.#commitsBegun + Number(this.#dirty);
    const isDone = (): boolean => this.#commitsSynced >= commit || stopWaiting();
    await this.#progress.until(() => isDone() || this.#stopped, SYNC_TIMEOUT_MS);
    if (!isDone()) throw new Refusal("absent", "its disk is not taking writes");
  }

  get #dirty(): boolean {
    return this.#pending.size > 0 || this.#participants.size > 0;
  }

  #schedule(): void {
    this.changes++;
    if (this.#scheduled) return;
    this.#scheduled = true;
    this.env.soon(() => void this.#commit().catch((error) => this.fail(error)));
  }

  async #commit(): Promise<void> {
    if (this.#stopped) return;
    const participants = this.#participants;
    this.#participants = new Set();
    const afterSync = [...participants].map((participant) => participant.prepareCommit());
    if (this.#stopped) return;
    this.#writing = this.#pending;
    this.#pending = new Map();
    this.#pendingBytes = 0;
    this.#commitsBegun++;
    this.#progress.notify();
    const began = this.env.now();
    this.committingSince = began;
    this.onCommit?.();
    await this.store.write(this.#writing);
    this.committingSince = undefined;
    this.lastSyncMs = this.env.now() - began;
    this.syncDurations.observe(this.lastSyncMs / 1000);
    this.#writing = undefined;
    if (this.#stopped) return;
    this.#commitsSynced++;
    this.#scheduled = false;
    if (this.#dirty) this.#schedule();
    for (const action of afterSync) action();
    this.#progress.notify();
  }
}
