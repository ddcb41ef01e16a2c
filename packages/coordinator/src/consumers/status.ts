/** Works out how far behind a consumer is, by asking each range what lies beyond its checkpoint. It changes nothing. */
import type { Consumer, Place, RangeProgress } from "@shardfeed/core";
import { ApiError, encodeToken, majorityOf, Progress, rangeName, tokenIdentity } from "@shardfeed/core";
import type { Result, View } from "@shardfeed/wire";
import { allRanges } from "../all-of.js";
import { RangeSplit } from "../routing/range-split.js";
import type { Router } from "../routing/router.js";
import type { ConsumerRangeStatus, ConsumerStatus } from "../service.js";
import { filterOf, gapError, rolledBackError, type Subject } from "./range-source.js";

/** A selector is tried on this many batches. If none has a match, what follows counts as if it all matched. */
const SCANS_MAX = 8;
const SCAN = { limit: 1, bytesMax: 64 * 1024 };

interface Backlog {
  readonly rows: number;
  /** When the first of them was written. */
  readonly oldestAt: number | undefined;
  /** How many writes lie before the checkpoint. */
  readonly passed: number;
  readonly loss: ApiError | undefined;
}

export async function describeConsumer(
  router: Router,
  subject: Subject,
  ranges: readonly RangeProgress[],
  date: number,
): Promise<ConsumerStatus> {
  const { db, consumer } = subject;
  const backlogs = await allRanges(db, (range) =>
    measureBacklog(router, subject, range, (ranges[range] as RangeProgress).checkpoint.place).catch((error) => {
      if (error instanceof ApiError && error.code !== "not_found" && !(error instanceof RangeSplit)) return error;
      throw error;
    }),
  );
  const described = ranges.map((progress, range) => ({
    range: rangeName(range, db.q),
    ...describeRange(progress, backlogs[range] as Backlog | ApiError, date),
  }));
  const measured = backlogs.filter((backlog): backlog is Backlog => !(backlog instanceof ApiError));
  const isKnown = measured.length === db.q;
  const sum = (counts: readonly (number | null)[]): number =>
    counts.reduce<number>((all, each) => all + (each ?? 0), 0);
  const loss = measured.find((backlog) => backlog.loss)?.loss;
  const checkpoints = ranges.map(({ checkpoint }) => checkpoint);
  return {
    ...describeSettings(consumer),
    pending: isKnown ? sum(described.map(({ pending }) => pending)) : null,
    lag_seconds: isKnown ? Math.max(...described.map(({ lag_seconds }) => lag_seconds ?? 0)) : null,
    parked: sum(described.map(({ parked }) => parked)),
    leased: ranges.filter(Progress.isLeased).length,
    idle_seconds: secondsSince(Progress.lastActive(consumer, ranges), date),
    seq: encodeToken({
      passed: sum(measured.map(({ passed }) => passed)),
      identity: tokenIdentity(db.uuid),
      ranges: checkpoints,
    }),
    halted: ranges.find(({ halted }) => halted)?.halted ?? (loss && { error: loss.code, reason: loss.message }),
    ranges: described,
  };
}

function describeSettings({ name, includeDocs, channels, selector, leaseMs, maxAttempts, holdMs }: Consumer) {
  const filter = { channels, selector: selector === undefined ? undefined : (JSON.parse(selector) as object) };
  return {
    name,
    include_docs: includeDocs,
    ...filter,
    lease: leaseMs / 1000,
    max_attempts: maxAttempts,
    hold: holdMs / 1000,
  };
}

function describeRange(
  progress: RangeProgress,
  backlog: Backlog | ApiError,
  date: number,
): Omit<ConsumerRangeStatus, "range"> {
  const { lease, fence, attempts } = progress;
  const retries = progress.parked.filter(({ retry }) => retry).length;
  const lag =
    backlog instanceof ApiError
      ? { pending: null, lag_seconds: null, error: backlog.message }
      : { pending: backlog.rows + retries, lag_seconds: secondsSince(backlog.oldestAt ?? date, date) };
  const out =
    lease && !lease.ended
      ? { rows: lease.rows, attempt: attempts + 1, expires_in_seconds: secondsSince(date, lease.until) }
      : null;
  return { ...lag, parked: progress.parked.length - retries, fence, attempts, lease: out };
}

function secondsSince(earlier: number, date: number): number {
  return Math.max(Math.round(date - earlier), 0) / 1000;
}

async function measureBacklog(
  router: Router,
  { db, consumer }: Subject,
  range: number,
  place: Place,
): Promise<Backlog> {
  const plain = { includeDocs: false, attachments: false, conflicts: false, allLeaves: false, descending: false };
  // Writes that only a minority has cannot be taken yet, but they are waiting all the same.
  const slice = { channels: consumer.channels, filter: filterOf(consumer), durableOnly: false };
  let view: View = { ...plain, ...slice, activeOnly: false, acceptGap: false, paging: false };
  let hasMajority = true;
  const scan = (from: Place): Promise<Result<"scan">> =>
    router.send({ db, range }, (node, to) => {
      hasMajority = to.route.live.length >= majorityOf(db.n);
      return node.call("scan", { ...to, from, ...SCAN, view });
    });

  let batch = await scan(place).catch((error) => {
    if (!(error instanceof ApiError) || error.code !== "since_trimmed") throw error;
    view = { ...view, acceptGap: true };
    return scan(place);
  });
  const passed = batch.passedBefore;
  const loss = view.acceptGap ? gapError() : batch.rollback === undefined ? undefined : rolledBackError(db, range);
  for (let scans = 1; batch.runs.length === 0 && batch.pending > 0 && scans <= SCANS_MAX; scans++) {
    if (scans === SCANS_MAX) view = { ...view, filter: undefined };
    batch = await scan(batch.reached);
  }
  const rows = batch.runs.reduce((count, { seqs }) => count + seqs.length, batch.pending);
  if (rows === 0 && !hasMajority) {
    throw new ApiError(
      "service_unavailable",
      "Most copies of this range are away, and may have rows that the rest lack.",
    );
  }
  return { rows, oldestAt: batch.firstAt, passed, loss };
}
