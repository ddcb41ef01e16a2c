/** The record that a copy stores about itself whenever it changes. Release 0.1.0 fixed its members' names. */
import { isDeepStrictEqual } from "node:util";
import {
  type Branch,
  type Clock,
  emptyReplica,
  FailoverLog,
  isZero,
  type ReplicaState,
  refold,
  ZERO,
} from "@shardfeed/core";

/** What the record holds besides the clocks. Each member belongs to one part of the copy. */
export interface Bookkeeping {
  /** The prefix of the copy's keys. */
  readonly slot: string;
  readonly counts: DocumentCounts;
  readonly garbageBytes: number;
  readonly hasRetiredChannels: boolean;
  /** On each branch, the seq from which entries may be missing in their channels' stored clocks. */
  readonly unflushed: Clock;
  /** The sweep tasks that are still to be done, from `first` up to but not including `next`. */
  readonly sweeps: { first: number; next: number };
  /** The minutes from which old revisions are still kept, oldest first. */
  readonly oldRevisionMinutes: readonly number[];
}

export interface DocumentCounts {
  live: number;
  deleted: number;
  bodyBytes: number;
  needingMerge: number;
}

export interface StoredState {
  readonly state: ReplicaState;
  readonly bookkeeping: Bookkeeping;
}

/** The stored form. `decodeState` shows what each member is called in the rest of the code. */
export type StateRecord = Record<"applied" | "durable" | "trimmed" | "purged" | "unseen", Clock> &
  Record<"documents" | "deleted" | "bodyBytes" | "garbageBytes" | "splits", number> &
  Record<"sweepFirst" | "sweepNext" | "droppedAt", number> & {
    slot: string;
    rebuilding: boolean;
    /** Present once a channel has been retired. It gives the clock that `unseen` overstates. */
    retired?: { unseen: Clock; inheritedTrim: Clock } | undefined;
    /** Present only in a restore or a split, neither of which release 0.1.0 can meet. */
    unflushed?: Clock | undefined;
    drops: ReplicaState["trimHistory"];
    retiredMinutes: readonly number[];
  };

export function emptyState(slot: string, rebuilding: boolean): StoredState {
  const counts = { live: 0, deleted: 0, bodyBytes: 0, needingMerge: 0 };
  return {
    state: emptyReplica(new FailoverLog(), rebuilding),
    bookkeeping: {
      slot,
      counts,
      garbageBytes: 0,
      hasRetiredChannels: false,
      unflushed: ZERO,
      sweeps: { first: 0, next: 0 },
      oldRevisionMinutes: [],
    },
  };
}

export function encodeState({ state, bookkeeping }: StoredState): string {
  const { trimmed, inheritedTrim } = state;
  const { counts, sweeps, hasRetiredChannels, unflushed } = bookkeeping;
  // Release 0.1.0 cannot find a retired channel's trimmed clock, so it is told that the copy saw none of its trims. It
  // then answers 410 rather than miss a removal.
  const unseen = hasRetiredChannels ? state.log.join(trimmed, inheritedTrim) : inheritedTrim;
  return JSON.stringify({
    slot: bookkeeping.slot,
    rebuilding: state.rebuilding,
    applied: state.applied,
    durable: state.durable,
    trimmed,
    purged: state.purged,
    unseen,
    retired: hasRetiredChannels ? { unseen, inheritedTrim } : undefined,
    unflushed: isZero(unflushed) ? undefined : unflushed,
    drops: state.trimHistory,
    droppedAt: state.newestPurgedAt,
    documents: counts.live,
    deleted: counts.deleted,
    bodyBytes: counts.bodyBytes,
    garbageBytes: bookkeeping.garbageBytes,
    splits: counts.needingMerge,
    sweepFirst: sweeps.first,
    sweepNext: sweeps.next,
    retiredMinutes: bookkeeping.oldRevisionMinutes,
  } satisfies StateRecord);
}

export function decodeState(text: string, branchesBySlot: ReadonlyMap<string, readonly Branch[]>): StoredState {
  const json = JSON.parse(text) as StateRecord;
  const { slot, applied, durable, trimmed, purged, deleted, bodyBytes, garbageBytes } = json;
  const log = new FailoverLog();
  for (const branch of branchesBySlot.get(slot) ?? []) log.add(branch);
  // Release 0.1.0 keeps `retired` as it found it, so that is out of date if the release has changed `unseen`.
  const { retired, unseen } = json;
  const inheritedTrim = retired && isDeepStrictEqual(retired.unseen, unseen) ? retired.inheritedTrim : unseen;
  const trims = { inheritedTrim, trimHistory: json.drops, newestPurgedAt: json.droppedAt };
  const state = refold({ ...emptyReplica(log, json.rebuilding), applied, durable, trimmed, purged, ...trims });
  const counts = { live: json.documents, deleted, bodyBytes, needingMerge: json.splits };
  const sweeps = { first: json.sweepFirst, next: json.sweepNext };
  return {
    state: { ...state, synced: state.applied },
    bookkeeping: {
      slot,
      counts,
      garbageBytes,
      hasRetiredChannels: !!retired,
      unflushed: json.unflushed ?? ZERO,
      sweeps,
      oldRevisionMinutes: json.retiredMinutes,
    },
  };
}
