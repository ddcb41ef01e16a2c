/** What all kinds of filter share: the description of one batch's scan, in either direction. */
import type { Clock } from "@shardfeed/core";
import type { View } from "@shardfeed/wire";
import type { Copy } from "../copy/copy.js";
import { type Scanned, type ScanOptions, type Slice, scan, scanBackwards } from "../scan/scan.js";
import type { ScanParts } from "../scan/scan-filter.js";
import type { MemberView, Shown } from "./member-view.js";

export type FilterParts = ScanParts & Pick<Copy, "storage" | "host">;

export interface ViewScan {
  readonly copy: FilterParts;
  /** Zero when the view is descending. */
  readonly from: Clock;
  /** When the view is descending, what remains to be read. */
  readonly horizon: Clock;
  readonly options: ScanOptions;
  readonly view: View;
  /** Set for a reader who is restricted, or whose channels are changing. Every entry must then pass through it. */
  readonly member: MemberView | undefined;
}

/** An entry that a filter has let through. */
export interface Matched extends Shown {
  /** The leaves to list, if only some of them matched. */
  readonly revs?: readonly string[];
}

const BATCH_ENTRIES = 2000;
const BATCH_BYTES_MAX = 256 * 1024;
/** For a selector whose reader wants a full batch of rows. A script is slower, and may leave most of a batch unread. */
const LONG_BATCH_BYTES_MAX = 1024 * 1024;
/** By what factor the rows may exceed what the coordinator asked for, if every one of them matches. */
const OVERSHOOT_MAX = 4;

export function scanUnfiltered(
  { copy, from, horizon, view, member }: ViewScan,
  options: ScanOptions,
): Promise<Scanned> {
  const scanning = view.descending ? scanBackwards(copy, horizon, options) : scan(copy, from, horizon, options);
  if (!member) return scanning;
  return scanning.then((scanned) => ({ ...scanned, slices: member.show(scanned.slices, options.whole) }));
}

/** Scans a full batch whatever the reader's limit, because few of its entries may match. */
export function scanCandidates(viewScan: ViewScan, whole: boolean): Promise<Scanned> {
  const { view, options } = viewScan;
  const isLong = view.filter?.kind === "selector" && options.entries >= BATCH_ENTRIES;
  const bytes = Math.min(isLong ? LONG_BATCH_BYTES_MAX : BATCH_BYTES_MAX, OVERSHOOT_MAX * options.bytes);
  return scanUnfiltered(viewScan, { ...options, entries: BATCH_ENTRIES, bytes, whole });
}

/** The clock reached once the entry at `seq` has been dealt with. */
export function reachedAt({ copy, view }: ViewScan, { branch, from }: Slice, seq: number): Clock {
  return view.descending ? copy.replica.log.before(from, [branch, seq]) : { ...from, [branch]: seq };
}
