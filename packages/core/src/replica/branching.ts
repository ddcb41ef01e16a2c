/**
 * Rule 2, Branch: a copy numbers its writes on a branch that only it can write to.
 *
 * Two copies, or one copy before and after a restore from a backup, must never give one position to different entries.
 * So a branch has a random uuid, and which branch is open is never stored: the first write after any start opens a new
 * one.
 */
import { type Clock, highestSeq, type Position } from "../log/clock.js";
import type { Branch } from "../log/failover-log.js";
import { SKEW_MS_MAX } from "../text/time.js";
import type { ReplicaState } from "./state.js";

export interface OpenBranch {
  readonly branch: Branch;
  /** By the process's steady clock. */
  readonly openedAt: number;
  /**
   * The copy's `applied` clock after its last append, if the branch implied all of it. While that very clock is still
   * the copy's, no entry from another copy has arrived, and the branch can stay open without further checks.
   */
  coversAll: Clock | undefined;
}

const BRANCH_INTERVAL_MS = 1000;

/**
 * After entries from another copy have arrived, a new branch shrinks every frontier, and so every token, back to one
 * position. That is worth a branch only once a second. But the next entry must imply the `heads` of its document, in
 * order to replace them, and also every trimmed tombstone, so a new branch opens at once if the open one does not.
 */
export function mayContinueBranch(
  state: ReplicaState,
  open: OpenBranch,
  heads: readonly Position[],
  now: number,
): boolean {
  const { log, applied, trimmed } = state;
  if (open.coversAll === applied) return true;
  if (now - open.openedAt >= BRANCH_INTERVAL_MS) return false;
  const implied = { [open.branch.uuid]: log.seqOn(applied, open.branch.uuid) };
  return log.includes(implied, trimmed) && log.includes(implied, Object.fromEntries(heads));
}

/**
 * Times never fall along a branch, so after the wall clock was far ahead, every later entry would get that wrong time.
 * The copy opens a new branch instead.
 */
export function hasTimeSteppedBack(lastEntryTime: number, date: number): boolean {
  return date < lastEntryTime - SKEW_MS_MAX;
}

/** The base is all that the copy holds, and the first seq is above all of it. */
export function newBranch({ log, applied }: ReplicaState, uuid: string, node: string, splits = 0): Branch {
  const base = log.frontier(applied);
  return { uuid, node, first: highestSeq(base) + 1, base, ...(splits > 0 && { splits }) };
}

/** The seq that the branch's next entry follows. */
export function lastSeqOn({ log, applied }: ReplicaState, branch: Branch): number {
  return log.seqOn(applied, branch.uuid) || branch.first - 1;
}
