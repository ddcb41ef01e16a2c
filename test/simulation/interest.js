import { rangeOf } from "@shardfeed/core";

/** The channels that documents are put in. Readers also ask for one that stays empty. */
export const CHANNELS = ["a", "b", "c"];

/** What a reader asks for, and so which entries it must be given. The channels are worked out here from the bodies. */
export class Interest {
  channels;
  activeOnly = false;
  ranges;
  /** Where it begins: "zero", or a time. */
  since = "zero";

  constructor(options = {}) {
    Object.assign(this, options);
  }

  static chosenBy(random, q, date) {
    const channels = [["a"], ["b"], ["a", "b"], ["c", "b"], ["quiet"]];
    return new Interest({
      channels: random.chance(0.4) ? random.pick(channels) : undefined,
      activeOnly: random.chance(0.25),
      ranges: q > 1 && random.chance(0.3) ? [random.below(q)] : undefined,
      since: random.chance(0.12) ? Math.floor(date - random.below(1500)) : "zero",
    });
  }

  hasRange(range) {
    return this.ranges?.includes(range) ?? true;
  }

  hasDocument(id, q) {
    return this.hasRange(rangeOf(id, q));
  }

  /** The reader's channels that a document with these leaves is in. The whole feed is the one channel `*`. */
  channelsOf([winner]) {
    if (!winner || winner.deleted) return [];
    // Nothing else in a body is spelt like a channel's name.
    return this.channels ? this.channels.filter((name) => winner.body.includes(`"${name}"`)) : ["*"];
  }

  isRemoval({ row }) {
    return this.channels ? !!row.extras.removed?.some((name) => this.channels.includes(name)) : row.deleted;
  }

  isRecent({ row }) {
    return this.since === "zero" || row.time >= this.since;
  }
}
