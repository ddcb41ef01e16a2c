/**
 * The layout of the keys in a node's store. docs/internals/formats.md describes their values.
 *
 * The keys of the node as a whole begin with `!` or `~`. Each copy of a range has a slot, a short name that is never
 * used again, and keeps its data under `<slot>.<letter><rest>`. So deleting a copy is one small write, and its keys are
 * cleared later. Numbers have a fixed width, so a branch's entries lie in order and a scan is one sequential read.
 *
 *   d  a document's record             m  present while a document awaits a merge
 *   e  an entry                        t  the tree and bodies of an entry too large to be stored with its row
 *   h  a bitmap of heads               i  a bitmap of the heads that have a twin
 *   k  a channel's clocks              n  a block of a channel's postings
 *   b  a blob's record                 c  a chunk of a blob
 *   s  a task for the sweeper          r  a replaced revision or unused blob, by the minute in which it was retired
 *
 * Slots sort between `!` and `~`, oldest first. The node's keys that change use `~`, to be next to the newest slot,
 * because a LevelDB table spans all the keys of its commits and compacting it rewrites whatever lies between them.
 */
import type { BranchId } from "@shardfeed/core";
import { type KeyRange, withPrefix } from "./store.js";

export const STORAGE_VERSION = 2;
/** The same format in a cluster that has a protocol floor. Release 0.1.0 would ignore the floor, but refuses this. */
export const STORAGE_VERSION_WITH_FLOOR = 3;

/** The records that a node loads when it starts. Those that end in a dot are prefixes. */
export const NODE_KEYS = {
  identity: "!identity",
  cluster: "~cluster",
  slots: "~slots",
  database: "~database.",
  dropped: "~dropped.",
  copy: "~copy.",
  branch: "~branch.",
  garbage: "~garbage.",
} as const;

/** The name begins with its length, so that slots sort in the order in which they were allocated. */
export function slotName(number: number): string {
  const digits = number.toString(36);
  return `${digits.length}${digits}`;
}

/** Whether a key contains a document's id, a channel's name or an attachment's hash. */
export function holdsUserData(key: string): boolean {
  return /^[0-9a-z]+\.[bcdkmnr]/.test(key);
}

const DIGIT_PAIRS = Array.from({ length: 32 ** 2 }, (_, pair) => pair.toString(32).padStart(2, "0"));

/** Eight digits in base 32. Every entry needs this for its keys, so the usual small numbers are looked up. */
function sortable(value: number): string {
  if ((value & 0xfffff) !== value) return value.toString(32).padStart(8, "0");
  return `0000${DIGIT_PAIRS[value >>> 10]}${DIGIT_PAIRS[value & 1023]}`;
}

/** Takes apart a key, or the end of one, that ends in a branch and a number. */
export function splitNumbered(key: string): { prefix: string; branch: BranchId; number: number } {
  return { prefix: key.slice(0, -24), branch: key.slice(-24, -8), number: Number.parseInt(key.slice(-8), 32) };
}

export class CopyKeys {
  /** Every write makes these two kinds of key, so their beginnings are put together once. */
  readonly #entries: string;
  readonly #postings: string;

  constructor(readonly slot: string) {
    this.#entries = `${slot}.e`;
    this.#postings = `${slot}.n`;
  }

  get all(): KeyRange {
    return withPrefix(`${this.slot}.`);
  }

  /**
   * Sorts before all the copy's other keys, and is written with each of its commits. LevelDB notes the first key of
   * each table in its manifest, where a document's id or a channel's name would outlast being erased.
   */
  get first(): string {
    return `${this.slot}.a`;
  }

  branch(uuid: BranchId): string {
    return `${NODE_KEYS.branch}${this.slot}.${uuid}`;
  }

  document(id: string): string {
    return `${this.slot}.d${id}`;
  }

  entry(branch: BranchId, seq: number): string {
    return this.#entries + branch + sortable(seq);
  }

  entryRest(branch: BranchId, seq: number): string {
    return `${this.slot}.t${branch}${sortable(seq)}`;
  }

  headBlock(branch: BranchId, block: number): string {
    return `${this.slot}.h${branch}${sortable(block)}`;
  }

  twinBlock(branch: BranchId, block: number): string {
    return `${this.slot}.i${branch}${sortable(block)}`;
  }

  needsMerge(id: string): string {
    return `${this.slot}.m${id}`;
  }

  channel(name: string): string {
    return `${this.slot}.k${name}`;
  }

  channelBlock(name: string, branch: BranchId, block: number): string {
    return this.#postings + name + branch + sortable(block);
  }

  channelBlocks(name: string): KeyRange {
    return withPrefix(this.#postings + name);
  }

  blob(sha256: string): string {
    return `${this.slot}.b${sha256}`;
  }

  blobChunk(sha256: string, index: number): string {
    return `${this.slot}.c${sha256}${sortable(index)}`;
  }

  sweepTask(index: number): string {
    return `${this.slot}.s${sortable(index)}`;
  }

  oldRevision(minute: number, what: string): string {
    return `${this.slot}.r${sortable(minute)}${what}`;
  }
}
