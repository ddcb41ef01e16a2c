/** What the kinds of filter have in common: one batch's way through the log, in either direction. */
import type { Clock } from "@shardfeed/core";
import type { Copy } from "../copy/copy.js";
import { type Scanned, type ScanOptions, type Slice, scan, scanBackwards } from "../scan/scan.js";
import type { Stored } from "../storage/entry-log.js";

export interface Pass {
  readonly copy: Copy;
  /** Zero when descending. */
  readonly from: Clock;
  /** When descending, what remains to be read. */
  readonly horizon: Clock;
  readonly descending: boolean;
  readonly options: ScanOptions;
}

/** An entry that a filter has let through. */
export interface Passed extends Stored {
  /** The leaves to list, if only some of them passed. */
  readonly revs?: readonly string[];
}

const BATCH_ENTRIES = 2000;
const BATCH_BYTES_MAX = 256 * 1024;
/** How far the rows may exceed what the coordinator asked for, if every one passes. */
const OVERSHOOT_MAX = 4;

/** A full batch whatever the limit, because few of its entries may pass. */
export function scanBatch({ copy, from, horizon, descending, options }: Pass, whole: boolean): Promise<Scanned> {
  const bytes = Math.min(BATCH_BYTES_MAX, OVERSHOOT_MAX * options.bytes);
  const batch = { ...options, entries: BATCH_ENTRIES, bytes, whole };
  return descending ? scanBackwards(copy, horizon, batch) : scan(copy, from, horizon, batch);
}

/** The clock reached once the entry at `seq` has been dealt with. */
export function reachedAt({ copy, descending }: Pass, { branch, from }: Slice, seq: number): Clock {
  return descending ? copy.log.before(from, [branch, seq]) : { ...from, [branch]: seq };
}
