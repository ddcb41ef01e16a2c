/**
 * A consumer's progress in one range, and every transition of it. The coordinator stores each result by
 * compare-and-swap, and acts on it only once a majority has it.
 *
 * The checkpoint moves past a row only when that row is acked or parked, and a range has at most one batch out. So
 * nothing is skipped, and a document's changes are handled in order.
 */
import { ApiError, badRequest, type ErrorCode, excerpt } from "../errors.js";
import { LIMITS } from "../limits.js";
import type { RangeToken } from "../token/token-words.js";
import type { Consumer } from "./definition.js";
import { digestIds, findStranger } from "./id-digest.js";

/** One range's part of a token, with that token's N. */
export interface Checkpoint extends RangeToken {
  readonly passed: number;
}

export interface ParkedRow {
  readonly id: string;
  readonly reason: string;
  /** Set once `_retry` has asked for the document to be delivered again. */
  readonly retry?: true | undefined;
}

export interface BatchRow {
  readonly id: string;
  readonly rev: string;
}

export interface Lease {
  readonly id: string;
  /** In milliseconds since 1970. */
  readonly until: number;
  /** Where the checkpoint goes when the batch is acked. */
  readonly to: Checkpoint;
  readonly rows: number;
  /** The rows' ids, as `digestIds` gives them. */
  readonly digest: string;
  /** Set if the batch has one row. */
  readonly only?: BatchRow | undefined;
  /** Set if the batch is of parked documents rather than of the feed. */
  readonly retried?: readonly string[] | undefined;
  /** The batch was released or ran out. It can still be acked, until the range is leased again. */
  readonly ended?: true | undefined;
}

export interface RangeProgress {
  readonly epoch: number;
  readonly checkpoint: Checkpoint;
  /** That of the latest batch. */
  readonly fence: number;
  readonly lease?: Lease | undefined;
  readonly lastAck?: string | undefined;
  /** How many batches have failed since the checkpoint last moved. */
  readonly attempts: number;
  /** One of the next `rowsLeft` rows may be poison. To find it, batches have at most `rowsMax` until they are past. */
  readonly search?: { readonly rowsMax: number; readonly rowsLeft: number } | undefined;
  /** The row that last failed alone, and how often it has. */
  readonly suspect?: (BatchRow & { readonly failures: number }) | undefined;
  readonly parked: readonly ParkedRow[];
  /** When a worker was last seen, in milliseconds since 1970. */
  readonly activeAt: number;
  /** Why nothing more can be taken until a reset. */
  readonly halted?: { readonly error: ErrorCode; readonly reason: string } | undefined;
}

/** A first failure is more often a worker's death than poison, so a batch shrinks only from the second on. */
const FAILURES_BEFORE_SHRINKING = 2;
const CLOCK_STEP_MS_MIN = 60_000;
const NO_FAILURES = { lease: undefined, attempts: 0, suspect: undefined };

/** The progress that counts in the consumer's present epoch. A reset keeps only the fence and the parked rows. */
export function inEpoch(stored: RangeProgress | undefined, { epoch }: Consumer, start: Checkpoint): RangeProgress {
  // A later epoch is that of a reset which this coordinator has yet to hear of, or which its catalog has lost.
  if (stored && stored.epoch >= epoch) return stored;
  return {
    epoch,
    checkpoint: start,
    fence: stored?.fence ?? 0,
    attempts: 0,
    parked: stored?.parked ?? [],
    activeAt: 0,
  };
}

/**
 * Chooses among the versions that a partition has left. Each is safe to keep, since all before its checkpoint was
 * acked, so the furthest wins. The fence must not fall below any that a worker may hold.
 */
export function mergeProgress(versions: readonly RangeProgress[]): RangeProgress | undefined {
  const [best] = versions.toSorted(
    (a, b) =>
      b.epoch - a.epoch ||
      b.checkpoint.passed - a.checkpoint.passed ||
      Number(isLeased(b)) - Number(isLeased(a)) ||
      b.activeAt - a.activeAt,
  );
  return best && versions.length > 1 ? { ...best, fence: Math.max(...versions.map(({ fence }) => fence)) } : best;
}

export function isLeased({ lease }: RangeProgress): boolean {
  return lease !== undefined && !lease.ended;
}

/** A lease that was granted while the cluster's clock was far ahead would otherwise block its range for that long. */
export function hasRunOut({ lease, activeAt }: RangeProgress, date: number): boolean {
  return lease !== undefined && (lease.until <= date || activeAt > date + CLOCK_STEP_MS_MIN);
}

/** Counts a lease that has run out as a failure. Nothing happens at that moment, so every reader applies this first. */
export function atDate(progress: RangeProgress, consumer: Consumer, date: number): RangeProgress {
  const { lease } = progress;
  if (!lease || lease.ended || !hasRunOut(progress, date)) return progress;
  return fail(progress, lease, consumer, "Its lease ran out.");
}

export interface Offer {
  readonly id: string;
  readonly rows: readonly BatchRow[];
  readonly to: Checkpoint;
  readonly isRetry: boolean;
}

/**
 * Leases a batch. The fence starts from the clock, so that it also rises where a counter would begin again: in a
 * consumer that was deleted and made anew, or restored from a backup.
 */
export function grant(progress: RangeProgress, consumer: Consumer, offer: Offer, date: number): RangeProgress {
  const { id, rows, to, isRetry } = offer;
  const ids = rows.map((row) => row.id);
  const [first] = rows;
  const only = first && rows.length === 1 ? { id: first.id, rev: first.rev } : undefined;
  const until = date + consumer.leaseMs;
  return {
    ...progress,
    fence: Math.max(progress.fence + 1, date),
    lease: { id, until, to, rows: rows.length, digest: digestIds(ids), only, retried: isRetry ? ids : undefined },
    // A later change of a parked document takes its place.
    parked: isRetry ? progress.parked : without(progress.parked, ids),
    activeAt: date,
  };
}

export function ack(progress: RangeProgress, id: string, failed: readonly ParkedRow[], date: number): RangeProgress {
  if (progress.lastAck === id) return progress;
  const lease = leaseNamed(progress, id);
  const stranger = findStranger(
    lease.digest,
    failed.map((row) => row.id),
  );
  if (stranger !== undefined) throw badRequest(`\`failed\` names '${excerpt(stranger)}', which is not in this batch.`);
  const parked = park(without(progress.parked, lease.retried ?? []), failed);
  if (!parked) {
    const limit = `${LIMITS.parkedRowsMax} parked rows, of ${LIMITS.parkedBytesMax} bytes together`;
    throw new ApiError("too_large", `A range may have at most ${limit}. Nothing was acked. Retry some of them first.`);
  }
  const rowsLeft = (progress.search?.rowsLeft ?? 0) - lease.rows;
  const search = progress.search && rowsLeft > 0 ? { ...progress.search, rowsLeft } : undefined;
  return { ...progress, ...NO_FAILURES, checkpoint: lease.to, lastAck: id, search, parked, activeAt: date };
}

export function extend(progress: RangeProgress, consumer: Consumer, id: string, date: number): RangeProgress {
  const lease = leaseNamed(progress, id);
  if (lease.ended) throw batchLost();
  return { ...progress, lease: { ...lease, until: date + consumer.leaseMs }, activeAt: date };
}

/** `failure` is why the batch failed. Without one, the release does not count against its rows. */
export function release(
  progress: RangeProgress,
  consumer: Consumer,
  { id, failure }: { readonly id: string; readonly failure: string | undefined },
  date: number,
): RangeProgress {
  const lease = leaseNamed(progress, id);
  if (lease.ended) return progress;
  const seen = { ...progress, activeAt: date };
  return failure === undefined ? { ...seen, lease: { ...lease, ended: true } } : fail(seen, lease, consumer, failure);
}

/** Moves the checkpoint over a stretch of the feed that has no row for this consumer. */
export function skipTo(progress: RangeProgress, checkpoint: Checkpoint): RangeProgress {
  return { ...progress, ...NO_FAILURES, search: undefined, checkpoint };
}

/** Asks for the parked documents with these ids, or for all of them, to be delivered again. */
export function retry(progress: RangeProgress, ids: ReadonlySet<string> | undefined): RangeProgress {
  const isChosen = (row: ParkedRow): boolean => !row.retry && (ids?.has(row.id) ?? true);
  if (!progress.parked.some(isChosen)) return progress;
  const parked = progress.parked.map((row): ParkedRow => (isChosen(row) ? { ...row, retry: true } : row));
  // A late ack of the batch that parked a row must not pass for that of its retry.
  return { ...progress, parked, lease: isLeased(progress) ? progress.lease : undefined };
}

export function unpark(progress: RangeProgress, ids: readonly string[]): RangeProgress {
  return ids.length > 0 ? { ...progress, parked: without(progress.parked, ids) } : progress;
}

/** Whether trims must stop short of a consumer whose ranges are in these states. */
export function holdsTrims(consumer: Consumer, ranges: readonly RangeProgress[], date: number): boolean {
  // Another coordinator's clock may be a little ahead, which must not give a hold of 0 any force.
  return Math.max(date - lastActive(consumer, ranges), 0) < consumer.holdMs;
}

export function lastActive({ sinceDate }: Consumer, ranges: readonly RangeProgress[]): number {
  return Math.max(sinceDate, ...ranges.map(({ activeAt }) => activeAt));
}

export function batchLost(): ApiError {
  const causes = "Its range has been leased again, or the consumer was reset.";
  return new ApiError("conflict", `This batch is no longer yours. ${causes} Take another.`);
}

function leaseNamed({ lease }: RangeProgress, id: string): Lease {
  if (lease?.id !== id) throw batchLost();
  return lease;
}

function fail(progress: RangeProgress, lease: Lease, { maxAttempts }: Consumer, reason: string): RangeProgress {
  const { only, rows } = lease;
  const attempts = progress.attempts + 1;
  const isShrinking = attempts >= FAILURES_BEFORE_SHRINKING || progress.search !== undefined || only !== undefined;
  const search = isShrinking ? { rowsMax: Math.ceil(rows / 2), rowsLeft: rows } : undefined;
  const isSameRow = only && progress.suspect?.id === only.id && progress.suspect.rev === only.rev;
  const suspect = only && { ...only, failures: isSameRow ? (progress.suspect?.failures ?? 0) + 1 : 1 };
  const failed = { ...progress, lease: { ...lease, ended: true as const }, attempts, search, suspect };
  if (!suspect || suspect.failures < maxAttempts) return failed;
  // With no room to park it, the row keeps coming and holds its range up, which the lag shows.
  const parked = park(progress.parked, [{ id: suspect.id, reason }]);
  if (!parked) return failed;
  // The lease stays, so that a late ack can still take the row out of the parked ones.
  const kept = { ...failed.lease, retried: [suspect.id] };
  return { ...progress, ...NO_FAILURES, lease: kept, search: undefined, checkpoint: lease.to, parked };
}

/** Returns undefined if the rows do not fit. */
function park(parked: readonly ParkedRow[], rows: readonly ParkedRow[]): readonly ParkedRow[] | undefined {
  if (rows.length === 0) return parked;
  const byId = new Map(parked.map((row) => [row.id, row]));
  for (const { id, reason } of rows)
    byId.set(id, { id, reason: reason.slice(0, LIMITS.parkedReasonLengthMax).toWellFormed() });
  const all = [...byId.values()];
  const fits = all.length <= LIMITS.parkedRowsMax && Buffer.byteLength(JSON.stringify(all)) <= LIMITS.parkedBytesMax;
  return fits ? all : undefined;
}

function without(parked: readonly ParkedRow[], ids: readonly string[]): readonly ParkedRow[] {
  if (parked.length === 0) return parked;
  const gone = new Set(ids);
  return parked.filter(({ id }) => !gone.has(id));
}
