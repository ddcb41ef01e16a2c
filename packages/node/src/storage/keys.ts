/** Every key of a node's store. docs/internals/formats.md describes the values. */
import type { BranchId } from "@shardfeed/core";
import { type KeyRange, withPrefix } from "./store.js";

export const STORAGE_VERSION = 2;
/** The same format in a cluster that has a protocol floor. Release 0.1.0 knows of no floor, but refuses this version. */
export const STORAGE_VERSION_WITH_FLOOR = 3;

/**
 * What a node loads when it starts. Those that end in a dot are prefixes. Those that change sort after the newest slot:
 * a table spans all the keys of its commits, and compacting it rewrites whatever lies between them.
 */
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

/** Led by its length, so that slots sort in the order in which they were made. */
export function slotName(number: number): string {
  const digits = number.toString(36);
  return `${digits.length}${digits}`;
}

/** Fixed width, so that keys sort as their numbers do. */
function sortable(value: number): string {
  return value.toString(32).padStart(8, "0");
}

/**
 * The keys of one copy. They share a short slot that is never used again, so dropping a copy is one small write,
 * and its keys are cleared at leisure.
 */
export class CopyKeys {
  constructor(readonly slot: string) {}

  get all(): KeyRange {
    return withPrefix(`${this.slot}.`);
  }

  branch(uuid: BranchId): string {
    return `${NODE_KEYS.branch}${this.slot}.${uuid}`;
  }

  document(id: string): string {
    return `${this.slot}.d${id}`;
  }

  entry(branch: BranchId, seq: number): string {
    return `${this.slot}.e${branch}${sortable(seq)}`;
  }

  /** The tree and bodies of an entry too large to keep with its row. */
  beside(branch: BranchId, seq: number): string {
    return `${this.slot}.t${branch}${sortable(seq)}`;
  }

  headBlock(branch: BranchId, block: number): string {
    return `${this.slot}.h${branch}${sortable(block)}`;
  }

  twinBlock(branch: BranchId, block: number): string {
    return `${this.slot}.i${branch}${sortable(block)}`;
  }

  /** Present while the document awaits a merge. */
  split(id: string): string {
    return `${this.slot}.m${id}`;
  }

  channel(name: string): string {
    return `${this.slot}.k${name}`;
  }

  channelBlock(name: string, branch: BranchId, block: number): string {
    return `${this.slot}.n${name}${branch}${sortable(block)}`;
  }

  blob(sha256: string): string {
    return `${this.slot}.b${sha256}`;
  }

  blobChunk(sha256: string, index: number): string {
    return `${this.slot}.c${sha256}${sortable(index)}`;
  }

  sweep(order: number): string {
    return `${this.slot}.s${sortable(order)}`;
  }

  retired(minute: number, what: string): string {
    return `${this.slot}.r${sortable(minute)}${what}`;
  }
}
