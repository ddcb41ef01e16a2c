/**
 * A summary of the tombstones and removals that a copy has trimmed, for a reader in the middle of a first sync. Such a
 * reader misses nothing through a trim if it has not yet been given any of the documents concerned.
 */
import { type Clock, highestSeq, join, type Position } from "../log/clock.js";
import type { FailoverLog } from "../log/failover-log.js";

/** Deletions up to `clock` were dropped, of documents that had no entry below the seq `born`. */
export interface Drop {
  readonly clock: Clock;
  readonly born: number;
}

const DROPS_MAX = 16;

/** Keeps the list short, by steps that can only make `mayHaveMissed` more cautious. */
export function addDrop(drops: readonly Drop[], [branch, seq]: Position, born: number): Drop[] {
  const outdone = drops.filter((drop) => drop.born >= born);
  const clock = outdone.reduce((all, drop) => join(all, drop.clock), { [branch]: seq });
  const kept = [...drops.filter((drop) => drop.born < born), { clock, born }];
  if (kept.length <= DROPS_MAX) return kept;
  const gaps = kept.slice(1).map((drop, index) => drop.born - (kept[index] as Drop).born);
  const closest = gaps.indexOf(Math.min(...gaps));
  const [older, newer] = kept.slice(closest) as [Drop, Drop];
  return kept.toSpliced(closest, 2, { clock: join(older.clock, newer.clock), born: older.born });
}

export function mayHaveMissed(log: FailoverLog, drops: readonly Drop[], clock: Clock, start: Clock): boolean {
  const known = log.join(clock, start);
  return drops.some((drop) => drop.born <= highestSeq(clock) && !log.includes(known, drop.clock));
}
