import {
  type BranchId,
  type Clock,
  covers,
  decodeLeaves,
  decodeRow,
  encodeEntry,
  idOf,
  type Leaf,
  mergeTrees,
  type Position,
  type Row,
  repeats,
  replacementOf,
  revOf,
  sameLeaves,
  UNSTAMPED,
} from "@shardfeed/core";
import type { Stored } from "../storage/entry-log.js";
import type { Copy } from "./copy.js";

/** What a copy knows of a document without reading its entries. */
export interface DocumentRecord {
  /** Of the winner of the merged heads. */
  readonly rev: string;
  readonly deleted: boolean;
  readonly bytes: number;
  /** In scan order. */
  readonly heads: readonly Position[];
  /** The latest entries that are no heads, while no durable entry is known to imply them. */
  readonly replaced: readonly Position[];
  /** Whether the heads have different leaves. */
  readonly split: boolean;
}

type StoredRecord = [
  rev: string,
  flags: number,
  bytes: number,
  heads: readonly Position[],
  replaced: readonly Position[],
];

const [DELETED, SPLIT] = [1, 2];
/** Forgetting one only means that a scan shows it until it is swept. */
export const REPLACED_KEPT = 32;

export function decodeRecord(text: string): DocumentRecord {
  const [rev, flags, bytes, heads, replaced] = JSON.parse(text) as StoredRecord;
  return { rev, deleted: (flags & DELETED) !== 0, bytes, heads, replaced, split: (flags & SPLIT) !== 0 };
}

/** A copy's entries by document: which are the heads, and what they say together. */
export class Documents {
  readonly #copy: Copy;

  constructor(copy: Copy) {
    this.#copy = copy;
  }

  record(id: string): DocumentRecord | undefined {
    const text = this.#copy.disk.get(this.#copy.keys.document(id));
    return text === undefined ? undefined : decodeRecord(text);
  }

  /** The merged heads. */
  leaves(record: DocumentRecord | undefined): readonly Leaf[] {
    return mergeTrees(this.#trees(record?.heads ?? []));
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
      (twin) => twin[0] !== branch && covers(clock, ...twin) && repeats(log, [branch, row.seq], row.previous, twin),
    );
  }

  /** Stores a whole entry as a head, unless the document already has it or one that implies it. */
  add(branch: BranchId, entry: Stored, id: string, before: DocumentRecord | undefined): void {
    const { log, entries, sweeper, retired } = this.#copy;
    const position: Position = [branch, entry.row.seq];
    if (before?.heads.some((head) => log.compare(head, position) === 0 || log.implies(head, position))) return;
    entries.put(branch, entry);
    if (!before) {
      this.#save(id, before, [position], [], entry);
      return;
    }

    const implied = before.heads.filter((head) => log.implies(position, head));
    for (const head of implied) {
      const old = entries.load(head);
      retired.keep(id, old, entry.row);
      this.#copy.state.garbageBytes += old.text.length;
      entries.heads.set(head[0], head[1], false);
      sweeper.order(head);
    }
    const heads = [...before.heads.filter((head) => !implied.includes(head)), position].sort((a, b) =>
      log.compare(a, b),
    );
    const replaced = [...before.replaced.filter((old) => !this.replacementOf(old, before)), ...implied];
    this.#save(id, before, heads, replaced.slice(-REPLACED_KEPT), entry);
  }

  /** Deletes a head that has been trimmed. */
  remove(branch: BranchId, entry: Stored, id: string, before: DocumentRecord): void {
    this.#copy.entries.delete(branch, entry);
    this.#copy.state.garbageBytes += entry.text.length;
    const heads = before.heads.filter((head) => head[0] !== branch || head[1] !== entry.row.seq);
    this.#save(id, before, heads, before.replaced, heads[0] && this.#copy.entries.load(heads[0]));
  }

  /** `sole` is the whole entry of the only head, if there is only one. */
  #save(
    id: string,
    before: DocumentRecord | undefined,
    heads: Position[],
    replaced: readonly Position[],
    sole: Stored | undefined,
  ): void {
    const { disk, keys, entries } = this.#copy;
    const after = sole && this.#summarise(heads, replaced, sole);
    if (after) {
      const flags = (after.deleted ? DELETED : 0) | (after.split ? SPLIT : 0);
      disk.put(
        keys.document(id),
        JSON.stringify([after.rev, flags, after.bytes, heads, replaced] satisfies StoredRecord),
      );
    } else {
      disk.delete(keys.document(id));
    }
    if (heads.length > 1 && !after?.split) for (const head of heads) entries.twins.set(...head, true);
    if (after?.split) disk.put(keys.split(id), "");
    else if (before?.split) disk.delete(keys.split(id));
    if (before) this.#count(before, -1);
    if (after) this.#count(after, 1);
  }

  #summarise(heads: readonly Position[], replaced: readonly Position[], { text, row }: Stored): DocumentRecord {
    if (heads.length === 1 && !row.extras.blobs) {
      const bytes = text.indexOf("\t", row.length + 1) - row.length - 1;
      return { rev: revOf(row), deleted: row.deleted, bytes, heads, replaced, split: false };
    }
    const trees = this.#trees(heads);
    const { rev, deleted, body, attachments } = mergeTrees(trees)[0] as Leaf;
    const bytes = attachments.reduce((sum, { length }) => sum + length, body.length);
    return { rev, deleted, bytes, heads, replaced, split: trees.some((tree) => !sameLeaves(tree, trees[0] ?? [])) };
  }

  /** Of `_local` documents only the last in scan order counts, so they never need a merge. */
  #trees(heads: readonly Position[]): Leaf[][] {
    return (this.#copy.local ? heads.slice(-1) : heads).map((head) => {
      const { text, row } = this.#copy.entries.load(head);
      return decodeLeaves(text, row);
    });
  }

  #count({ deleted, bytes, split }: DocumentRecord, sign: 1 | -1): void {
    const { state } = this.#copy;
    if (deleted) state.deleted += sign;
    else state.documents += sign;
    if (!deleted) state.bodyBytes += sign * bytes;
    if (split) state.splits += sign;
  }
}
