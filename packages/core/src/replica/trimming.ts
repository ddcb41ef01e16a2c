/**
 * Rule 9, Trim: tombstones are deleted only up to a clock that every copy holds, and a reader that may have missed one
 * of them is told so with a 410. Otherwise it would keep a deleted document for ever, and never know.
 *
 * A removal from a channel is a tombstone as far as that channel's readers go, and is trimmed in the same way.
 */
import { type Clock, covers, highestSeq, isZero, join, type Position } from "../log/clock.js";
import type { FailoverLog } from "../log/failover-log.js";
import type { Reader } from "../token/place.js";
import type { Holdings, ReplicaState, TrimSpan } from "./state.js";

/** What a reader has asked for, as far as trims go. */
export interface ReaderIntent {
  /** The trimmed clock that concerns it: the copy's own, or for a reader of channels, only that of their removals. */
  relevantTrim(): Clock;
  readonly readsChannels: boolean;
  /** It began with `active_only`, which promised it every deletion from that moment on. */
  readonly keepsStart: boolean;
  /** It would rather go on than get a 410. */
  readonly acceptsGap: boolean;
  /** It has yet to catch up in some range. */
  readonly isPaging: boolean;
}

export type TrimVerdict =
  /** The reader may go on. It is known to need no deletion that `start` covers. */
  | { readonly start: Clock }
  /** It may have missed a deletion. */
  | "tooOld"
  /** This copy was rebuilt after the trim and cannot tell what that deleted. Another copy may be able to. */
  | "unknown"
  /** This copy can tell once it has purged all that is trimmed. */
  | "purging";

const TRIM_SPANS_MAX = 16;

/** Whether a reader or a copy at `clock` lacks deletions up to `trimmed`. It needs none from before its `start`. */
export function isTooOld(log: FailoverLog, clock: Clock, start: Clock, trimmed: Clock): boolean {
  if (isZero(clock)) return false;
  return Object.entries(trimmed).some(([uuid, seq]) => !log.covers(clock, uuid, seq) && !log.covers(start, uuid, seq));
}

export function checkReaderAge(copy: ReplicaState, { clock, start, end }: Reader, intent: ReaderIntent): TrimVerdict {
  const { log } = copy;
  const pastTrim = (): TrimVerdict => ({ start: log.join(start, copy.trimmed) });
  // A reader that has been given nothing holds no document whose deletion it could miss.
  if (isZero(clock)) return intent.keepsStart ? pastTrim() : { start: copy.durable };
  if (!isTooOld(log, clock, start, intent.relevantTrim())) return { start };
  if (intent.acceptsGap) return pastTrim();
  // A reader in the middle of a sync is exempt if it has not yet been given any of the documents that were deleted.
  const isMidSync = intent.isPaging || !isZero(start) || !isZero(end);
  if (isTooOld(log, clock, start, copy.inheritedTrim)) return isMidSync || intent.readsChannels ? "unknown" : "tooOld";
  if (!isMidSync) return "tooOld";
  if (!isPurged(copy)) return "purging";
  return mayHaveMissed(log, copy.trimHistory, clock, start) ? "tooOld" : pastTrim();
}

/** Whether a reader that begins at `time`, which was found to be at `clock`, may have missed a deletion. */
export function isTimeTooOld({ newestPurgedAt }: ReplicaState, time: number, clock: Clock): boolean {
  return time <= newestPurgedAt && !isZero(clock);
}

/** Whether every trimmed tombstone has been deleted from this copy. */
export function isPurged({ log, purged, trimmed }: ReplicaState): boolean {
  return log.includes(purged, trimmed);
}

/** A copy that is catching up waits with its purge, as it may still lack the entries that the tombstones replace. */
export function mayPurge({ log, synced, trimmed }: Holdings): boolean {
  return log.includes(synced, trimmed);
}

/** Notes one purged tombstone. Merging spans keeps the list short, and only makes `mayHaveMissed` more cautious. */
export function addToTrimHistory(history: readonly TrimSpan[], [branch, seq]: Position, born: number): TrimSpan[] {
  // The child of a split has its parent's notes, and may come upon a removal again that those already have.
  if (history.some((span) => span.born <= born && covers(span.clock, branch, seq))) return [...history];
  const absorbed = history.filter((span) => span.born >= born);
  const clock = absorbed.reduce((all, span) => join(all, span.clock), { [branch]: seq });
  const kept = [...history.filter((span) => span.born < born), { clock, born }];
  if (kept.length <= TRIM_SPANS_MAX) return kept;
  const gaps = kept.slice(1).map((span, index) => span.born - (kept[index] as TrimSpan).born);
  const closest = gaps.indexOf(Math.min(...gaps));
  const [older, newer] = kept.slice(closest) as [TrimSpan, TrimSpan];
  return kept.toSpliced(closest, 2, { clock: join(older.clock, newer.clock), born: older.born });
}

/** Whether a reader may have been given a document whose deletion was purged before the reader got that far. */
export function mayHaveMissed(log: FailoverLog, history: readonly TrimSpan[], clock: Clock, start: Clock): boolean {
  const known = log.join(clock, start);
  return history.some((span) => span.born <= highestSeq(clock) && !log.includes(known, span.clock));
}
