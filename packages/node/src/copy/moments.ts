import { type Clock, includes, ZERO } from "@shardfeed/core";
import type { Stretch } from "../storage/entry-log.js";
import type { Copy } from "./copy.js";
import { stretches } from "./scan.js";

const ONE_ENTRY = { entries: 1, bytes: 1 };

/** The furthest clock within `horizon` that covers no entry written at `time` or later. */
export async function clockBefore(copy: Copy, horizon: Clock, time: number): Promise<Clock> {
  let clock = ZERO;
  for (const stretch of stretches(copy, ZERO, horizon)) {
    // Nodes' clocks differ, so a branch may seem older than its base. A position would still imply the base.
    if (!includes(clock, copy.log.branch(stretch.branch).base)) continue;
    const seq = (await firstSeqFrom(copy, stretch, time)) - 1;
    if (seq >= stretch.first) clock = { ...clock, [stretch.branch]: seq };
  }
  return clock;
}

/** A binary search: times never fall along a branch. Gives the seq after the stretch if all its entries are older. */
async function firstSeqFrom(copy: Copy, { branch, first, last }: Stretch, time: number): Promise<number> {
  let found = last + 1;
  for (let [low, high] = [first, last]; low <= high; ) {
    const middle = Math.floor((low + high) / 2);
    const [entry] = (await copy.entries.read({ branch, first: middle, last: high }, ONE_ENTRY)).entries;
    copy.checkOpen();
    if (entry && entry.row.time < time) low = entry.row.seq + 1;
    else [found, high] = [entry?.row.seq ?? found, middle - 1];
  }
  return found;
}
