/**
 * Rule 3, One scan: feeds and replication read the log in the same way, and every copy reads it in the same order.
 *
 * Branches are sorted by their first seq and then by uuid, which puts each entry after all that it implies. A scan
 * returns, in that order, the entries that a clock does not cover. So a clock is all that a reader or a peer needs to
 * go on from any copy. Replication scans all that is synced, and a feed stops at `horizonOf`.
 */
import { type BranchId, type Clock, type Stretch, ZERO } from "@shardfeed/core";
import type { Copy } from "../copy/copy.js";
import type { Budget, StoredEntry } from "../storage/entry-log.js";
import { type FilterOptions, ScanFilter, type ScanParts } from "./scan-filter.js";

/** The entries found on one branch. */
export interface Slice {
  readonly branch: BranchId;
  /** The clock reached before them. */
  readonly from: Clock;
  readonly entries: StoredEntry[];
}

export interface Scanned {
  readonly slices: Slice[];
  readonly reached: Clock;
  /** A durable clock that covers the replacement of every entry that was skipped. The reader must get that far. */
  readonly snapshotEnd: Clock;
}

/** Where a scan's entries come from: the whole log, or an index into it. It reads in one direction. */
export interface Source {
  /** Whether it is cheap to find that a stretch has no entries, so a scan can go on looking with no budget left. */
  readonly sparse: boolean;
  /** The next entries of a stretch, within the budget, and the seq up to which there are no others. */
  read(stretch: Stretch, budget: Budget): Promise<{ entries: StoredEntry[]; through: number }>;
  /** About how many rows lie between two clocks. */
  count(from: Clock, horizon: Clock): Promise<number>;
}

export interface ScanOptions extends FilterOptions {
  readonly source: Source;
}

/**
 * How far a feed reaches: to what is durable, so that no reader is shown a write that may yet be lost. While only a
 * minority is reachable nothing can become durable, so the feed reaches to what is synced, unless the reader declines
 * that.
 */
export function horizonOf({ replica, quorum }: Pick<Copy, "replica" | "quorum">, durableOnly: boolean): Clock {
  return !durableOnly && quorum.inMinority ? replica.synced : replica.log.meet(replica.durable, replica.synced);
}

export function logSource({ replica, entries }: ScanParts, reverse = false): Source {
  return {
    sparse: false,
    read: (stretch, budget) => entries.read(stretch, budget, reverse),
    count: async (from, horizon) =>
      replica.log
        .stretches(from, horizon)
        .reduce((heads, { branch, first, last }) => heads + entries.heads.count(branch, first, last), 0),
  };
}

/** Reads on from `from` towards `horizon`, which the copy must have synced, until the budget is spent. */
export async function scan(copy: ScanParts, from: Clock, horizon: Clock, options: ScanOptions): Promise<Scanned> {
  const { log } = copy.replica;
  const { source } = options;
  const filter = new ScanFilter(copy, options);
  const slices: Slice[] = [];
  let reached = from;
  for (const stretch of log.stretches(from, horizon)) {
    const { branch, last } = stretch;
    const slice: Slice = { branch, from: reached, entries: [] };
    for (let { first } = stretch; first <= last && (source.sparse || !filter.full); ) {
      const { entries, through } = await source.read({ branch, first, last }, filter.budget);
      // A full batch still passes empty stretches, so the page with a channel's last row can say that nothing is
      // pending.
      if (filter.full && entries.length > 0) break;
      const seq = filter.select(branch, entries, slice.entries) ?? through;
      reached = log.join(reached, { [branch]: seq });
      first = seq + 1;
    }
    if (slice.entries.length > 0) slices.push(slice);
    if (!log.covers(reached, branch, last)) break;
  }
  return { slices, reached, snapshotEnd: filter.snapshotEnd };
}

/** Reads backwards from the end of `rest`. In the result, `reached` is the part of `rest` that remains to be read. */
export async function scanBackwards(copy: ScanParts, rest: Clock, options: ScanOptions): Promise<Scanned> {
  const { log } = copy.replica;
  const filter = new ScanFilter(copy, options);
  const stretch = log.stretches(ZERO, rest).at(-1);
  if (!stretch || filter.full) return { slices: [], reached: rest, snapshotEnd: ZERO };
  const { branch } = stretch;
  const slice: Slice = { branch, from: rest, entries: [] };
  const { entries, through } = await options.source.read(stretch, filter.budget);
  const reached = log.before(rest, [branch, filter.select(branch, entries, slice.entries) ?? through]);
  return { slices: slice.entries.length > 0 ? [slice] : [], reached, snapshotEnd: ZERO };
}
