import { type BranchId, beyond, type Clock, covers, includes, isZero, join, meet, ZERO } from "./clock.js";
import type { FailoverLog } from "./failover-log.js";

/** Where a reader is in one range, in the short form that its token holds. It means the same on every copy. */
export interface Place {
  readonly clock: Clock;
  /** The branches in `clock` whose ancestors are left out. Only a copy that knows them can unfold it. */
  readonly folded: readonly BranchId[];
  /** What the reader has yet to reach of the durable clocks it was served under. Zero at a snapshot boundary. */
  readonly end: Clock;
  /** What it has yet to reach of the durable clock when it began. It never saw the documents deleted before that. */
  readonly start: Clock;
}

export const BEGINNING: Place = { clock: ZERO, folded: [], end: ZERO, start: ZERO };

/** A place, unfolded. */
export interface Reader {
  readonly clock: Clock;
  readonly end: Clock;
  readonly start: Clock;
}

/** What a copy has, as far as the rules for reading go. All clocks are unfolded. */
export interface Holdings {
  readonly log: FailoverLog;
  /** What is synced. */
  readonly clock: Clock;
  readonly durable: Clock;
  readonly trimmed: Clock;
}

export function unfoldPlace(log: FailoverLog, place: Place): Reader {
  return { clock: log.unfold(place.clock), end: log.unfold(place.end), start: log.unfold(place.start) };
}

/**
 * Rule 6. Ancestors are left out only behind a branch whose first entry is durable, because a branch that is not
 * could be lost, and with it the only record of where the reader was.
 */
export function foldPlace({ log, durable }: Holdings, reader: Reader, foldedBefore: readonly BranchId[]): Place {
  const folding = Object.keys(reader.clock).filter(
    (uuid) => log.has(uuid) && (uuid in durable || foldedBefore.includes(uuid)),
  );
  const clock = beyond(reader.clock, log.impliedBy(folding));
  return {
    clock,
    folded: folding.filter((uuid) => uuid in clock && !isZero(log.branch(uuid).base)),
    end: beyond(log.frontier(reader.end), reader.clock),
    start: beyond(log.frontier(reader.start), reader.clock),
  };
}

/** The place one gets to by reading on along a branch that `place` already names. */
export function advancePlace(place: Place, branch: BranchId, seq: number): Place {
  const passed = { [branch]: seq };
  return {
    clock: join(place.clock, passed),
    folded: place.folded,
    end: beyond(place.end, passed),
    start: beyond(place.start, passed),
  };
}

/** A copy is current when it holds every entry for whose sake it passed over another. */
export function isCurrent(copy: Holdings): boolean {
  return includes(copy.clock, copy.durable) && includes(copy.clock, copy.trimmed);
}

/** Rule 7. */
export function mayServe(copy: Holdings, place: Place): boolean {
  return (
    isCurrent(copy) &&
    place.folded.every((uuid) => uuid in copy.clock) &&
    includes(copy.clock, place.end) &&
    includes(copy.clock, place.start)
  );
}

export function holdsPlace(copy: Holdings, place: Place): boolean {
  return [place.clock, place.end, place.start].every((clock) => includes(copy.clock, clock));
}

/**
 * Rule 8, for a copy known to hold all that exists. A reader whose `end` is lost has passed over entries for the
 * sake of ones that it will never get, so only a new beginning is safe.
 */
export function rollBack(copy: Holdings, place: Place): Place {
  if (!includes(copy.clock, place.end) || !includes(copy.clock, place.start)) return BEGINNING;
  const reader = unfoldPlace(copy.log, place);
  return foldPlace(copy, { ...reader, clock: meet(reader.clock, copy.clock) }, []);
}

/** Rule 9, for readers and copies alike: whether deletions that it needs may be gone. */
export function isTooOld(clock: Clock, start: Clock, trimmed: Clock): boolean {
  if (isZero(clock)) return false;
  return Object.entries(trimmed).some(([uuid, seq]) => !covers(clock, uuid, seq) && !covers(start, uuid, seq));
}
