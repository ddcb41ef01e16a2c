/**
 * Encodes a reader's place in one range as 24-bit words. A word is four base64 characters, so a feed can replace
 * the one word that changes from row to row. A place is a list of items, each in one of these forms (sizes in bits):
 *
 *     long,  5 words   flags:6  node:10  branch:64  seq:40      a position
 *     short, 2 words   flags:6  zero:2   seq:40                a position on the same branch as the item before it
 *     empty, 1 word    flags:6  node:10  zero:8                the only item of a place that has no position
 */
import { type ApiError, badRequest } from "../errors.js";
import type { BranchId } from "../log/clock.js";
import type { Place } from "./place.js";

/** One range's part of a token. The range's number is not stored, since it is the index in `Token.ranges`. */
export interface RangeToken {
  /** The node that served the range, as an index into the database's `nodes`. */
  readonly node: number;
  readonly place: Place;
}

export const WORD = 2 ** 24;
export const NODE_INDEX_MAX = 1023;

// The flags, as bits of an item's first byte. The first three say which of the place's clocks hold the position.
const CLOCK = 0x80;
const END = 0x40;
const START = 0x20;
const FOLDED = 0x10; // The branch is in `Place.folded`.
const SAME_BRANCH = 0x08; // The item has the short form.
const LAST = 0x04; // The item is the last of its range.

type Item = [branch: BranchId, seq: number, roles: number];

export function damagedTokenError(cause: string): ApiError {
  return badRequest(`The sequence token is damaged: ${cause}. Pass it exactly as it was given.`);
}

/** The `moving` branch is put last, so that the final word is the low 24 bits of the reader's seq on it. */
export function toWords({ node, place }: RangeToken, moving?: BranchId): number[] {
  const items = listItems(place, moving);
  if (items.length === 0) return [(LAST << 16) | (node << 8)];
  const words: number[] = [];
  items.forEach(([branch, seq, roles], index) => {
    const flags = roles | (index === items.length - 1 ? LAST : 0);
    const high = Math.floor(seq / WORD);
    const hex = (from: number, to: number): number => Number.parseInt(branch.slice(from, to), 16);
    if (branch === items[index - 1]?.[0]) words.push(((flags | SAME_BRANCH) << 16) | high);
    else words.push((flags << 16) | (node << 8) | hex(0, 2), hex(2, 8), hex(8, 14), (hex(14, 16) << 16) | high);
    words.push(seq % WORD);
  });
  return words;
}

function listItems(place: Place, moving: BranchId | undefined): Item[] {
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

const HEX_PAIRS = Array.from({ length: 256 }, (_, byte) => byte.toString(16).padStart(2, "0"));
const hexOfByte = (bits: number): string => HEX_PAIRS[bits & 0xff] as string;
const hexOfWord = (word: number): string => hexOfByte(word >> 16) + hexOfByte(word >> 8) + hexOfByte(word);

/** A reader's next token differs in a few ranges, and building a place costs many times as much as finding it here. */
const recentRanges = new Map<number, { readonly words: readonly number[]; readonly token: RangeToken }>();
const RECENT = { rangesMax: 2048, wordsMax: 16 };

/** Reads one range, taking words from `next`. */
export function readRange(next: () => number): RangeToken {
  const words: number[] = [];
  for (let flags = 0; !(flags & LAST); ) {
    const first = next();
    flags = first >> 16;
    words.push(first);
    if (!(flags & (SAME_BRANCH | CLOCK | END | START))) break;
    for (let more = flags & SAME_BRANCH ? 1 : 4; more > 0; more--) words.push(next());
  }
  const key = words.reduce((hash, word) => (Math.imul(hash, 0x01000193) + word) & 0x3fffffff, 0);
  const known = recentRanges.get(key);
  if (known?.words.length === words.length && known.words.every((word, at) => word === words[at])) return known.token;
  const token = fromWords(words);
  if (recentRanges.size >= RECENT.rangesMax) recentRanges.clear();
  if (words.length <= RECENT.wordsMax) recentRanges.set(key, { words, token });
  return token;
}

function fromWords(words: readonly number[]): RangeToken {
  let at = 0;
  const next = (): number => words[at++] as number;
  const clock: Record<BranchId, number> = {};
  const end: Record<BranchId, number> = {};
  const start: Record<BranchId, number> = {};
  const folded: BranchId[] = [];
  let node = 0;
  let branch: BranchId | undefined;
  while (at < words.length) {
    let word = next();
    const flags = word >> 16;
    if (!(flags & SAME_BRANCH)) {
      node = (word >> 8) & NODE_INDEX_MAX;
      if (!(flags & (CLOCK | END | START))) break;
      const head = hexOfByte(word) + hexOfWord(next()) + hexOfWord(next());
      word = next();
      branch = head + hexOfByte(word >> 16);
    }
    const seq = (word & 0xffff) * WORD + next();
    if (branch === undefined || seq === 0) throw damagedTokenError("it holds an impossible position");
    if (flags & CLOCK) clock[branch] = seq;
    if (flags & END) end[branch] = seq;
    if (flags & START) start[branch] = seq;
    if (flags & CLOCK && flags & FOLDED) folded.push(branch);
  }
  return { node, place: { clock, folded, end, start } };
}
