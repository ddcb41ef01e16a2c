/**
 * Mends a copy that release 0.1.0 left torn. When that release stopped in an orderly way, its last commit could hold a
 * sweep, a purge or an append without the copy's state and bitmaps that go with it. The entries and the documents'
 * records in such a commit are whole, so everything else can be worked out from them again.
 */
import { idOf, type Position, ZERO } from "@shardfeed/core";
import { pagesOf } from "../storage/store.js";
import type { Copy } from "./copy.js";
import { decodeRecord } from "./documents.js";
import type { CopyState } from "./state.js";

/** Call before the copies start. Each is mended within one commit, so a crash leaves it to be mended again. */
export async function healTornStops(copies: readonly Copy[], mayBeTorn: boolean): Promise<void> {
  for (const copy of copies) {
    // Only then can a count be wrong, and counting reads the whole copy.
    const isTorn = mayBeTorn && (isPurging(copy) || !strayPositions(copy).next().done);
    const counts = isTorn ? await recount(copy) : undefined;
    const sweeps = passFinishedSweeps(copy);
    if (!isTorn && sweeps === 0) continue;
    Object.assign(copy.state, counts);
    const mended = isTorn && { tombstones: forgetPurgedHeads(copy), entries: adoptAppends(copy) };
    const fields = { database: copy.database.name, range: copy.range, sweeps, ...mended };
    copy.env.log.info(fields, "mended what an earlier release may have left half written when it stopped");
    copy.touch();
  }
}

function isPurging({ state, log }: Copy): boolean {
  return !log.includes(state.purged, state.trimmed) && log.includes(state.applied, state.trimmed);
}

/** The stored entries that lie beyond the copy's clock. */
function* strayPositions({ log, state, entries }: Copy): Generator<Position, void> {
  for (const { uuid, first } of log.all) {
    for (let seq = (log.seqOn(state.applied, uuid) || first - 1) + 1; entries.get([uuid, seq]); seq++)
      yield [uuid, seq];
  }
}

/** A sweep's key is deleted in the commit that carries it out, so a sweep without one has been done. */
function passFinishedSweeps({ disk, keys, state }: Copy): number {
  const first = state.sweepFirst;
  while (state.sweepFirst < state.sweepNext && disk.get(keys.sweep(state.sweepFirst)) === undefined) state.sweepFirst++;
  return state.sweepFirst - first;
}

/** A purge may have deleted tombstones that the bitmaps still list. */
function forgetPurgedHeads(copy: Copy): number {
  const { state, entries, log } = copy;
  if (!isPurging(copy)) return 0;
  // Its notes of what it dropped may be lost too, so this copy can no longer spare any reader a 410.
  state.unseen = log.join(state.unseen, state.trimmed);
  state.droppedAt = Math.floor(copy.env.date());
  let forgotten = 0;
  for (const { branch, first, last } of log.stretches(state.purged, state.trimmed).slice(0, 1)) {
    for (let seq = first; seq <= last; seq++) {
      if (!entries.heads.has(branch, seq) || entries.get([branch, seq])) continue;
      entries.heads.set(branch, seq, false);
      forgotten++;
    }
  }
  return forgotten;
}

/** Takes the stray entries in, since the documents' records already name them. */
function adoptAppends(copy: Copy): number {
  const { state, log, entries } = copy;
  const strays = [...strayPositions(copy)];
  for (const position of strays) {
    const row = entries.row(position);
    for (const channel of row.extras.channels ?? []) copy.channels.add(channel, position, false);
    for (const channel of row.extras.removed ?? []) copy.channels.add(channel, position, true);
    state.applied = log.join(state.applied, { [position[0]]: position[1] });
  }
  if (strays.length > 0) markHeads(copy);
  return strays.length;
}

/** Makes the bitmap of heads agree with the records. The entries that the strays replaced may lie anywhere. */
function markHeads({ state, log, entries, documents, sweeper }: Copy): void {
  for (const { branch, first, last } of log.stretches(ZERO, state.applied)) {
    for (let seq = first; seq <= last; seq++) {
      const row = entries.get([branch, seq])?.row;
      if (!row || row.isRemovalMarker) continue;
      const isHead = documents.record(idOf(row))?.heads.some((head) => head[0] === branch && head[1] === seq) ?? false;
      entries.heads.set(branch, seq, isHead);
      if (!isHead) sweeper.order([branch, seq]);
    }
  }
}

async function recount({ disk, keys }: Copy): Promise<Partial<CopyState>> {
  const counts = { documents: 0, deleted: 0, bodyBytes: 0, splits: 0 };
  for await (const page of pagesOf(disk.store, keys.document(""))) {
    for (const { heads, deleted, bytes, split } of page.map(([, text]) => decodeRecord(text))) {
      if (heads.length === 0) continue;
      counts[deleted ? "deleted" : "documents"]++;
      counts.bodyBytes += deleted ? 0 : bytes;
      counts.splits += Number(split);
    }
  }
  return counts;
}
