import type { BranchId, Clock } from "@shardfeed/core";

/** A channel of one copy, as its writer changes it. */
export interface Channel {
  /** Its name in keys. */
  readonly key: string;
  /** Raised in place, since a new object for each write would outlive the young generation. */
  clock: Record<BranchId, number>;
  trimmed: Clock;
}

const CHANNELS_MAX = 10_000;
const NAME_LENGTH_MAX = 100;

/** The channels that a node's copies wrote to lately, which spares most writes a look-up. */
export class WrittenChannels {
  /** The channels of the wide edits that the node has taken for its next commit. */
  widePostings = 0;
  readonly #bySlot = new Map<string, Map<string, Channel>>();
  #size = 0;

  get(slot: string, name: string): Channel | undefined {
    return this.#bySlot.get(slot)?.get(name);
  }

  /** For a channel that is not here. */
  add(slot: string, name: string, channel: Channel): void {
    if (name.length > NAME_LENGTH_MAX) return;
    // Starting afresh costs one look-up a channel, and less than keeping an order on every write.
    if (this.#size++ === CHANNELS_MAX) {
      this.#bySlot.clear();
      this.#size = 1;
    }
    this.#bySlot.set(slot, (this.#bySlot.get(slot) ?? new Map<string, Channel>()).set(name, channel));
  }

  forget(slot: string): void {
    // The copy is closing, so it will not reset the count when that commit begins.
    this.widePostings = 0;
    this.#size -= this.#bySlot.get(slot)?.size ?? 0;
    this.#bySlot.delete(slot);
  }
}
