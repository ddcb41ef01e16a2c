/** How the rows of a response are shared among a database's ranges. */
import { rangeOf } from "@shardfeed/core";

/** A page takes its rows from this many ranges at least, if they have any. */
const RANGES_MIN = 4;
const RUN_ROWS = 25;
const SYNC_IN_ORDER_RANGES_MIN = 16;

/**
 * The fewest rows that a page takes from a range, if that has them. Moving a range's place costs as much as many rows,
 * so a page of a database with many ranges passes most of them by, and the next page begins with others.
 */
export function runMin(limit: number, ranges: number): number {
  const run = Math.min(RUN_ROWS, Math.floor(limit / RANGES_MIN));
  return run > limit / ranges ? run : 1;
}

/** Whether a page takes its rows from only some of the ranges. */
export function skipsRanges(limit: number, ranges: number): boolean {
  return runMin(limit, ranges) > 1;
}

/** How many rows a page expects from a range that it takes any from. */
export function rowsPerRange(limit: number, ranges: number): number {
  return Math.min(limit, Math.max(runMin(limit, ranges), Math.ceil(limit / ranges)));
}

/**
 * The range with which a page begins, from the N of its token. Successive pages begin with different ones, so that even
 * `limit=1` starves none. With runs, N could rise by the same multiple of `ranges` on every page, so it is hashed.
 */
export function firstRange(passed: number, limit: number, ranges: number): number {
  return skipsRanges(limit, ranges) ? rangeOf(String(passed), ranges) : passed % ranges;
}

/**
 * Whether a first sync takes the ranges in their order, a few at a time. A range adds 28 characters to each row's token
 * while it is being read, but 20 once it is finished and only 4 until it is begun. Without a limit, the first batches
 * of the later ranges wait for most of the sync, and documents that old may have lost their attachments or been erased.
 */
export function syncsInOrder(limit: number, ranges: number, includeDocs: boolean): boolean {
  if (ranges < SYNC_IN_ORDER_RANGES_MIN) return false;
  return Number.isFinite(limit) ? skipsRanges(limit, ranges) : !includeDocs;
}
