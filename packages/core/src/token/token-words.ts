/**
 * One range of a token, as 24-bit words. A word is four base64 characters, so a feed can patch the one that moves
 * and leave the rest of the text alone. docs/internals/formats.md has the layout.
 */

import { ApiError } from "../errors.js";
import type { BranchId } from "../log/clock.js";
import type { Place } from "./place.js";

/** `<node, range, seq>` without the range, which is its index in the token. */
export interface RangeToken {
  /** The node that served it, as an index into the database's `nodes`. */
  readonly node: number;
  readonly place: Place;
}

export const WORD = 2 ** 24;
export const NODE_INDEX_MAX = 1023;

const CLOCK = 0x80;
const END = 0x40;
const START = 0x20;
const FOLDED = 0x10;
const SAME_BRANCH = 0x08;
const LAST = 0x04;

type Item = [branch: BranchId, seq: number, kinds: number];

export function damagedTokenError(cause: string): ApiError {
  return new ApiError("bad_request", `The sequence token is damaged: ${cause}. Pass it exactly as it was given.`);
}

/** The last word is the low part of the reader's seq on `moving`, if that is given. */
export function toWords({ node, place }: RangeToken, moving?: BranchId): number[] {
  const items = itemsOf(place, moving);
  if (items.length === 0) return [(LAST << 16) | (node << 8)];
  const words: number[] = [];
  items.forEach(([branch, seq, kinds], index) => {
    const tag = kinds | (index === items.length - 1 ? LAST : 0);
    const high = Math.floor(seq / WORD);
    const hex = (from: number, to: number): number => Number.parseInt(branch.slice(from, to), 16);
    if (branch === items[index - 1]?.[0]) words.push(((tag | SAME_BRANCH) << 16) | high);
    else words.push((tag << 16) | (node << 8) | hex(0, 2), hex(2, 8), hex(8, 14), (hex(14, 16) << 16) | high);
    words.push(seq % WORD);
  });
  return words;
}

function itemsOf(place: Place, moving: BranchId | undefined): Item[] {
  const branches = Object.keys({ ...place.end, ...place.start, ...place.clock });
  branches.sort((a, b) => Number(a === moving) - Number(b === moving) || (a < b ? -1 : 1));
  const items: Item[] = [];
  for (const branch of branches) {
    const [end, start, seq] = [place.end[branch], place.start[branch], place.clock[branch]];
    if (end) items.push([branch, end, start === end ? END | START : END]);
    if (start && start !== end) items.push([branch, start, START]);
    if (seq) items.push([branch, seq, place.folded.includes(branch) ? CLOCK | FOLDED : CLOCK]);
  }
  return items;
}

/** Reads one range, taking words from `next`. */
export function fromWords(next: () => number): RangeToken {
  const hex = (value: number, digits: number): string => value.toString(16).padStart(digits, "0");
  const clock: Record<BranchId, number> = {};
  const end: Record<BranchId, number> = {};
  const start: Record<BranchId, number> = {};
  const folded: BranchId[] = [];
  let node = 0;
  let branch: BranchId | undefined;
  for (let tag = 0; !(tag & LAST); ) {
    let word = next();
    tag = word >> 16;
    if (!(tag & SAME_BRANCH)) {
      node = (word >> 8) & NODE_INDEX_MAX;
      if (!(tag & (CLOCK | END | START))) break;
      const head = hex(word & 0xff, 2) + hex(next(), 6) + hex(next(), 6);
      word = next();
      branch = head + hex(word >> 16, 2);
    }
    const seq = (word & 0xffff) * WORD + next();
    if (branch === undefined || seq === 0) throw damagedTokenError("it holds an impossible position");
    if (tag & CLOCK) clock[branch] = seq;
    if (tag & END) end[branch] = seq;
    if (tag & START) start[branch] = seq;
    if (tag & CLOCK && tag & FOLDED) folded.push(branch);
  }
  return { node, place: { clock, folded, end, start } };
}
