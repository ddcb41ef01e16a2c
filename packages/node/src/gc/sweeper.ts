/**
 * Deletes what no scan shows any more. To *sweep* is to delete an entry that a durable one has replaced (rule 4), and
 * to *purge* is to delete a tombstone or a removal that has been trimmed (rule 9).
 */
import { type BranchId, idOf, isPurged, mayPurge, maySweep, type Position, postingCount } from "@shardfeed/core";
import type { CopyStorage } from "../copy/copy-storage.js";
import type { DocumentIndex } from "../copy/documents.js";
import type { Replica } from "../copy/replica.js";
import type { ChannelIndex } from "../storage/channel-index.js";
import type { EntryLog, StoredEntry } from "../storage/entry-log.js";
import type { Garbage, SweepQueue } from "./sweep-queue.js";

interface Parts {
  readonly replica: Replica;
  readonly storage: CopyStorage;
  readonly entries: EntryLog;
  readonly channels: Pick<ChannelIndex, "has" | "delete" | "trim">;
  readonly sweeps: SweepQueue;
  readonly documents: Pick<DocumentIndex, "record" | "forget" | "isDurablyReplaced">;
}

const DELETIONS_MAX = 1000;
const PURGE_BUDGET = { entries: 2000, bytes: 1024 * 1024 };

/** An entry is swept once for all its channels, since each sweep of it costs as much as it has removals. */
function groupByEntry(garbage: readonly Garbage[]): Iterable<{ position: Position; channels: Set<string> }> {
  const entries = new Map<string, { position: Position; channels: Set<string> }>();
  for (const [branch, seq, channel] of garbage) {
    const entry = entries.get(branch + seq) ?? { position: [branch, seq], channels: new Set() };
    entries.set(branch + seq, entry);
    if (channel !== undefined) entry.channels.add(channel);
  }
  return entries.values();
}

export class Sweeper {
  /** When a replaced entry was last deleted, by the monotonic clock. */
  sweptAt = Number.NEGATIVE_INFINITY;

  constructor(private readonly parts: Parts) {}

  get hasWork(): boolean {
    const { replica, sweeps } = this.parts;
    return !sweeps.isEmpty || (!isPurged(replica.state) && mayPurge(replica));
  }

  /** Does a bounded amount of work, and tells whether it found any. */
  async step(): Promise<boolean> {
    const swept = this.parts.storage.atomically(() => this.#sweep());
    return (await this.#purge()) || swept;
  }

  #sweep(): boolean {
    const { replica, sweeps } = this.parts;
    let deletions = 0;
    while (!sweeps.isEmpty && deletions < DELETIONS_MAX) {
      const { clock, needless } = sweeps.oldest();
      if (!maySweep(replica, clock)) break;
      for (const { position, channels } of groupByEntry(needless)) deletions += this.#sweepEntry(position, channels);
      sweeps.removeOldest();
      replica.apply({ kind: "sweep", clock });
    }
    if (deletions > 0) this.sweptAt = replica.env.now();
    return deletions > 0;
  }

  /** `superseded` names the channels whose removals at this entry can go. Returns about how many keys were deleted. */
  #sweepEntry(position: Position, superseded: ReadonlySet<string>): number {
    const { entries, channels } = this.parts;
    const entry = entries.get(position);
    // Some of the entry's removals may have been swept or trimmed while it was a head.
    const remains = (channel: string): boolean => !superseded.has(channel) && channels.has(channel, position, true);
    // The entry can still be a head, on a copy that is catching up and has only removal markers of the later ones.
    if (entry && !entries.heads.has(...position))
      entries.deleteEntry(position[0], entry, entry.row.extras.removed?.filter(remains) ?? []);
    else for (const channel of superseded) channels.delete(channel, position, true);
    return Math.max(1, entry ? postingCount(entry.row) : superseded.size);
  }

  async #purge(): Promise<boolean> {
    const { replica, storage, entries } = this.parts;
    const [stretch] = mayPurge(replica) ? replica.log.stretches(replica.state.purged, replica.trimmed) : [];
    if (!stretch) return false;
    const { branch } = stretch;
    const found = await entries.read(stretch, PURGE_BUDGET);
    // A loss can take a trim back while the entries are being read.
    if (!replica.log.covers(replica.trimmed, branch, found.through)) return true;
    storage.atomically(() => {
      let { through } = found;
      let postings = 0;
      for (const { row } of found.entries) {
        const isPlainHead = entries.heads.has(branch, row.seq) && !row.deleted && !row.extras.removed;
        // It is read again because it may have been swept meanwhile.
        const entry = isPlainHead ? undefined : entries.get([branch, row.seq]);
        if (!entry) continue;
        this.#purgeEntry(branch, entry);
        postings += postingCount(row);
        if (postings < DELETIONS_MAX) continue;
        through = row.seq;
        break;
      }
      replica.apply({ kind: "purge", position: [branch, through] });
    });
    return true;
  }

  #purgeEntry(branch: BranchId, entry: StoredEntry): void {
    const { replica, storage, entries, documents, channels } = this.parts;
    const { seq, time, born, deleted, extras, isRemovalMarker } = entry.row;
    const position: Position = [branch, seq];
    const id = idOf(entry.row);
    const record = documents.record(id);
    const isHead = entries.heads.has(branch, seq);
    // A replaced entry that still awaits its sweep goes now, since it must not outlive the tombstone that hides it.
    const isReplaced = !isHead && (!record || isRemovalMarker || documents.isDurablyReplaced(position, record));
    if ((deleted && !isReplaced) || extras.removed)
      replica.apply({ kind: "purgeEntry", position, born, time: Math.min(time, replica.env.date()) });
    for (const channel of extras.removed ?? []) channels.trim(channel, position);
    if (isReplaced || (isHead && deleted)) entries.deleteEntry(branch, entry, []);
    if (isHead && deleted) storage.garbageBytes += entry.text.length;
    if (record) documents.forget(id, record, position, isHead && deleted);
  }
}
