import { type Clock, type Row, type Stretch, ZERO } from "@shardfeed/core";
import type { Copy } from "./copy.js";

const ONE_ENTRY = { entries: 1, bytes: 1 };

/**
 * The furthest clock within `horizon` that covers no entry written at `time` or later. An entry stamped after `future`
 * was written under a wrong clock, and is known only to be older than the entries that imply it.
 */
export async function clockBefore(
  copy: Copy,
  horizon: Clock,
  time: number,
  future = Number.POSITIVE_INFINITY,
): Promise<Clock> {
  let clock = ZERO;
  /** What is old enough, or has no believable time. */
  let passable = ZERO;
  for (const stretch of copy.log.stretches(ZERO, horizon)) {
    const { branch, first, last } = stretch;
    // Nodes' clocks differ, so a branch may seem older than its base. A position would still imply the base.
    if (!copy.log.includes(passable, copy.log.branch(branch).base)) continue;
    const next = await firstEntryFrom(copy, stretch, time);
    const seq = (next?.seq ?? last + 1) - 1;
    if (seq >= first) clock = copy.log.join(clock, { [branch]: seq });
    passable = copy.log.join(passable, next && next.time > future ? { [branch]: last } : clock);
  }
  return clock;
}

/** A binary search: times never fall along a branch. Gives nothing if all the entries of the stretch are older. */
async function firstEntryFrom(copy: Copy, { branch, first, last }: Stretch, time: number): Promise<Row | undefined> {
  let found: Row | undefined;
  for (let [low, high] = [first, last]; low <= high; ) {
    const middle = Math.floor((low + high) / 2);
    const [entry] = (await copy.entries.read({ branch, first: middle, last: high }, ONE_ENTRY)).entries;
    copy.checkOpen();
    if (entry && entry.row.time < time) low = entry.row.seq + 1;
    else [found, high] = [entry?.row ?? found, middle - 1];
  }
  return found;
}
