/** The state of one copy of a range. Only the transitions in transitions.ts make a new one. */
import { type Clock, ZERO } from "../log/clock.js";
import type { FailoverLog } from "../log/failover-log.js";

/** The part of a copy's state that decides which readers it can serve. Every clock is a frontier of `log`. */
export interface Holdings {
  readonly log: FailoverLog;
  /** The entries that are on this copy's disk. Only these count towards a quorum, or are shown on a feed. */
  readonly synced: Clock;
  /** The entries that this copy knows to be synced on a majority. While it catches up, it may lack some of them. */
  readonly durable: Clock;
  /** The tombstones up to here have been trimmed: scans no longer show them, though they may still be on disk. */
  readonly trimmed: Clock;
}

export interface ReplicaState extends Holdings {
  /** Every entry that the copy holds, including those that still wait in memory for a commit. */
  readonly applied: Clock;
  /** The trimmed tombstones up to here have also been deleted from this copy's disk. */
  readonly purged: Clock;
  /** What was trimmed before this copy got that far. It never saw those tombstones, so `trimHistory` lacks them. */
  readonly inheritedTrim: Clock;
  /** A summary of the tombstones that this copy purged itself. */
  readonly trimHistory: readonly TrimSpan[];
  /** The time of the newest deletion that has been purged, in milliseconds since 1970. */
  readonly newestPurgedAt: number;
  /** Covers every entry whose predecessor has been swept since the copy was opened. It is not stored. */
  readonly sweptFor: Clock;
  /** The copy started empty in an existing database, and has not yet caught up. */
  readonly rebuilding: boolean;
}

/** Deletions up to `clock` were purged, all of them of documents that had no entry below the seq `born`. */
export interface TrimSpan {
  readonly clock: Clock;
  readonly born: number;
}

export function emptyReplica(log: FailoverLog, rebuilding: boolean): ReplicaState {
  const clocks = { applied: ZERO, synced: ZERO, durable: ZERO, trimmed: ZERO, purged: ZERO, inheritedTrim: ZERO };
  return { log, ...clocks, trimHistory: [], newestPurgedAt: 0, sweptFor: ZERO, rebuilding };
}

/** A copy is current when it has synced all that it knows to be durable or trimmed. Only then can it serve a feed. */
export function isCurrent({ log, synced, durable, trimmed }: Holdings): boolean {
  return log.includes(synced, durable) && log.includes(synced, trimmed);
}
