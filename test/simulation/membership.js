// What a member asks for and which channels it has. Channels are worked out here from the bodies, independently of the
// product.
import { CHANNELS } from "./interest.js";
import { parseBody } from "./oracle.js";

/** @import { DatabaseRecord, Leaf } from "@shardfeed/core" */
/** @import { Filter } from "@shardfeed/wire" */
/** @import { Random } from "./random.js" */

/** The channel of every document, which only a reader that is not restricted can have. */
export const EVERYTHING = "*";
const EVEN_DIGITS = [0, 2, 4, 6, 8, 10, 12, 14];

/** @type {(body: string) => { channels: string[] }} */
const parseChannels = JSON.parse;

/** @param {Pick<Leaf, "deleted" | "body"> | undefined} leaf */
export const channelsIn = (leaf) => (!leaf || leaf.deleted ? [] : parseChannels(leaf.body).channels);

/**
 * @param {Pick<Leaf, "deleted" | "body"> | undefined} leaf
 * @param {readonly string[]} channels
 */
export const isIn = (leaf, channels) =>
  channels.includes(EVERYTHING) ? !!leaf && !leaf.deleted : channelsIn(leaf).some((name) => channels.includes(name));

/** The options that a member keeps until it begins again from nothing. */
export class Membership {
  /** @param {Random} random */
  constructor(random) {
    this.restricted = random.chance(0.75);
    this.revocations = random.chance(0.7);
    this.allLeaves = random.chance(0.5);
    this.activeOnly = random.chance(0.25);
    this.durableOnly = random.chance(0.3);
    /** Two of the filters pass the documents with even ids, and the third the revisions with an even `n`. */
    this.filter = random.chance(0.3) ? random.pick(["ids", "selector of ids", "selector of bodies"]) : undefined;
    // Only a restricted reader can have both channels and a filter.
    if (!this.restricted) this.filter = undefined;
    // A row would otherwise list only the leaves that match, and so might not name the winner.
    if (this.filter === "selector of bodies") this.allLeaves = false;
    /** A restless member changes its channels before nearly every short page, and so piles up layers. */
    this.isRestless = random.chance(0.15);
  }

  /**
   * A member mostly has a channel that stays empty, as a real one has its own.
   * @param {Random} random
   * @param {boolean} isLive An open feed can be given only named channels.
   */
  chooseChannels(random, isLive) {
    if (!this.restricted && !isLive && random.chance(0.12)) return [EVERYTHING];
    const channels = CHANNELS.filter(() => random.chance(0.45));
    return random.chance(0.8) ? ["quiet", ...channels] : channels;
  }

  /**
   * @param {DatabaseRecord} db
   * @returns {Filter | undefined}
   */
  filterFor({ uuid }) {
    if (!this.filter) return undefined;
    const ids = EVEN_DIGITS.map((index) => `${uuid.slice(0, 4)}-${index}`);
    if (this.filter === "ids") return { kind: "ids", ids };
    const selector = this.filter === "selector of ids" ? { _id: { $in: ids } } : { n: { $mod: [2, 0] } };
    return { kind: "selector", selector: JSON.stringify(selector) };
  }

  /**
   * @param {string} id
   * @param {Leaf} winner
   */
  passes(id, winner) {
    if (this.filter === "selector of bodies") return parseBody(winner.body).n % 2 === 0;
    return !this.filter || EVEN_DIGITS.includes(Number(id.split("-")[1]));
  }
}
