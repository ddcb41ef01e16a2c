/** A copy's entries, stored by position. It keeps the bitmaps, blob references and channel index in step with them. */
import { type BranchId, decodeRow, type Position, type Row, removalMarkerOf, type Stretch } from "@shardfeed/core";
import type { Blobs } from "./blobs.js";
import type { ChannelIndex } from "./channel-index.js";
import type { GroupCommit } from "./group-commit.js";
import type { CopyKeys } from "./keys.js";
import { PositionSet } from "./position-set.js";

/** An entry as it is stored. For a large entry `text` is only the row: see `EntryLog.loadRest`. */
export interface StoredEntry {
  readonly text: string;
  readonly row: Row;
}

export interface Budget {
  readonly entries: number;
  readonly bytes: number;
}

/** A longer entry keeps its tree and bodies under a key of their own, so that a scan of rows does not read them. */
const INLINE_LENGTH_MAX = 2048;
/** Enough for a full batch of ordinary documents. A batch of smaller documents takes several reads. */
const READ_ENTRIES_MAX = 640;

/** The attachments that the entries name. Most name none, for which `flatMap` would be several times as slow. */
export function blobsOf(entries: readonly StoredEntry[]): string[] {
  const blobs: string[] = [];
  for (const { row } of entries) if (row.extras.blobs) for (const blob of row.extras.blobs) blobs.push(blob);
  return blobs;
}

export class EntryLog {
  /** The entries that no other entry of their document implies. A scan returns them without a further look-up. */
  readonly heads: PositionSet;
  /** The heads that have had another head with the same leaves, as when a write was retried on a second copy. */
  readonly twins: PositionSet;

  constructor(
    private readonly disk: Pick<GroupCommit, "get" | "put" | "delete" | "store" | "fail">,
    private readonly keys: CopyKeys,
    private readonly indexes: { readonly blobs: Blobs; readonly channels: ChannelIndex },
    private readonly lookUpsMax: number,
  ) {
    this.heads = new PositionSet(disk, (branch, block) => keys.headBlock(branch, block));
    this.twins = new PositionSet(disk, (branch, block) => keys.twinBlock(branch, block));
  }

  /** Stores a whole entry, which becomes a head, or a removal marker, which does not. */
  put(branch: BranchId, { text, row }: StoredEntry): void {
    const { seq, extras } = row;
    const inline = text.length <= INLINE_LENGTH_MAX || row.isRemovalMarker;
    this.disk.put(this.keys.entry(branch, seq), inline ? text : text.slice(0, row.length));
    if (!inline) this.disk.put(this.keys.entryRest(branch, seq), text.slice(row.length));
    if (!row.isRemovalMarker) this.heads.set(branch, seq, true);
    if (extras.blobs) this.indexes.blobs.addRefs(extras.blobs, 1);
    this.indexChannels([branch, seq], row);
  }

  /** Adds an entry's postings to the channel index. It may be repeated. */
  indexChannels(position: Position, { extras }: Row): void {
    if (extras.channels) for (const channel of extras.channels) this.indexes.channels.add(channel, position, false);
    if (extras.removed) for (const channel of extras.removed) this.indexes.channels.add(channel, position, true);
  }

  get([branch, seq]: Position): StoredEntry | undefined {
    const text = this.disk.get(this.keys.entry(branch, seq));
    return text === undefined ? undefined : { text, row: decodeRow(text) };
  }

  /** As `get`, for an entry that must exist because an index refers to it. If it is missing, the node stops. */
  loadRow(position: Position): StoredEntry {
    return this.get(position) ?? this.#failMissing(position);
  }

  /** As `loadRow`, but loads the whole entry. */
  load(position: Position): StoredEntry {
    return this.loadRest(position[0], this.loadRow(position));
  }

  loadRest(branch: BranchId, stored: StoredEntry): StoredEntry {
    const { text, row } = stored;
    if (text.length > row.length || row.isRemovalMarker) return stored;
    const rest = this.disk.get(this.keys.entryRest(branch, row.seq)) ?? this.#failMissing([branch, row.seq]);
    return { text: text + rest, row };
  }

  /** Deletes an entry, given exactly as `get` returned it. If `removed` names channels, a removal marker is kept. */
  deleteEntry(branch: BranchId, { text, row }: StoredEntry, removed: readonly string[]): void {
    const { blobs, channels } = this.indexes;
    const { seq, extras } = row;
    blobs.addRefs(extras.blobs ?? [], -1);
    for (const channel of extras.channels ?? []) channels.delete(channel, [branch, seq], false);
    for (const channel of extras.removed ?? [])
      if (!removed.includes(channel)) channels.delete(channel, [branch, seq], true);
    if (text.length === row.length && !row.isRemovalMarker) this.disk.delete(this.keys.entryRest(branch, seq));
    if (removed.length > 0) this.disk.put(this.keys.entry(branch, seq), removalMarkerOf(row, removed).text);
    else this.disk.delete(this.keys.entry(branch, seq));
    this.heads.set(branch, seq, false);
    this.twins.set(branch, seq, false);
  }

  flush(): void {
    this.heads.flush();
    this.twins.flush();
  }

  /**
   * Reads entries from one end of a synced stretch: as many as the budget allows, and at least one if there are any.
   * `through` is the seq up to which the result is complete.
   */
  async read(stretch: Stretch, budget: Budget, reverse = false): Promise<{ entries: StoredEntry[]; through: number }> {
    const { branch, first, last } = stretch;
    let entries: StoredEntry[] = [];
    if (this.#prefersLookUps(stretch, budget, reverse)) {
      for (let [seq, bytes] = [reverse ? last : first, 0]; seq >= first && seq <= last; seq += reverse ? -1 : 1) {
        const entry = this.get([branch, seq]);
        if (!entry) continue;
        bytes += entry.text.length;
        if (entries.push(entry) >= budget.entries || bytes > budget.bytes) break;
      }
    } else {
      const range = { gte: this.keys.entry(branch, first), lt: this.keys.entry(branch, last + 1) };
      const limit = Math.min(budget.entries, READ_ENTRIES_MAX);
      const texts = await this.disk.store.values({ ...range, reverse, limit, bytesMax: budget.bytes });
      entries = texts.map((text) => ({ text, row: decodeRow(text) }));
    }
    const through = entries.at(-1)?.row.seq ?? (reverse ? first : last);
    this.#checkNoHeadMissing(reverse ? { branch, first: through, last } : { branch, first, last: through }, entries);
    return { entries, through };
  }

  /** Look-ups beat an iterator if few seqs need trying: in a short stretch, or for a small budget among dense heads. */
  #prefersLookUps({ branch, first, last }: Stretch, { entries }: Budget, reverse: boolean): boolean {
    const { lookUpsMax } = this;
    if (last - first < lookUpsMax) return true;
    return !reverse && entries <= lookUpsMax && this.heads.count(branch, first, first + lookUpsMax - 1) >= entries;
  }

  /** A damaged store can omit keys silently, so each read is checked against the bitmap of heads. */
  #checkNoHeadMissing({ branch, first, last }: Stretch, entries: readonly StoredEntry[]): void {
    let heads = 0;
    for (const { row } of entries) if (this.heads.has(branch, row.seq)) heads++;
    if (heads === this.heads.count(branch, first, last)) return;
    for (let seq = first; seq <= last; seq++) if (this.heads.has(branch, seq)) this.load([branch, seq]);
  }

  #failMissing([branch, seq]: Position): never {
    const error = new Error(`the data is damaged: entry ${seq} of branch ${branch} is missing`);
    this.disk.fail(error);
    throw error;
  }
}
