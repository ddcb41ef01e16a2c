import {
  type BranchId,
  type Clock,
  decodeLeaves,
  decodeRow,
  encodeEntry,
  idOf,
  isOutstanding,
  type Leaf,
  mergeTrees,
  nextRemovals,
  type Position,
  type Removal,
  type Row,
  repeats,
  replacementOf,
  revOf,
  sameLeaves,
  UNSTAMPED,
} from "@shardfeed/core";
import type { Stored } from "../storage/entry-log.js";
import type { KeyFamily } from "../storage/key-family.js";
import type { Copy } from "./copy.js";

/** What the heads say together. */
interface Summary {
  /** Of the winner. */
  readonly rev: string;
  readonly deleted: boolean;
  readonly bytes: number;
  /** Whether the heads have different leaves. */
  readonly split: boolean;
}

interface Positions {
  /** In scan order. None while a copy that is catching up has only stubs of the document. */
  readonly heads: readonly Position[];
  /** The latest entries that are no heads, while no durable entry is known to imply them. */
  readonly replaced: readonly Position[];
  readonly removals: readonly Removal[];
}

/** What a copy knows of a document without reading its entries. */
export type DocumentRecord = Summary & Positions;

type StoredRecord = [
  rev: string,
  flags: number,
  bytes: number,
  heads: Positions["heads"],
  replaced: Positions["replaced"],
  removals: Positions["removals"],
];

const NO_POSITIONS: Positions = { heads: [], replaced: [], removals: [] };
const [DELETED, SPLIT] = [1, 2];
/** Forgetting one only means that a scan shows it until it is swept. */
export const REPLACED_KEPT = 32;

export function decodeRecord(text: string): DocumentRecord {
  const [rev, flags, bytes, heads, replaced, removals] = JSON.parse(text) as StoredRecord;
  return { rev, deleted: (flags & DELETED) !== 0, bytes, heads, replaced, removals, split: (flags & SPLIT) !== 0 };
}

/** A copy's entries by document: which are the heads, and what they say together. */
export class Documents {
  readonly #copy: Copy;
  readonly #records: KeyFamily;

  constructor(copy: Copy, records: KeyFamily) {
    this.#copy = copy;
    this.#records = records;
  }

  record(id: string): DocumentRecord | undefined {
    const text = this.#records.get(id);
    return text === undefined ? undefined : decodeRecord(text);
  }

  /** The merged heads. */
  leaves(record: DocumentRecord | undefined): readonly Leaf[] {
    return record ? mergeTrees(this.#trees(record.heads)) : [];
  }

  /** The merged heads, as one entry. */
  merged(id: string, record: DocumentRecord): Stored {
    if (record.heads.length === 1) return this.#copy.entries.load(record.heads[0] as Position);
    const text = encodeEntry(UNSTAMPED, id, this.leaves(record));
    return { text, row: decodeRow(text) };
  }

  /** Rule 4: the durable entry, if any, that makes this entry of the document needless. */
  replacementOf(position: Position, { heads, replaced }: DocumentRecord): Position | undefined {
    return replacementOf(this.#copy.log, position, [...heads, ...replaced], this.#copy.durable);
  }

  /** Whether a reader with this clock already has all that a head says, from another head. */
  isRepeat(branch: BranchId, row: Row, clock: Clock): boolean {
    const { log, entries } = this.#copy;
    const record = entries.twins.has(branch, row.seq) ? this.record(idOf(row)) : undefined;
    if (!record || record.split || !entries.heads.has(branch, row.seq)) return false;
    return record.heads.some(
      (twin) =>
        twin[0] !== branch &&
        this.#copy.log.covers(clock, ...twin) &&
        repeats(log, [branch, row.seq], row.previous, twin),
    );
  }

  /** Stores a stub, or a whole entry as a head, unless the document already has it. */
  add(branch: BranchId, entry: Stored, id: string, before: DocumentRecord | undefined): void {
    const { log, entries, sweeper, durable } = this.#copy;
    const { seq, extras } = entry.row;
    const position: Position = [branch, seq];
    const isKnown = (head: Position): boolean => log.compare(head, position) === 0 || log.implies(head, position);
    if (extras.stub ? entries.get(position) : before?.heads.some(isKnown)) return;
    entries.put(branch, entry);

    let { heads, replaced, removals } = before ?? NO_POSITIONS;
    if (removals.length > 0 || extras.removed) {
      const next = nextRemovals(log, removals, position, extras, durable);
      for (const removal of next.superseded) sweeper.order(removal);
      removals = next.removals;
    }
    if (!extras.stub && before) {
      const implied = heads.filter((head) => log.implies(position, head));
      for (const head of implied) this.#replace(id, head, entry.row);
      heads = [...heads.filter((head) => !implied.includes(head)), position].sort((a, b) => log.compare(a, b));
      replaced = [...replaced.filter((old) => !this.replacementOf(old, before)), ...implied].slice(-REPLACED_KEPT);
    } else if (!extras.stub) {
      heads = [position];
    }
    this.#save(id, before, { heads, replaced, removals }, extras.stub ? undefined : entry);
  }

  /** Takes an entry's removals out of the record after a trim, and with `asHead` the entry too. */
  forget(id: string, before: DocumentRecord, [branch, seq]: Position, asHead: boolean): void {
    const isOther = (other: Position | Removal): boolean => other[0] !== branch || other[1] !== seq;
    const heads = asHead ? before.heads.filter(isOther) : before.heads;
    const removals = before.removals.filter(
      (removal) => isOther(removal) && isOutstanding(this.#copy.log, removal, this.#copy.durable),
    );
    this.#save(id, before, { heads, replaced: before.replaced, removals }, undefined);
  }

  close(): void {
    this.#records.close();
  }

  #replace(id: string, head: Position, successor: Row): void {
    const { entries, retired, sweeper, state } = this.#copy;
    const old = entries.load(head);
    retired.keep(id, old, successor);
    state.garbageBytes += old.text.length;
    entries.heads.set(...head, false);
    sweeper.order(head);
  }

  /** `latest` is a head that has just been stored, which spares reading it back. */
  #save(id: string, before: DocumentRecord | undefined, positions: Positions, latest: Stored | undefined): void {
    const { disk, keys, entries } = this.#copy;
    const { heads, replaced, removals } = positions;
    const after = this.#summarise(heads, latest);
    const flags = (after.deleted ? DELETED : 0) | (after.split ? SPLIT : 0);
    const stored: StoredRecord = [after.rev, flags, after.bytes, heads, replaced, removals];
    if (heads.length + removals.length > 0) this.#records.put(id, JSON.stringify(stored));
    else this.#records.delete(id);
    if (heads.length > 1 && !after.split) for (const head of heads) entries.twins.set(...head, true);
    if (after.split) disk.put(keys.split(id), "");
    else if (before?.split) disk.delete(keys.split(id));
    if (before?.heads.length) this.#count(before, -1);
    if (heads.length > 0) this.#count(after, 1);
  }

  #summarise(heads: readonly Position[], latest: Stored | undefined): Summary {
    if (heads.length === 1 && latest && !latest.row.extras.blobs) {
      const { text, row } = latest;
      return {
        rev: revOf(row),
        deleted: row.deleted,
        bytes: text.indexOf("\t", row.length + 1) - row.length - 1,
        split: false,
      };
    }
    const trees = this.#trees(heads);
    const [winner] = mergeTrees(trees);
    if (!winner) return { rev: "", deleted: true, bytes: 0, split: false };
    const bytes = winner.attachments.reduce((sum, { length }) => sum + length, winner.body.length);
    return {
      rev: winner.rev,
      deleted: winner.deleted,
      bytes,
      split: trees.some((tree) => !sameLeaves(tree, trees[0] ?? [])),
    };
  }

  /** Of `_local` documents only the last in scan order counts, so they never need a merge. */
  #trees(heads: readonly Position[]): Leaf[][] {
    return (this.#copy.local ? heads.slice(-1) : heads).map((head) => {
      const { text, row } = this.#copy.entries.load(head);
      return decodeLeaves(text, row);
    });
  }

  #count({ deleted, bytes, split }: Summary, sign: 1 | -1): void {
    const { state } = this.#copy;
    if (deleted) state.deleted += sign;
    else state.documents += sign;
    if (!deleted) state.bodyBytes += sign * bytes;
    if (split) state.splits += sign;
  }
}
