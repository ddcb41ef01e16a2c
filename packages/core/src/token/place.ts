/**
 * Rule 6, Token, and rule 7, Substitute: what a token says about one range, and which copies can serve it.
 *
 * A token holds a *place* for each range. A place is made of positions, which mean the same on every copy, so a reader
 * can go on exactly from any copy that has them. The coordinator's router tries the copies in turn.
 */
import { type BranchId, beyond, type Clock, isZero, join, ZERO } from "../log/clock.js";
import type { FailoverLog } from "../log/failover-log.js";
import { type Holdings, isCurrent } from "../replica/state.js";

/** Where a reader is in one range, in the short form that its token holds. */
export interface Place {
  /** The entries that the reader has passed. */
  readonly clock: Clock;
  /** The branches in `clock` whose bases are left out. Only a copy that knows those branches can fill them in. */
  readonly folded: readonly BranchId[];
  /**
   * The end of the reader's snapshot: scans skipped older entries because entries up to here replace them, so its view
   * may lack documents until it gets here. Only the part that it has not reached is kept, so this is zero from then on.
   */
  readonly end: Clock;
  /** What was durable when the reader began, as far as it has not reached that. It needs no deletion from before. */
  readonly start: Clock;
}

export const BEGINNING: Place = { clock: ZERO, folded: [], end: ZERO, start: ZERO };

/** A place as a copy works with it: each clock is a frontier. */
export type Reader = Omit<Place, "folded">;

export function readerAt(log: FailoverLog, place: Place): Reader {
  return { clock: log.frontier(place.clock), end: log.frontier(place.end), start: log.frontier(place.start) };
}

/**
 * Rule 6. A branch's base is left out of a token only once the branch's first entry is durable. A branch that is on a
 * minority could be lost, and with it the only record of what came before, and so of where the reader was.
 */
export function foldPlace({ log, durable }: Holdings, reader: Reader, foldedBefore: readonly BranchId[]): Place {
  const folding: BranchId[] = [];
  let named = reader.clock;
  const visit = new Set(Object.keys(named));
  for (const uuid of visit) {
    if (!log.has(uuid)) continue;
    const { base } = log.branch(uuid);
    if (log.reaches(durable, uuid) || foldedBefore.includes(uuid)) folding.push(uuid);
    else {
      named = join(named, base);
      for (const parent in base) visit.add(parent);
    }
  }
  const clock = log.withoutImplied(named, folding);
  return {
    clock,
    folded: folding.filter((uuid) => uuid in clock && !isZero(log.branch(uuid).base)),
    end: log.beyond(log.frontier(reader.end), reader.clock),
    start: log.beyond(log.frontier(reader.start), reader.clock),
  };
}

/** The place that a reader gets to by reading on along a branch that `place` already names. */
export function advancePlace(place: Place, branch: BranchId, seq: number): Place {
  const passed = { [branch]: seq };
  return {
    clock: join(place.clock, passed),
    folded: place.folded,
    end: beyond(place.end, passed),
    start: beyond(place.start, passed),
  };
}

/**
 * Rule 7. A copy may serve a reader if it is current, knows the branches that the token has folded, and holds the
 * entries that the reader is still due. It need not hold all that the reader has passed, since it will not send those
 * again.
 */
export function mayServe(copy: Holdings, place: Place): boolean {
  const { log, synced } = copy;
  return (
    isCurrent(copy) &&
    place.folded.every((uuid) => log.reaches(synced, uuid)) &&
    log.includes(synced, place.end) &&
    log.includes(synced, place.start)
  );
}

/** Whether the copy has every position that the place names. */
export function holdsPlace({ log, synced }: Holdings, place: Place): boolean {
  return [place.clock, place.end, place.start].every((clock) => log.includes(synced, clock));
}
