/** A batch is the rows that one scan of one range returned, together with where and when they were read. */
import { BEGINNING, type DatabaseRecord, isZero } from "@shardfeed/core";
import type { Connection, Result } from "@shardfeed/wire";
import type { Router } from "../routing/router.js";

/** A batch is never modified, because several feeds may be reading it. */
export interface Batch extends Result<"scan"> {
  readonly nodeIndex: number;
  readonly connection: Connection;
  /** When the scan was requested. */
  readonly readAt: number;
  readonly count: number;
  /** Set if the last `count` rows are from a later scan, which was requested at `readAt`. */
  readonly later?: Pick<Batch, "readAt" | "count"> | undefined;
}

/** The batches with which a feed opens, in the order of its ranges. */
export type FirstBatches = readonly (readonly [range: number, batch: Batch])[];

export function toBatch(
  scanned: Result<"scan">,
  router: Pick<Router, "indexOf">,
  db: DatabaseRecord,
  connection: Connection,
  readAt: number,
): Batch {
  const count = scanned.runs.reduce((sum, { seqs }) => sum + seqs.length, 0);
  const nodeIndex = router.indexOf(db, connection.peer);
  // Every member is named, so that all batches have one shape and V8 reads them quickly.
  const { from, passedBefore, rollback, runs, rows, firstAt, reached, passed, pending, adrift } = scanned;
  const later = undefined;
  return {
    from,
    passedBefore,
    rollback,
    runs,
    rows,
    firstAt,
    reached,
    passed,
    pending,
    adrift,
    connection,
    readAt,
    nodeIndex,
    count,
    later,
  };
}

/** The batch as it would be if the scan had stopped before its first row. */
export function withoutRows(batch: Batch): Batch {
  const { from, passedBefore, pending, count } = batch;
  return { ...batch, runs: [], rows: "", count: 0, reached: from, passed: passedBefore, pending: pending + count };
}

/**
 * Leaves `start` and `end` out of the place before each batch that begins at zero, since a reader that has had nothing
 * of a range gets new ones when it returns. The last such batch keeps them, so that the token shows an unfinished sync.
 */
export function withBareBeginnings(batches: FirstBatches): FirstBatches {
  const isUnbegun = ({ count, from }: Batch): boolean => count > 0 && isZero(from.clock);
  const last = batches.findLastIndex(([, batch]) => isUnbegun(batch));
  return batches.map(([range, batch], at) => [
    range,
    at < last && isUnbegun(batch) ? { ...batch, from: BEGINNING } : batch,
  ]);
}

/** Joins two consecutive batches from one copy. The result keeps the `readAt` of the first while it has its rows. */
export function joinBatches(first: Batch, second: Batch): Batch {
  const { reached, passed, pending } = second;
  const runs = [...first.runs, ...second.runs];
  const count = first.count + second.count;
  const later = { readAt: second.readAt, count: second.count };
  return { ...first, runs, rows: first.rows + second.rows, count, reached, passed, pending, later };
}

/** When the oldest of a batch's last `left` rows was requested. */
export function readAtOf({ readAt, later }: Batch, left: number): number {
  return later && left <= later.count ? later.readAt : readAt;
}
