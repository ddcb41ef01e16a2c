// What a reader asks for, and so which entries it must be given. Channels are worked out here from the bodies,
// independently of the product.
import { rangeOf } from "@shardfeed/core";

/** @import { Leaf } from "@shardfeed/core" */
/** @import { Entry } from "./oracle.js" */
/** @import { Random } from "./random.js" */

/** The channels that documents are put in. Readers also ask for one that stays empty. */
export const CHANNELS = ["a", "b", "c"];

export class Interest {
  /** @type {string[] | undefined} */
  channels;
  activeOnly = false;
  /** @type {number[] | undefined} */
  ranges;
  /** The reader begins at the start of the feed, or at a time. @type {"zero" | number} */
  since = "zero";

  /** @param {Partial<Pick<Interest, "channels" | "activeOnly" | "ranges" | "since">>} options */
  constructor(options = {}) {
    Object.assign(this, options);
  }

  /**
   * @param {Random} random
   * @param {number} q
   * @param {number} date
   */
  static choose(random, q, date) {
    const channels = [["a"], ["b"], ["a", "b"], ["c", "b"], ["quiet"]];
    return new Interest({
      channels: random.chance(0.4) ? random.pick(channels) : undefined,
      activeOnly: random.chance(0.25),
      ranges: q > 1 && random.chance(0.3) ? [random.below(q)] : undefined,
      since: random.chance(0.12) ? Math.floor(date - random.below(1500)) : "zero",
    });
  }

  /** @param {number} range */
  hasRange(range) {
    return this.ranges?.includes(range) ?? true;
  }

  /**
   * @param {string} id
   * @param {number} q
   */
  hasDocument(id, q) {
    return this.hasRange(rangeOf(id, q));
  }

  /**
   * Which of the reader's channels a document with these leaves is in. An unfiltered feed counts as the channel `*`.
   * @param {readonly Leaf[]} leaves
   */
  channelsOf([winner]) {
    if (!winner || winner.deleted) return [];
    // Nothing else in a body is spelt like a channel's name, so there is no need to parse it.
    return this.channels ? this.channels.filter((name) => winner.body.includes(`"${name}"`)) : ["*"];
  }

  /**
   * Whether the entry takes its document out of what the reader asks for.
   * @param {Entry} entry
   */
  isRemoval({ row }) {
    const { channels } = this;
    return channels ? !!row.extras.removed?.some((name) => channels.includes(name)) : row.deleted;
  }

  /** @param {Entry} entry */
  isRecent({ row }) {
    return this.since === "zero" || row.time >= this.since;
  }
}
