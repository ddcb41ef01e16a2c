import {
  addDrop,
  assert,
  type BranchId,
  type Clock,
  idOf,
  type Position,
  postingCount,
  type Removal,
  ZERO,
} from "@shardfeed/core";
import type { Copy } from "../copy/copy.js";
import type { Stored } from "../storage/entry-log.js";

/** A replaced entry, or with a channel, a removal from it that a later entry has made needless. */
type Needless = readonly [branch: BranchId, seq: number, channel?: string];

/** What one commit made needless, which may go once `clock`, a frontier, is durable. */
interface SweepOrder {
  readonly clock: Clock;
  readonly needless: readonly Needless[];
}

const DELETIONS_MAX = 1000;
const PURGE_BUDGET = { entries: 2000, bytes: 1024 * 1024 };

/** An entry is swept once for all its channels, since each time costs as much as it has removals. */
function byEntry(needless: readonly Needless[]): Iterable<{ position: Position; channels: Set<string> }> {
  const entries = new Map<string, { position: Position; channels: Set<string> }>();
  for (const [branch, seq, channel] of needless) {
    const entry = entries.get(branch + seq) ?? { position: [branch, seq], channels: new Set() };
    entries.set(branch + seq, entry);
    if (channel !== undefined) entry.channels.add(channel);
  }
  return entries.values();
}

/** Deletes what no scan shows any more: entries replaced by durable ones (rule 4), and what was trimmed (rule 9). */
export class Sweeper {
  /** Covers every entry for whose sake another has been deleted since the copy was opened. */
  sweptFor: Clock = ZERO;
  readonly #copy: Copy;
  #needless: Needless[] = [];

  constructor(copy: Copy) {
    this.#copy = copy;
  }

  get hasWork(): boolean {
    const { state, clock, trimmed } = this.#copy;
    return (
      state.sweepFirst < state.sweepNext ||
      (!this.#copy.log.includes(state.purged, trimmed) && this.#copy.log.includes(clock, trimmed))
    );
  }

  order(needless: Position | Removal): void {
    this.#needless.push(needless.slice(0, 3) as unknown as Needless);
  }

  flush(): void {
    if (this.#needless.length === 0) return;
    const { disk, keys, state } = this.#copy;
    const order: SweepOrder = { clock: state.applied, needless: this.#needless };
    disk.put(keys.sweep(state.sweepNext++), JSON.stringify(order));
    this.#needless = [];
  }

  /** Does a bounded amount of work, and tells whether it found any. */
  async step(): Promise<boolean> {
    this.#copy.checkOpen();
    const swept = this.#copy.disk.atomically(() => this.#sweep());
    return (await this.#purge()) || swept;
  }

  #sweep(): boolean {
    const copy = this.#copy;
    const { disk, keys, state } = copy;
    let deletions = 0;
    while (state.sweepFirst < state.sweepNext && deletions < DELETIONS_MAX) {
      const key = keys.sweep(state.sweepFirst);
      const text = disk.get(key);
      assert(text !== undefined, "every sweep that is still to be done has its key");
      const { clock, needless } = JSON.parse(text) as SweepOrder;
      if (!this.#copy.log.includes(copy.durable, clock)) break;
      for (const { position, channels } of byEntry(needless)) deletions += this.#sweepEntry(position, channels);
      this.sweptFor = this.#copy.log.join(this.sweptFor, clock);
      disk.delete(key);
      state.sweepFirst++;
      copy.touch();
    }
    return deletions > 0;
  }

  /** Returns about how many keys that took. */
  #sweepEntry(position: Position, needless: ReadonlySet<string>): number {
    const { entries, channels } = this.#copy;
    const entry = entries.get(position);
    // Some of its removals may have been swept or trimmed while it was a head.
    const isLeft = (channel: string): boolean => !needless.has(channel) && channels.has(channel, position, true);
    // A copy that is catching up may get a document's later removals before the entry that replaces its head.
    if (entry && !entries.heads.has(...position))
      entries.reduce(position[0], entry, entry.row.extras.removed?.filter(isLeft) ?? []);
    else for (const channel of needless) channels.delete(channel, position, true);
    return Math.max(1, entry ? postingCount(entry.row) : needless.size);
  }

  async #purge(): Promise<boolean> {
    const copy = this.#copy;
    const { state, entries } = copy;
    const [stretch] = this.#copy.log.includes(copy.clock, copy.trimmed)
      ? this.#copy.log.stretches(state.purged, copy.trimmed)
      : [];
    if (!stretch) return false;
    const { branch } = stretch;
    const found = await entries.read(stretch, PURGE_BUDGET);
    copy.checkOpen();
    copy.disk.atomically(() => {
      let { through } = found;
      let marks = 0;
      for (const { row } of found.entries) {
        const isPlainHead = entries.heads.has(branch, row.seq) && !row.deleted && !row.extras.removed;
        const entry = isPlainHead ? undefined : entries.get([branch, row.seq]);
        if (!entry) continue;
        this.#trim(branch, entry);
        marks += postingCount(row);
        if (marks < DELETIONS_MAX) continue;
        through = row.seq;
        break;
      }
      this.sweptFor = this.#copy.log.join(this.sweptFor, copy.trimmed);
      state.purged = this.#copy.log.join(state.purged, { [branch]: through });
      copy.touch();
    });
    return true;
  }

  #trim(branch: BranchId, entry: Stored): void {
    const { state, entries, documents, channels } = this.#copy;
    const { seq, time, born, deleted, extras } = entry.row;
    const position: Position = [branch, seq];
    const id = idOf(entry.row);
    const record = documents.record(id);
    const isHead = entries.heads.has(branch, seq);
    // Its sweep may be yet to come, and it must not outlive a tombstone that hides it.
    const isReplaced = !isHead && (!record || extras.stub || !!documents.replacementOf(position, record));
    if ((deleted && !isReplaced) || extras.removed) {
      state.drops = addDrop(state.drops, position, born);
      state.droppedAt = Math.max(state.droppedAt, Math.min(time, this.#copy.env.date()));
    }
    for (const channel of extras.removed ?? []) channels.trim(channel, position);
    if (isReplaced || (isHead && deleted)) entries.reduce(branch, entry, []);
    if (isHead && deleted) state.garbageBytes += entry.text.length;
    if (record) documents.forget(id, record, position, isHead && deleted);
  }
}
