/** Rule 3: the one scan, which serves feeds and replication. */
import { type BranchId, type Clock, type Stretch, ZERO } from "@shardfeed/core";
import type { Copy } from "../copy/copy.js";
import type { Budget, Stored } from "../storage/entry-log.js";
import { ScanFilter, type SieveOptions } from "./scan-filter.js";

/** The entries found on one branch. */
export interface Slice {
  readonly branch: BranchId;
  /** The clock reached before them. */
  readonly from: Clock;
  readonly entries: Stored[];
}

export interface Scanned {
  readonly slices: Slice[];
  readonly reached: Clock;
  /** A durable clock that covers every entry for whose sake another was passed over. */
  readonly owed: Clock;
}

/** Where a scan's entries come from: the whole log, or an index into it. It reads in one direction. */
export interface Source {
  /** Whether a scan can afford to look, with no budget left, for stretches that hold nothing. */
  readonly sparse: boolean;
  /** The next entries of a stretch, within the budget, and the seq up to which there are no others. */
  read(stretch: Stretch, budget: Budget): Promise<{ entries: Stored[]; through: number }>;
  /** About how many rows lie between two clocks. */
  count(from: Clock, horizon: Clock): Promise<number>;
}

export interface ScanOptions extends SieveOptions {
  readonly source: Source;
}

export function logSource(copy: Copy, reverse = false): Source {
  const { entries } = copy;
  return {
    sparse: false,
    read: (stretch, budget) => entries.read(stretch, budget, reverse),
    count: async (from, horizon) =>
      copy.log
        .stretches(from, horizon)
        .reduce((heads, { branch, first, last }) => heads + entries.heads.count(branch, first, last), 0),
  };
}

/** Reads on from `from` towards `horizon`, which the copy must have synced, until the budget is spent. */
export async function scan(copy: Copy, from: Clock, horizon: Clock, options: ScanOptions): Promise<Scanned> {
  const { source } = options;
  const sieve = new ScanFilter(copy, options);
  const slices: Slice[] = [];
  let reached = from;
  for (const stretch of copy.log.stretches(from, horizon)) {
    const { branch, last } = stretch;
    const slice: Slice = { branch, from: reached, entries: [] };
    for (let { first } = stretch; first <= last && (source.sparse || !sieve.full); ) {
      const { entries, through } = await source.read({ branch, first, last }, sieve.budget);
      // So that the page with a channel's last row also says that nothing is pending.
      if (sieve.full && entries.length > 0) break;
      const seq = sieve.sift(branch, entries, slice.entries) ?? through;
      reached = copy.log.join(reached, { [branch]: seq });
      first = seq + 1;
    }
    if (slice.entries.length > 0) slices.push(slice);
    if (!copy.log.covers(reached, branch, last)) break;
  }
  return { slices, reached, owed: copy.log.join(sieve.owed, copy.sweeper.sweptFor) };
}

/** Reads backwards from the end of `rest`. What it has reached is the part of `rest` that remains. */
export async function scanBackwards(copy: Copy, rest: Clock, options: ScanOptions): Promise<Scanned> {
  const sieve = new ScanFilter(copy, options);
  const stretch = copy.log.stretches(ZERO, rest).at(-1);
  if (!stretch || sieve.full) return { slices: [], reached: rest, owed: sieve.owed };
  const { branch } = stretch;
  const slice: Slice = { branch, from: rest, entries: [] };
  const { entries, through } = await options.source.read(stretch, sieve.budget);
  const seq = sieve.sift(branch, entries, slice.entries) ?? through;
  const reached = copy.log.before(rest, [branch, seq]);
  return { slices: slice.entries.length > 0 ? [slice] : [], reached, owed: sieve.owed };
}
