// What a reader asks for, and so which entries it must be given. Channels are worked out here from the bodies,
// independently of the product.
import { rangeOf } from "@shardfeed/core";
import { overlaps } from "./lineage.js";

/** @import { Leaf } from "@shardfeed/core" */
/** @import { Slice } from "./lineage.js" */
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
  #q;

  /**
   * @param {Partial<Pick<Interest, "channels" | "activeOnly" | "ranges" | "since">>} options
   * @param {number} q The number of ranges of which `ranges` are some. They stay the same documents after a split.
   */
  constructor(options = {}, q = 1) {
    Object.assign(this, options);
    this.#q = q;
  }

  /**
   * @param {Random} random
   * @param {number} q
   * @param {number} date
   */
  static choose(random, q, date) {
    const channels = [["a"], ["b"], ["a", "b"], ["c", "b"], ["quiet"]];
    const options = {
      channels: random.chance(0.4) ? random.pick(channels) : undefined,
      activeOnly: random.chance(0.25),
      ranges: q > 1 && random.chance(0.3) ? [random.below(q)] : undefined,
      since: random.chance(0.12) ? Math.floor(date - random.below(1500)) : /** @type {const} */ ("zero"),
    };
    return new Interest(options, q);
  }

  /**
   * The options of a feed of a database with `q` ranges. Undefined if it has yet to be split into the reader's ranges.
   * @param {number} q
   */
  optionsFor(q) {
    const { channels, activeOnly, ranges } = this;
    if (ranges && q % this.#q !== 0) return undefined;
    return {
      channels,
      activeOnly,
      ranges: ranges && [...Array(q).keys()].filter((range) => this.hasRange({ range, q })),
    };
  }

  /** @param {Slice} slice */
  hasRange(slice) {
    return this.ranges?.some((range) => overlaps({ range, q: this.#q }, slice)) ?? true;
  }

  /** @param {string} id */
  hasDocument(id) {
    return this.ranges?.includes(rangeOf(id, this.#q)) ?? true;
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
