import type { DatabaseRecord } from "@shardfeed/core";
import type { Connection, Result } from "@shardfeed/wire";
import type { Router } from "../routing/router.js";

/** Never changed, because several feeds may be reading it. */
export interface Batch extends Result<"scan"> {
  readonly nodeIndex: number;
  readonly connection: Connection;
  /** When it was asked for. */
  readonly readAt: number;
  readonly count: number;
}

export function batchOf(
  scanned: Result<"scan">,
  router: Router,
  db: DatabaseRecord,
  connection: Connection,
  readAt: number,
): Batch {
  const count = scanned.runs.reduce((sum, { seqs }) => sum + seqs.length, 0);
  return { ...scanned, connection, readAt, nodeIndex: router.indexOf(db, connection.peer), count };
}

/** The batch as if it had been cut off before its first row. */
export function withoutRows(batch: Batch): Batch {
  const { from, passedBefore, pending, count } = batch;
  return { ...batch, runs: [], rows: "", count: 0, reached: from, passed: passedBefore, pending: pending + count };
}

/** One batch of two that follow each other, from one copy. It is as old as the first. */
export function joinBatches(first: Batch, second: Batch): Batch {
  const { reached, passed, pending } = second;
  const rows = {
    runs: [...first.runs, ...second.runs],
    rows: first.rows + second.rows,
    count: first.count + second.count,
  };
  return { ...first, ...rows, reached, passed, pending };
}
