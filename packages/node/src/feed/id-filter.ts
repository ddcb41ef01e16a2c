/** Filters on ids. They give what a scan would, but find it through the documents' records where that is cheaper. */
import { type BranchId, type Clock, DESIGN_PREFIX, idOf, isDesignId, yieldToEventLoop } from "@shardfeed/core";
import { REPLACED_KEPT } from "../copy/documents.js";
import type { Scanned, Slice } from "../scan/scan.js";
import { ScanFilter } from "../scan/scan-filter.js";
import { readAll } from "../storage/store.js";
import { reachedAt, scanCandidates, type ViewScan } from "./filter-scan.js";

interface Found {
  readonly seqs: ReadonlyMap<BranchId, number[]>;
  /** Covers the replacements of the entries that the records no longer list. */
  readonly skippedFor: Clock;
}

const LOOK_UPS_PER_TURN = 1000;
const ROWS_MAX = 2000;

export async function scanIds(viewScan: ViewScan, ids: readonly string[]): Promise<Scanned> {
  const { from, horizon, options, member } = viewScan;
  // At the end of a live feed there are fewer changes than ids, and a scan is cheaper. A member must also get removal
  // markers, which only a scan of their channels finds.
  const found = !member && (await options.source.count(from, horizon)) >= ids.length && (await lookUp(viewScan, ids));
  if (found) return readFound(viewScan, found);
  const wanted = new Set(ids);
  return scanFor(viewScan, (id) => wanted.has(id));
}

export async function scanDesign(viewScan: ViewScan): Promise<Scanned> {
  const { copy, from, horizon, options, member } = viewScan;
  if (member || (await options.source.count(from, horizon)) <= copy.host.tuning.lookUps)
    return scanFor(viewScan, isDesignId);
  // The horizon is synced, so the store has a record of every document within it.
  const records = await readAll(copy.storage.store, copy.storage.keys.document(DESIGN_PREFIX));
  const ids = records.map(([name]) => DESIGN_PREFIX + name);
  const found = await lookUp(viewScan, ids);
  return found ? readFound(viewScan, found) : scanFor(viewScan, isDesignId);
}

async function scanFor(viewScan: ViewScan, isWanted: (id: string) => boolean): Promise<Scanned> {
  const scanned = await scanCandidates(viewScan, viewScan.options.whole);
  const slices = scanned.slices.map((slice) => ({
    ...slice,
    entries: slice.entries.filter(({ row }) => isWanted(idOf(row))),
  }));
  return { ...scanned, slices };
}

/** The documents' positions between `from` and `horizon`, or undefined if only a scan can find them all. */
async function lookUp({ copy, from, horizon }: ViewScan, ids: readonly string[]): Promise<Found | undefined> {
  const { replica, documents } = copy;
  const { log } = replica;
  const seqs = new Map<BranchId, number[]>();
  // What becomes durable during the look-ups counts only where it hides an entry, or a busy feed would never end.
  let skippedFor = log.meet(replica.durable, horizon);
  for (const [index, id] of ids.entries()) {
    if ((index + 1) % LOOK_UPS_PER_TURN === 0) await yieldToEventLoop(replica.env);
    const record = documents.record(id);
    if (!record) continue;
    const { heads, replaced } = record;
    // A full record may have forgotten an entry that nothing durable replaces, and that must therefore be shown.
    if (replaced.length === REPLACED_KEPT && !replaced.every((old) => log.covers(replica.durable, ...old)))
      return undefined;
    for (const [branch, seq] of [...heads, ...replaced]) {
      if (log.covers(horizon, branch, seq)) {
        if (!seqs.has(branch)) seqs.set(branch, []);
        if (!log.covers(from, branch, seq)) seqs.get(branch)?.push(seq);
      } else if (log.covers(replica.durable, branch, seq)) {
        // Because of this entry, the record may no longer list one that is within the horizon.
        skippedFor = log.join(skippedFor, { [branch]: seq });
      }
    }
  }
  return { seqs, skippedFor };
}

function readFound(viewScan: ViewScan, found: Found): Scanned {
  const { copy, from, horizon, options } = viewScan;
  const { descending } = viewScan.view;
  const filter = new ScanFilter(copy, { ...options, entries: ROWS_MAX }, found.skippedFor);
  const slices: Slice[] = [];
  const stretches = copy.replica.log.stretches(from, horizon);
  let reached = descending ? horizon : from;
  for (const { branch, first, last } of descending ? stretches.reverse() : stretches) {
    const slice: Slice = { branch, from: reached, entries: [] };
    const seqs = (found.seqs.get(branch) ?? []).sort((a, b) => (descending ? b - a : a - b));
    const stoppedAt = seqs.find((seq) => {
      // A replaced entry may have been swept since the look-up. A head must be there, or the store is damaged.
      const entry =
        copy.entries.get([branch, seq]) ?? (copy.entries.heads.has(branch, seq) && copy.entries.load([branch, seq]));
      if (entry) filter.select(branch, [entry], slice.entries);
      return filter.full;
    });
    slices.push(slice);
    reached = reachedAt(viewScan, slice, stoppedAt ?? (descending ? first : last));
    if (stoppedAt !== undefined) break;
  }
  return { slices, reached, snapshotEnd: filter.snapshotEnd };
}
