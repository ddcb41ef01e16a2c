/** Filters on ids. They give what a scan would, but find it through the documents' records. */
import { type BranchId, type Clock, DESIGN_PREFIX, idOf, isDesignId, nextTurn } from "@shardfeed/core";
import type { Copy } from "../copy/copy.js";
import { REPLACED_KEPT } from "../copy/documents.js";
import type { Scanned, Slice } from "../scan/scan.js";
import { ScanFilter } from "../scan/scan-filter.js";
import { readAll } from "../storage/store.js";
import { type Pass, reachedAt, scanBatch } from "./filter-pass.js";

interface Found {
  readonly seqs: ReadonlyMap<BranchId, number[]>;
  readonly owed: Clock;
}

const LOOK_UPS_AT_ONCE = 1000;
const ROWS_MAX = 2000;

export async function scanIds(pass: Pass, ids: readonly string[]): Promise<Scanned> {
  // At the end of a live feed there are fewer changes than ids.
  const found = (await pass.options.source.count(pass.from, pass.horizon)) >= ids.length && (await lookUp(pass, ids));
  if (found) return collect(pass, found);
  const wanted = new Set(ids);
  return scanFor(pass, (id) => wanted.has(id));
}

export async function scanDesign(pass: Pass): Promise<Scanned> {
  const { copy, from, horizon } = pass;
  if ((await pass.options.source.count(from, horizon)) <= copy.host.tuning.lookUps) return scanFor(pass, isDesignId);
  // The horizon is synced, so the store has a record of every document within it.
  const records = await readAll(copy.disk.store, copy.keys.document(DESIGN_PREFIX));
  copy.checkOpen();
  const ids = records.map(([name]) => DESIGN_PREFIX + name);
  const found = await lookUp(pass, ids);
  return found ? collect(pass, found) : scanFor(pass, isDesignId);
}

async function scanFor(pass: Pass, isWanted: (id: string) => boolean): Promise<Scanned> {
  const scanned = await scanBatch(pass, pass.options.whole);
  const slices = scanned.slices.map((slice) => ({
    ...slice,
    entries: slice.entries.filter(({ row }) => isWanted(idOf(row))),
  }));
  return { ...scanned, slices };
}

/** The documents' positions within the pass, or nothing if only a scan can find them all. */
async function lookUp({ copy, from, horizon }: Pass, ids: readonly string[]): Promise<Found | undefined> {
  const seqs = new Map<BranchId, number[]>();
  let owed = copy.log.meet(copy.durable, horizon);
  for (const [index, id] of ids.entries()) {
    if ((index + 1) % LOOK_UPS_AT_ONCE === 0) await pause(copy);
    const record = copy.documents.record(id);
    if (!record) continue;
    const { heads, replaced } = record;
    // The record may have forgotten an entry that nothing durable replaces.
    if (replaced.length === REPLACED_KEPT && !replaced.every((old) => copy.log.covers(copy.durable, ...old)))
      return undefined;
    for (const [branch, seq] of [...heads, ...replaced]) {
      if (copy.log.covers(horizon, branch, seq)) {
        if (!seqs.has(branch)) seqs.set(branch, []);
        if (!copy.log.covers(from, branch, seq)) seqs.get(branch)?.push(seq);
      } else if (copy.log.covers(copy.durable, branch, seq)) {
        // For its sake the record may have dropped an entry within the horizon.
        owed = copy.log.join(owed, { [branch]: seq });
      }
    }
  }
  return { seqs, owed };
}

async function pause(copy: Copy): Promise<void> {
  await nextTurn(copy.env);
  copy.checkOpen();
}

function collect(pass: Pass, found: Found): Scanned {
  const { copy, from, horizon, descending, options } = pass;
  const sieve = new ScanFilter(copy, { ...options, entries: ROWS_MAX });
  // What became durable during the look-ups is owed only where it hid something, or a busy feed would never end.
  sieve.owed = found.owed;
  const slices: Slice[] = [];
  const ahead = copy.log.stretches(from, horizon);
  let reached = descending ? horizon : from;
  for (const { branch, first, last } of descending ? ahead.reverse() : ahead) {
    const slice: Slice = { branch, from: reached, entries: [] };
    const seqs = (found.seqs.get(branch) ?? []).sort((a, b) => (descending ? b - a : a - b));
    const stop = seqs.find((seq) => {
      // One that is no head may have been swept.
      const isHead = copy.entries.heads.has(branch, seq);
      const entry = copy.entries.get([branch, seq]) ?? (isHead ? copy.entries.load([branch, seq]) : undefined);
      if (entry) sieve.sift(branch, [entry], slice.entries);
      return sieve.full;
    });
    slices.push(slice);
    reached = reachedAt(pass, slice, stop ?? (descending ? first : last));
    if (stop !== undefined) break;
  }
  return { slices, reached, owed: copy.log.join(sieve.owed, copy.sweeper.sweptFor) };
}
