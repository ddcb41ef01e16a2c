/** The text that names a batch. It holds the `q` of its day, so that it still tells its documents after a split. */
import { badRequest } from "@shardfeed/core";

export interface BatchName {
  readonly range: number;
  readonly q: number;
  readonly leaseId: string;
}

export function formatBatchName({ range, q, leaseId }: BatchName): string {
  return `${range}-${q}-${leaseId}`;
}

export function parseBatchName(batch: string): BatchName {
  const [, range, q, leaseId] = /^(\d{1,3})-(\d{1,3})-([0-9a-f]{16})$/.exec(batch) ?? [];
  if (!leaseId) throw badRequest("`batch` must be the text that `_take` gave.");
  return { range: Number(range), q: Number(q), leaseId };
}
