/** A feed's filter, as `serveScan` sees it. */
import { type Clock, compileFields, ZERO } from "@shardfeed/core";
import type { View } from "@shardfeed/wire";
import type { Copy } from "../copy/copy.js";
import { type Scanned, type ScanOptions, scan, scanBackwards } from "../scan/scan.js";
import { scanJudged } from "./content-filter.js";
import type { Pass } from "./filter-pass.js";
import { scanDesign, scanIds } from "./id-filter.js";

/** As `scan`, but of the entries that pass the view's filter. They may be none, or more than asked for. */
export function scanView(copy: Copy, from: Clock, horizon: Clock, options: ScanOptions, view: View): Promise<Scanned> {
  return filtered({ copy, from, horizon, descending: false, options }, view) ?? scan(copy, from, horizon, options);
}

/** Likewise for `scanBackwards`. */
export function scanViewBackwards(copy: Copy, rest: Clock, options: ScanOptions, view: View): Promise<Scanned> {
  const pass = { copy, from: ZERO, horizon: rest, descending: true, options };
  return filtered(pass, view) ?? scanBackwards(copy, rest, options);
}

function filtered(pass: Pass, { filter, allLeaves }: View): Promise<Scanned> | undefined {
  if (!filter || pass.options.entries === 0) return undefined;
  if (filter.kind === "ids") return scanIds(pass, filter.ids).then(withoutEmptySlices);
  return (filter.kind === "design" ? scanDesign(pass) : scanJudged(pass, filter, allLeaves)).then(withoutEmptySlices);
}

function withoutEmptySlices(scanned: Scanned): Scanned {
  return { ...scanned, slices: scanned.slices.filter(({ entries }) => entries.length > 0) };
}

/** What becomes of a document's JSON before it is included in a row. */
export function projectionOf({ filter }: View): (document: string) => string {
  return filter?.kind === "selector" && filter.fields ? compileFields(filter.fields) : (document) => document;
}
