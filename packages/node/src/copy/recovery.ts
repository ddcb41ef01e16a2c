/**
 * Repairs a copy that release 0.1.0 left half written. When that release stopped in an orderly way, its last commit
 * could hold a sweep, a purge or an append without the copy's state and bitmaps that go with it. The entries and the
 * documents' records in such a commit are whole, so everything else can be worked out from them again.
 */
import { idOf, isPurged, type Position, ZERO } from "@shardfeed/core";
import { readPages } from "../storage/store.js";
import type { Copy } from "./copy.js";
import { countDocument, decodeRecord } from "./documents.js";
import type { DocumentCounts } from "./stored-state.js";

type Parts = Pick<Copy, "replica" | "storage" | "entries" | "documents" | "sweeps">;

/** Call before the copies start. Each is repaired within one commit, so after a crash the repair is made again. */
export async function recoverCopies(copies: readonly Parts[], mayBeTorn: boolean): Promise<void> {
  for (const copy of copies) {
    const { database, range, env } = copy.replica;
    // Counting reads the whole copy, so it is done only where a count can be wrong.
    const isTorn = mayBeTorn && (wasPurging(copy) || !unrecordedPositions(copy).next().done);
    if (isTorn) Object.assign(copy.documents.counts, await recount(copy));
    const sweeps = copy.sweeps.skipFinished();
    if (!isTorn && sweeps === 0) continue;
    const repaired = isTorn && { tombstones: forgetPurgedHeads(copy), entries: recoverEntries(copy) };
    const fields = { database: database.name, range, sweeps, ...repaired };
    env.log.info(fields, "mended what an earlier release may have left half written when it stopped");
    copy.storage.markDirty();
  }
}

function wasPurging({ replica }: Parts): boolean {
  return !isPurged(replica.state) && replica.hasApplied(replica.trimmed);
}

/** The stored entries that lie beyond the copy's stored clock. */
function* unrecordedPositions({ replica: { log, applied }, entries }: Parts): Generator<Position, void> {
  for (const { uuid, first } of log.all) {
    for (let seq = (log.seqOn(applied, uuid) || first - 1) + 1; entries.get([uuid, seq]); seq++) yield [uuid, seq];
  }
}

/** A purge may have deleted tombstones that the bitmap of heads still lists. */
function forgetPurgedHeads(copy: Parts): number {
  const { replica, entries } = copy;
  if (!wasPurging(copy)) return 0;
  replica.apply({ kind: "forgetTrimHistory", time: Math.floor(replica.env.date()) });
  let forgotten = 0;
  for (const { branch, first, last } of replica.log.stretches(replica.state.purged, replica.trimmed).slice(0, 1)) {
    for (let seq = first; seq <= last; seq++) {
      if (!entries.heads.has(branch, seq) || entries.get([branch, seq])) continue;
      entries.heads.set(branch, seq, false);
      forgotten++;
    }
  }
  return forgotten;
}

/** Takes the unrecorded entries into the clock and the indexes, since the documents' records already name them. */
function recoverEntries(copy: Parts): number {
  const { replica, entries } = copy;
  const found = [...unrecordedPositions(copy)];
  for (const position of found) {
    entries.indexChannels(position, entries.loadRow(position).row);
    replica.apply({ kind: "recoverEntries", clock: { [position[0]]: position[1] } });
  }
  if (found.length > 0) rebuildHeads(copy);
  return found.length;
}

/** Makes the bitmap of heads agree with the records. The entries that the recovered ones replaced may lie anywhere. */
function rebuildHeads({ replica, entries, documents, sweeps }: Parts): void {
  for (const { branch, first, last } of replica.log.stretches(ZERO, replica.applied)) {
    for (let seq = first; seq <= last; seq++) {
      const row = entries.get([branch, seq])?.row;
      if (!row || row.isRemovalMarker) continue;
      const isHead = documents.record(idOf(row))?.heads.some((head) => head[0] === branch && head[1] === seq) ?? false;
      entries.heads.set(branch, seq, isHead);
      if (!isHead) sweeps.add([branch, seq]);
    }
  }
}

async function recount({ storage }: Parts): Promise<DocumentCounts> {
  const counts = { live: 0, deleted: 0, bodyBytes: 0, needingMerge: 0 };
  for await (const page of readPages(storage.store, storage.keys.document(""))) {
    for (const record of page.map(([, text]) => decodeRecord(text)))
      if (record.heads.length > 0) countDocument(counts, record, 1);
  }
  return counts;
}
