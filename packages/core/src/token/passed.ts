/**
 * A range's part of the N of a token, which counts the writes that a reader has passed.
 *
 * Every child of a split inherits all the positions of its parent, so each may count only a share of them. The shares
 * add up to exactly the parent's count. So a token's N is the same before a split as after it.
 */
import { type DatabaseRecord, everyQ } from "../cluster/database.js";
import { ancestorOf } from "../cluster/range.js";
import type { BranchId, Clock } from "../log/clock.js";
import type { FailoverLog } from "../log/failover-log.js";

interface Counted {
  readonly log: FailoverLog;
  readonly database: DatabaseRecord;
  readonly range: number;
}

export function passedAt(copy: Counted, clock: Clock): number {
  return shareOf(copy, copy.log.countBySplits(clock));
}

/**
 * The count after each of some rows on one branch, where `clock` is the reader's after the first. Undefined if it rises
 * by one with each seq, as it does on a branch that is not inherited.
 */
export function passedAlong(
  copy: Counted,
  clock: Clock,
  branch: BranchId,
  seqs: readonly number[],
): number[] | undefined {
  const { splits = 0 } = copy.log.branch(branch);
  if (splits === (copy.database.settings.earlierQs?.length ?? 0)) return undefined;
  const counts = copy.log.countBySplits(clock);
  const offset = (counts[splits] ?? 0) - (seqs[0] ?? 0);
  return seqs.map((seq) => shareOf(copy, counts.with(splits, offset + seq)));
}

function shareOf({ database, range }: Counted, counts: readonly number[]): number {
  let [passed, parents] = [0, 1];
  for (const [splits, q] of everyQ(database).entries()) {
    const factor = q / parents;
    const sibling = ancestorOf(range, database.q, q) % factor;
    passed = Math.floor((passed + sibling) / factor) + (counts[splits] ?? 0);
    parents = q;
  }
  return passed;
}
