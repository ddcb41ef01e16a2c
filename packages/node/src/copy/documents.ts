/**
 * A copy's index from document ids to entries. Every entry is stored through `add`, whether it was written here or
 * replicated, which keeps each document's record, the bitmap of heads and the copy's counts in step with the log.
 */
import {
  assert,
  type BranchId,
  type Clock,
  decodeLeaves,
  decodeRow,
  encodeEntry,
  idOf,
  isOutstanding,
  type Leaf,
  maySkip,
  mergeTrees,
  nextRemovals,
  type Position,
  type Removal,
  type Row,
  repeatsTwin,
  revsReplaced,
  sameLeaves,
  stringOf,
  UNSTAMPED,
} from "@shardfeed/core";
import type { OldRevisions } from "../gc/old-revisions.js";
import type { SweepQueue } from "../gc/sweep-queue.js";
import type { EntryLog, StoredEntry } from "../storage/entry-log.js";
import type { KeyFamily } from "../storage/key-family.js";
import type { CopyStorage } from "./copy-storage.js";
import type { Replica } from "./replica.js";
import type { DocumentCounts } from "./stored-state.js";

interface Parts {
  readonly replica: Pick<Replica, "log" | "durable" | "local">;
  readonly storage: CopyStorage;
  readonly records: KeyFamily;
  readonly entries: EntryLog;
  readonly sweeps: Pick<SweepQueue, "add">;
  readonly oldRevisions: Pick<OldRevisions, "keep">;
}

/** The document as its merged heads give it. The first two members describe the winning revision. */
interface Summary {
  readonly deleted: boolean;
  readonly bytes: number;
  /** The heads have different leaves, so the owner must write an entry that has them all (rule 5). */
  readonly needsMerge: boolean;
}

interface Positions {
  /** In scan order. Empty while a copy that is catching up has only removal markers of the document. */
  readonly heads: readonly Position[];
  /** The latest entries that are no longer heads, for as long as their replacements are not known to be durable. */
  readonly replaced: readonly Position[];
  readonly removals: readonly Removal[];
}

/** What a copy knows of a document without reading its entries. */
export type DocumentRecord = Summary & Positions & { readonly rev: string };

/** A row has its revision as JSON, which is also how a record stores it. */
type NewSummary = Summary & { readonly revJson: string };

type StoredRecord = [
  rev: string,
  flags: number,
  bytes: number,
  heads: Positions["heads"],
  replaced: Positions["replaced"],
  removals: Positions["removals"],
];

const NO_POSITIONS: Positions = { heads: [], replaced: [], removals: [] };
const NO_ENTRIES: readonly StoredEntry[] = [];
const [DELETED, NEEDS_MERGE] = [1, 2];
/** The most `replaced` positions that a record keeps. An entry that it forgets is only shown until it is swept. */
export const REPLACED_KEPT = 32;

/**
 * The JSON of a `StoredRecord`. It is spelled out, since `JSON.stringify` is slow on nested lists. The last step is a
 * join, because V8 keeps a concatenation as a tree, which each garbage collection would copy until the commit.
 */
function encodeRecord(summary: NewSummary, { heads, replaced, removals }: Positions): string {
  const { revJson, deleted, bytes, needsMerge } = summary;
  const flags = (deleted ? DELETED : 0) | (needsMerge ? NEEDS_MERGE : 0);
  const left = removals.length > 0 ? `${JSON.stringify(removals)}]` : "[]]";
  return [`[${revJson}`, flags, bytes, encodePositions(heads), encodePositions(replaced), left].join();
}

function encodePositions(positions: readonly Position[]): string {
  if (positions.length === 0) return "[]";
  let items = "";
  for (const position of positions) items += `${items && ","}["${position[0]}",${position[1]}]`;
  return `[${items}]`;
}

export function decodeRecord(text: string): DocumentRecord {
  const [rev, flags, bytes, heads, replaced, removals] = JSON.parse(text) as StoredRecord;
  return { rev, deleted: !!(flags & DELETED), bytes, heads, replaced, removals, needsMerge: !!(flags & NEEDS_MERGE) };
}

/** Adds a document to the counts, or with a `sign` of -1 takes it out of them. */
export function countDocument(counts: DocumentCounts, { deleted, bytes, needsMerge }: Summary, sign: 1 | -1): void {
  if (deleted) counts.deleted += sign;
  else counts.live += sign;
  if (!deleted) counts.bodyBytes += sign * bytes;
  if (needsMerge) counts.needingMerge += sign;
  assert(Math.min(counts.live, counts.deleted, counts.needingMerge) >= 0, "no count of documents is negative");
}

export class DocumentIndex {
  /** Only this class changes `counts`, except that recovery.ts replaces counts that were stored wrongly. */
  constructor(
    private readonly parts: Parts,
    readonly counts: DocumentCounts,
  ) {}

  record(id: string): DocumentRecord | undefined {
    const text = this.parts.records.get(id);
    return text === undefined ? undefined : decodeRecord(text);
  }

  /** The leaves of all the heads together, winner first. */
  leaves(record: DocumentRecord | undefined, heads = this.loadHeads(record)): readonly Leaf[] {
    return record ? mergeTrees(this.#trees(heads)) : [];
  }

  /** The whole entries of a document's heads. A write loads them once, for all of its steps. */
  loadHeads(record: Pick<Positions, "heads"> | undefined): readonly StoredEntry[] {
    return record ? record.heads.map((head) => this.parts.entries.load(head)) : NO_ENTRIES;
  }

  /** The leaves of all the heads together, in the form of one entry. */
  merged(id: string, record: DocumentRecord): StoredEntry {
    if (record.heads.length === 1) return this.parts.entries.load(record.heads[0] as Position);
    const text = encodeEntry(UNSTAMPED, id, this.leaves(record));
    return { text, row: decodeRow(text) };
  }

  /** Whether the record says of the document what its heads do. */
  isSummaryRight(record: DocumentRecord): boolean {
    const { revJson, deleted, bytes, needsMerge } = this.#summarise(record.heads, undefined);
    const rev = stringOf(revJson);
    return (
      rev === record.rev && deleted === record.deleted && bytes === record.bytes && needsMerge === record.needsMerge
    );
  }

  /** Whether a durable entry of the document replaces the one at `position` (rule 4). */
  isDurablyReplaced(position: Position, { heads, replaced }: DocumentRecord): boolean {
    return maySkip(this.parts.replica, position, [...heads, ...replaced]);
  }

  /** Whether a reader at `clock` has already been given all that a head says, by another head with the same leaves. */
  isRepeat(branch: BranchId, row: Row, clock: Clock): boolean {
    const { replica, entries } = this.parts;
    const record = entries.twins.has(branch, row.seq) ? this.record(idOf(row)) : undefined;
    if (!record || record.needsMerge || !entries.heads.has(branch, row.seq)) return false;
    const passed = record.heads.filter((twin) => twin[0] !== branch && replica.log.covers(clock, ...twin));
    return passed.some((twin) => repeatsTwin(replica.log, [branch, row.seq], row.previous, twin));
  }

  /**
   * Stores an entry as a head, or stores a removal marker. Does nothing if the document already has it. `loaded` is
   * what `loadHeads` gave for `before`, if the caller has that.
   */
  add(branch: BranchId, entry: StoredEntry, id: string, before: DocumentRecord | undefined, loaded = NO_ENTRIES): void {
    const { replica, entries, sweeps } = this.parts;
    const { log } = replica;
    const { seq, extras, isRemovalMarker } = entry.row;
    const position: Position = [branch, seq];
    const isKnown = (head: Position): boolean => log.compare(head, position) === 0 || log.implies(head, position);
    if (isRemovalMarker ? entries.get(position) : before?.heads.some(isKnown)) return;
    entries.put(branch, entry);

    let { heads, replaced, removals } = before ?? NO_POSITIONS;
    if (removals.length > 0 || extras.removed) {
      const next = nextRemovals(replica, removals, position, extras);
      for (const removal of next.superseded) sweeps.add(removal);
      removals = next.removals;
    }
    if (!isRemovalMarker && before) {
      const implied = heads.filter((head) => log.implies(position, head));
      for (const head of implied) this.#replace(id, head, loaded[heads.indexOf(head)] ?? entries.loadRow(head), entry);
      const rivals = implied.length < heads.length && heads.filter((head) => !implied.includes(head));
      heads = rivals ? [...rivals, position].sort((a, b) => log.compare(a, b)) : [position];
      replaced = [...replaced.filter((old) => !this.isDurablyReplaced(old, before)), ...implied].slice(-REPLACED_KEPT);
    } else if (!isRemovalMarker) {
      heads = [position];
    }
    this.#save(id, before, { heads, replaced, removals }, isRemovalMarker ? undefined : entry);
  }

  /** Takes a purged entry's removals out of the document's record, and with `asHead` the entry itself too. */
  forget(id: string, before: DocumentRecord, [branch, seq]: Position, asHead: boolean): void {
    const isOther = (other: Position | Removal): boolean => other[0] !== branch || other[1] !== seq;
    const heads = asHead ? before.heads.filter(isOther) : before.heads;
    const removals = before.removals.filter(
      (removal) => isOther(removal) && isOutstanding(this.parts.replica, removal),
    );
    this.#save(id, before, { heads, replaced: before.replaced, removals }, undefined);
  }

  close(): void {
    this.parts.records.close();
  }

  #replace(id: string, head: Position, old: StoredEntry, successor: StoredEntry): void {
    const { entries, oldRevisions, sweeps, storage } = this.parts;
    const revs = revsReplaced(old.row, successor.row);
    // An entry that loses no leaf need not be read whole, and is nearly as long as its successor.
    const whole = revs.length > 0 ? entries.loadRest(head[0], old) : undefined;
    if (whole) oldRevisions.keep(id, whole, revs);
    storage.garbageBytes += (whole ?? successor).text.length;
    entries.heads.set(...head, false);
    sweeps.add(head);
  }

  /** `latest` is a head that has just been stored, which spares reading it back. */
  #save(id: string, before: DocumentRecord | undefined, positions: Positions, latest: StoredEntry | undefined): void {
    const { storage, records, entries } = this.parts;
    const { heads, removals } = positions;
    const after = this.#summarise(heads, latest);
    if (heads.length + removals.length > 0) records.put(id, encodeRecord(after, positions));
    else records.delete(id);
    if (heads.length > 1 && !after.needsMerge) for (const head of heads) entries.twins.set(...head, true);
    if (after.needsMerge) storage.put(storage.keys.needsMerge(id), "");
    else if (before?.needsMerge) storage.delete(storage.keys.needsMerge(id));
    if (heads.length > 0) countDocument(this.counts, after, 1);
    if (before?.heads.length) countDocument(this.counts, before, -1);
  }

  #summarise(heads: readonly Position[], latest: StoredEntry | undefined): NewSummary {
    // Most writes leave one head without attachments, whose row says all that is needed.
    if (heads.length === 1 && latest && !latest.row.extras.blobs) {
      const { text, row } = latest;
      const bytes = text.indexOf("\t", row.length + 1) - row.length - 1;
      return { revJson: row.revJson, deleted: row.deleted, bytes, needsMerge: false };
    }
    const trees = this.#trees(this.loadHeads({ heads }));
    const [winner] = mergeTrees(trees);
    if (!winner) return { revJson: '""', deleted: true, bytes: 0, needsMerge: false };
    const bytes = winner.attachments.reduce((sum, { length }) => sum + length, winner.body.length);
    const needsMerge = trees.some((tree) => !sameLeaves(tree, trees[0] ?? []));
    return { revJson: JSON.stringify(winner.rev), deleted: winner.deleted, bytes, needsMerge };
  }

  /** Of a `_local` document's heads only the last in scan order counts, so it never needs a merge. */
  #trees(heads: readonly StoredEntry[]): Leaf[][] {
    return (this.parts.replica.local ? heads.slice(-1) : heads).map(({ text, row }) => decodeLeaves(text, row));
  }
}
