/** Turns a time into a clock, for feeds that begin at a time and for trims that end at one. */
import { type Clock, type Row, SKEW_MS_MAX, type Stretch, ZERO } from "@shardfeed/core";
import type { Copy } from "../copy/copy.js";

type Parts = Pick<Copy, "replica" | "entries">;

const ONE_ENTRY = { entries: 1, bytes: 1 };

/** The furthest clock within `horizon` that covers no stored entry written at `time` or later. */
export async function clockBefore(copy: Parts, horizon: Clock, time: number): Promise<Clock> {
  const { log } = copy.replica;
  let clock = ZERO;
  for (const stretch of log.stretches(ZERO, horizon)) {
    // Nodes' wall clocks differ, so a branch may seem older than its base. It is left out, since it would imply the
    // base.
    if (!log.includes(clock, log.branch(stretch.branch).base)) continue;
    const { later } = await entriesAround(copy, stretch, time);
    const seq = later ? later.seq - 1 : stretch.last;
    if (seq >= stretch.first) clock = log.join(clock, { [stretch.branch]: seq });
  }
  return clock;
}

/**
 * The furthest clock within `horizon` that is known to be older than `time`. A swept entry's time is gone, and a time
 * in the future must be wrong. Such entries count as old only once an entry that is known to be old implies them.
 */
export async function clockOlderThan(copy: Parts, horizon: Clock, time: number): Promise<Clock> {
  const { log } = copy.replica;
  const future = copy.replica.env.date() + SKEW_MS_MAX;
  let [old, notYoung] = [ZERO, ZERO];
  for (const stretch of log.stretches(ZERO, horizon)) {
    const { branch, first, last } = stretch;
    if (!log.includes(notYoung, log.branch(branch).base)) continue;
    const { earlier, later } = await entriesAround(copy, stretch, time);
    const seq = later && later.time <= future ? later.seq - 1 : last;
    if (seq >= first) notYoung = log.join(notYoung, { [branch]: seq });
    if (earlier) old = log.join(old, { [branch]: earlier.seq });
  }
  return old;
}

/** The last entry before `time`, and the first from then on. Times never fall along a branch, so it can bisect. */
async function entriesAround(
  copy: Parts,
  { branch, first, last }: Stretch,
  time: number,
): Promise<{ earlier?: Row; later?: Row }> {
  const found: { earlier?: Row; later?: Row } = {};
  for (let [low, high] = [first, last]; low <= high; ) {
    const middle = Math.floor((low + high) / 2);
    const [entry] = (await copy.entries.read({ branch, first: middle, last: high }, ONE_ENTRY)).entries;
    if (entry && entry.row.time < time) [found.earlier, low] = [entry.row, entry.row.seq + 1];
    else [found.later, high] = [entry?.row ?? found.later, middle - 1];
  }
  return found;
}
