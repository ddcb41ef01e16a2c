/** Chooses how to scan for a feed's filter, if it has one. */
import type { Scanned } from "../scan/scan.js";
import { scanByContent } from "./content-filter.js";
import { scanUnfiltered, type ViewScan } from "./filter-scan.js";
import { scanDesign, scanIds } from "./id-filter.js";

/** With a filter, the entries may be none although more are pending, or more than were asked for. */
export function scanView(viewScan: ViewScan): Promise<Scanned> {
  const { view, options } = viewScan;
  const { filter } = view;
  if (!filter || options.entries === 0) return scanUnfiltered(viewScan, options);
  if (filter.kind === "ids") return scanIds(viewScan, filter.ids);
  return filter.kind === "design" ? scanDesign(viewScan) : scanByContent(viewScan, filter);
}
