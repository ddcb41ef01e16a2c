/** A node's cache of the channels that its copies have written to lately, which saves most writes a look-up. */
import type { BranchId, Clock } from "@shardfeed/core";

/** The state of one channel in one copy. */
export interface Channel {
  /** The channel's name as it appears in keys. */
  readonly key: string;
  /** Updated in place, because a new object for each write would survive into V8's old generation. */
  clock: Record<BranchId, number>;
  trimmed: Clock;
}

const CHANNELS_MAX = 10_000;
const NAME_LENGTH_MAX = 100;

export class WrittenChannels {
  /** How many postings the next commit has from edits with very many channels. Writers use it to limit such edits. */
  widePostings = 0;
  readonly #bySlot = new Map<string, Map<string, Channel>>();
  #size = 0;
  /** For each slot, how much of its index is only in memory, counted in channels. */
  readonly #deferred = new Map<string, number>();

  get(slot: string, name: string): Channel | undefined {
    return this.#bySlot.get(slot)?.get(name);
  }

  /** The channel must not be in the cache yet. */
  add(slot: string, name: string, channel: Channel): void {
    if (name.length > NAME_LENGTH_MAX) return;
    // Emptying a full cache costs one look-up for each channel, which is less than tracking recency on every write.
    if (this.#size++ === CHANNELS_MAX) {
      this.#bySlot.clear();
      this.#size = 1;
    }
    this.#bySlot.set(slot, (this.#bySlot.get(slot) ?? new Map<string, Channel>()).set(name, channel));
  }

  /** Notes how much of its index a copy leaves unwritten. Returns false if the node as a whole has too much. */
  defer(slot: string, channels: number): boolean {
    this.#deferred.set(slot, channels);
    return [...this.#deferred.values()].reduce((sum, count) => sum + count) <= CHANNELS_MAX;
  }

  /** The copy has written all its channels' clocks. */
  onFlushed(slot: string): void {
    this.#deferred.delete(slot);
    this.widePostings = 0;
  }

  forget(slot: string): void {
    this.#deferred.delete(slot);
    // A copy resets this count when its commit begins, but one that is closing may never get there.
    this.widePostings = 0;
    this.#size -= this.#bySlot.get(slot)?.size ?? 0;
    this.#bySlot.delete(slot);
  }
}
