import { type BranchId, beyond, type Clock, isZero, join, ZERO } from "../log/clock.js";
import type { FailoverLog } from "../log/failover-log.js";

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

/** A place as a copy works with it: each clock is a frontier. */
export interface Reader {
  readonly clock: Clock;
  readonly end: Clock;
  readonly start: Clock;
}

/** What a copy has, as far as the rules for reading go. Each clock is a frontier. */
export interface Holdings {
  readonly log: FailoverLog;
  /** What is synced. */
  readonly clock: Clock;
  readonly durable: Clock;
  readonly trimmed: Clock;
}

export function readerAt(log: FailoverLog, place: Place): Reader {
  return { clock: log.frontier(place.clock), end: log.frontier(place.end), start: log.frontier(place.start) };
}

/**
 * Rule 6. Ancestors are left out only behind a branch whose first entry is durable, because a branch that is not
 * could be lost, and with it the only record of where the reader was.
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
  return copy.log.includes(copy.clock, copy.durable) && copy.log.includes(copy.clock, copy.trimmed);
}

/** Rule 7. */
export function mayServe(copy: Holdings, place: Place): boolean {
  return (
    isCurrent(copy) &&
    place.folded.every((uuid) => copy.log.reaches(copy.clock, uuid)) &&
    copy.log.includes(copy.clock, place.end) &&
    copy.log.includes(copy.clock, place.start)
  );
}

export function holdsPlace(copy: Holdings, place: Place): boolean {
  return [place.clock, place.end, place.start].every((clock) => copy.log.includes(copy.clock, clock));
}

/**
 * Rule 8, for a copy known to hold all that exists. A reader whose `end` is lost has passed over entries for the
 * sake of ones that it will never get, so only a new beginning is safe.
 */
export function rollBack(copy: Holdings, place: Place): Place {
  if (!copy.log.includes(copy.clock, place.end) || !copy.log.includes(copy.clock, place.start)) return BEGINNING;
  const reader = readerAt(copy.log, place);
  return foldPlace(copy, { ...reader, clock: copy.log.meet(reader.clock, copy.clock) }, []);
}

/** Rule 9, for readers and copies alike: whether deletions that it needs may be gone. */
export function isTooOld(log: FailoverLog, clock: Clock, start: Clock, trimmed: Clock): boolean {
  if (isZero(clock)) return false;
  return Object.entries(trimmed).some(([uuid, seq]) => !log.covers(clock, uuid, seq) && !log.covers(start, uuid, seq));
}
