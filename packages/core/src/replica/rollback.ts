/**
 * Rule 8, Rollback: a position counts as lost only when every copy has answered that it lacks it.
 *
 * A copy that is away may come back with the position, and giving it up early would repeat rows for no reason. Once the
 * loss is certain, a reader is moved back to what exists and is told, and a copy stops waiting for the lost entries.
 */
import type { Clock } from "../log/clock.js";
import { BEGINNING, foldPlace, holdsPlace, type Place, readerAt } from "../token/place.js";
import { type Holdings, isCurrent } from "./state.js";

/** What a survey of the peers has found. The survey must have been sent after the request began. */
export interface SurveyResult {
  /** Every other copy of the range said all that it holds. */
  readonly allAnswered: boolean;
  /** All that this copy and those that answered hold between them. */
  readonly exists: Clock;
}

/** Whether the copy has synced everything that any copy holds. */
export function holdsEverything({ log, synced }: Holdings, { allAnswered, exists }: SurveyResult): boolean {
  return allAnswered && log.includes(synced, exists);
}

/** Whether entries that the copy knows to be durable or trimmed, which `expected` covers, are on no copy. */
export function areEntriesLost({ log }: Holdings, expected: Clock, { allAnswered, exists }: SurveyResult): boolean {
  return allAnswered && !log.includes(exists, expected);
}

/** Whether a reader has positions that are on no copy. `complete` is what `holdsEverything` said of the found. */
export function isPlaceLost(copy: Holdings, place: Place, complete: boolean): boolean {
  return complete && isCurrent(copy) && !holdsPlace(copy, place);
}

/**
 * Cuts a lost place back to what exists. If the reader's `end` or `start` is lost, scans skipped entries in favour of
 * others that it will now never get. Only a new beginning is safe then.
 */
export function rollBack(copy: Holdings, place: Place): Place {
  const { log, synced } = copy;
  if (!log.includes(synced, place.end) || !log.includes(synced, place.start)) return BEGINNING;
  const reader = readerAt(log, place);
  return foldPlace(copy, { ...reader, clock: log.meet(reader.clock, synced) }, []);
}
