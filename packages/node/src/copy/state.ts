import { assert, type Clock, type Drop, type FailoverLog, ZERO } from "@shardfeed/core";

/** What a copy stores about itself, with every commit that changes it. Each clock is a frontier. */
export interface CopyState {
  readonly slot: string;
  /** All that it holds, synced or not. */
  applied: Clock;
  durable: Clock;
  trimmed: Clock;
  /** How far the trimmed tombstones have been deleted. */
  purged: Clock;
  /** What had been trimmed before this copy got there, so that it cannot tell what that dropped. */
  unseen: Clock;
  /** Of the rest: which documents it concerned, and the time of the latest deletion among them. */
  drops: readonly Drop[];
  droppedAt: number;
  /** It began empty after its database was created, and has not yet caught up. */
  rebuilding: boolean;
  documents: number;
  deleted: number;
  bodyBytes: number;
  /** Roughly what has been deleted since the copy was last compacted. */
  garbageBytes: number;
  /** The documents that await a merge. */
  splits: number;
  /** The sweep orders not yet carried out, as a half-open range. */
  sweepFirst: number;
  sweepNext: number;
  /** The minutes in which revisions were retired and are still kept, oldest first. */
  retiredMinutes: number[];
}

export function emptyState(slot: string, rebuilding: boolean): CopyState {
  const clocks = { applied: ZERO, durable: ZERO, trimmed: ZERO, purged: ZERO, unseen: ZERO };
  const counts = { documents: 0, deleted: 0, bodyBytes: 0, garbageBytes: 0, splits: 0, sweepFirst: 0, sweepNext: 0 };
  return { slot, rebuilding, ...clocks, ...counts, drops: [], droppedAt: 0, retiredMinutes: [] };
}

/** Checks what must hold of any state that is committed. `synced` is the copy's clock at its last commit. */
export function checkState(log: FailoverLog, state: CopyState, synced: Clock): void {
  assert(log.includes(state.applied, synced), "a copy's clock never goes back");
  assert(state.sweepFirst <= state.sweepNext, "only recorded sweeps are carried out");
  assert(Math.min(state.documents, state.deleted, state.splits) >= 0, "no count of documents is negative");
}

/** Folds the clocks again, after branches have arrived that they named before the log had them. */
export function refold(log: FailoverLog, state: CopyState): void {
  for (const name of ["applied", "durable", "trimmed", "purged", "unseen"] as const)
    state[name] = log.frontier(state[name]);
}
