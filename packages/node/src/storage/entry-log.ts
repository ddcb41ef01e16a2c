import { type BranchId, decodeRow, type Position, type Row, removalMarkerOf, type Stretch } from "@shardfeed/core";
import type { Blobs } from "./blobs.js";
import type { ChannelIndex } from "./channel-index.js";
import type { GroupCommit } from "./group-commit.js";
import type { CopyKeys } from "./keys.js";
import { PositionSet } from "./position-set.js";

/** An entry as the log holds it: `text` may be only the row. See `whole`. */
export interface Stored {
  readonly text: string;
  readonly row: Row;
}

/** What is kept in step with the entries. */
interface Indexes {
  readonly blobs: Blobs;
  readonly channels: ChannelIndex;
}

export interface Budget {
  readonly entries: number;
  readonly bytes: number;
}

/** A longer entry keeps its tree and bodies under a key of their own, so that a scan of rows does not read them. */
const INLINE_LENGTH_MAX = 2048;
/** A batch of ordinary documents. One of smaller documents takes several reads. */
const READ_ENTRIES_MAX = 640;

/** A copy's entries by position. */
export class EntryLog {
  /** The entries that no other implies. A scan shows them without a look-up, and `pending` counts them. */
  readonly heads: PositionSet;
  /** The heads that have had another with the same leaves, as when a write was retried on a second copy. */
  readonly twins: PositionSet;
  readonly #disk: GroupCommit;
  readonly #keys: CopyKeys;
  readonly #indexes: Indexes;
  readonly #lookUpsMax: number;

  constructor(disk: GroupCommit, keys: CopyKeys, indexes: Indexes, lookUpsMax: number) {
    this.#indexes = indexes;
    this.#lookUpsMax = lookUpsMax;
    this.heads = new PositionSet(disk, (branch, block) => keys.headBlock(branch, block));
    this.twins = new PositionSet(disk, (branch, block) => keys.twinBlock(branch, block));
    this.#disk = disk;
    this.#keys = keys;
  }

  /** Stores a whole entry as a head, or a stub. */
  put(branch: BranchId, { text, row }: Stored): void {
    const { seq, extras } = row;
    const inline = text.length <= INLINE_LENGTH_MAX || extras.stub;
    this.#disk.put(this.#keys.entry(branch, seq), inline ? text : text.slice(0, row.length));
    if (!inline) this.#disk.put(this.#keys.beside(branch, seq), text.slice(row.length));
    if (!extras.stub) this.heads.set(branch, seq, true);
    if (extras.blobs) this.#indexes.blobs.addRefs(extras.blobs, 1);
    if (extras.channels)
      for (const channel of extras.channels) this.#indexes.channels.add(channel, [branch, seq], false);
    if (extras.removed) for (const channel of extras.removed) this.#indexes.channels.add(channel, [branch, seq], true);
  }

  get([branch, seq]: Position): Stored | undefined {
    const text = this.#disk.get(this.#keys.entry(branch, seq));
    return text === undefined ? undefined : { text, row: decodeRow(text) };
  }

  /** The row of an entry that the copy's indexes name. */
  row(position: Position): Row {
    return (this.get(position) ?? this.#missing(position)).row;
  }

  /** The whole of such an entry. */
  load(position: Position): Stored {
    return this.whole(position[0], this.get(position) ?? this.#missing(position));
  }

  whole(branch: BranchId, stored: Stored): Stored {
    const { text, row } = stored;
    if (text.length > row.length || row.isRemovalMarker) return stored;
    return {
      text: text + (this.#disk.get(this.#keys.beside(branch, row.seq)) ?? this.#missing([branch, row.seq])),
      row,
    };
  }

  /** Deletes an entry, as `get` has just given it, but for a stub that tells of these removals, if there are any. */
  reduce(branch: BranchId, { text, row }: Stored, removed: readonly string[]): void {
    const { blobs, channels } = this.#indexes;
    const { seq, extras } = row;
    blobs.addRefs(extras.blobs ?? [], -1);
    for (const channel of extras.channels ?? []) channels.delete(channel, [branch, seq], false);
    for (const channel of extras.removed ?? [])
      if (!removed.includes(channel)) channels.delete(channel, [branch, seq], true);
    if (text.length === row.length && !extras.stub) this.#disk.delete(this.#keys.beside(branch, seq));
    if (removed.length > 0) this.#disk.put(this.#keys.entry(branch, seq), removalMarkerOf(row, removed).text);
    else this.#disk.delete(this.#keys.entry(branch, seq));
    this.heads.set(branch, seq, false);
    this.twins.set(branch, seq, false);
  }

  flush(): void {
    this.heads.flush();
    this.twins.flush();
    this.#indexes.channels.flush();
  }

  /**
   * Entries from one end of a synced stretch, as many as the budget allows and at least one if there is one, and the
   * seq up to which there are no others.
   */
  async read(stretch: Stretch, budget: Budget, reverse = false): Promise<{ entries: Stored[]; through: number }> {
    const { branch, first, last } = stretch;
    let entries: Stored[] = [];
    if (this.#suitsLookUps(stretch, budget, reverse)) {
      for (let [seq, bytes] = [reverse ? last : first, 0]; seq >= first && seq <= last; seq += reverse ? -1 : 1) {
        const entry = this.get([branch, seq]);
        if (!entry) continue;
        bytes += entry.text.length;
        if (entries.push(entry) >= budget.entries || bytes > budget.bytes) break;
      }
    } else {
      const range = { gte: this.#keys.entry(branch, first), lt: this.#keys.entry(branch, last + 1) };
      const limit = Math.min(budget.entries, READ_ENTRIES_MAX);
      const texts = await this.#disk.store.values({ ...range, reverse, limit, bytesMax: budget.bytes });
      entries = texts.map((text) => ({ text, row: decodeRow(text) }));
    }
    const through = entries.at(-1)?.row.seq ?? (reverse ? first : last);
    this.#checkWhole(reverse ? { branch, first: through, last } : { branch, first, last: through }, entries);
    return { entries, through };
  }

  /** Whether few seqs will have to be tried: the stretch is short, or the budget small and the heads close together. */
  #suitsLookUps({ branch, first, last }: Stretch, { entries }: Budget, reverse: boolean): boolean {
    const most = this.#lookUpsMax;
    if (last - first < most) return true;
    return !reverse && entries <= most && this.heads.count(branch, first, first + most - 1) >= entries;
  }

  /** A damaged store can leave out keys without a word, and a feed must never pass over a change. */
  #checkWhole({ branch, first, last }: Stretch, entries: readonly Stored[]): void {
    let heads = 0;
    for (const { row } of entries) if (this.heads.has(branch, row.seq)) heads++;
    if (heads === this.heads.count(branch, first, last)) return;
    for (let seq = first; seq <= last; seq++) if (this.heads.has(branch, seq)) this.load([branch, seq]);
  }

  #missing([branch, seq]: Position): never {
    const error = new Error(`the data is damaged: entry ${seq} of branch ${branch} is missing`);
    this.#disk.fail(error);
    throw error;
  }
}
