/**
 * The format of an entry: a document's whole state after one write. It is one line, the same on disk and between
 * nodes. Tabs separate the fields, and compact JSON never holds a tab, so a feed can cut fields out without parsing.
 *
 *     seq  time  previous  age  deleted  "id"  "rev"  {extras}  {winner's body}  [leaves]
 *     |--------------------- the row ----------------------|
 *
 * `age` is `seq - born`, `deleted` is "d" or empty, and `{extras}` is empty if there are none. `[leaves]` has a
 * `StoredLeaf` for each leaf, winner first. A removal marker is a row with nothing after it.
 */
import type { Attachment, Leaf } from "../document/revisions.js";
import { stringOf } from "../text/json.js";

/** The optional parts of a row. Each is left out when it would be empty. */
export interface Extras {
  /** The leaves other than the winner, best first. */
  readonly others?: readonly (readonly [rev: string, deleted: boolean])[];
  /** The SHA-256 of every attachment of every leaf. */
  readonly blobs?: readonly string[];
  /** The channels that the winner is in. */
  readonly channels?: readonly string[];
  /** The channels that the document leaves with this entry. */
  readonly removed?: readonly string[];
  /** Set on a removal marker. The stored name is fixed by release 0.1.0, and has nothing to do with attachments. */
  readonly stub?: true;
}

const NO_EXTRAS: Extras = Object.freeze({});
/** Matching is quicker than parsing. V8 copies so short a name, where a longer one would keep its entry in memory. */
const ONE_SHORT_CHANNEL = /^\{"channels":\["([ !#-[\]-\uffff]{1,12})"\]\}$/;

/** The fields of an entry that a feed needs. Most readers never look at the extras, so those are parsed lazily. */
export class Row {
  readonly seq: number;
  /** When the entry was written, in milliseconds since 1970. It never decreases along a branch. */
  readonly time: number;
  /** The highest seq among the heads that this entry replaced, or 0 if there were none. */
  readonly previous: number;
  /** The lowest seq that any entry of the document has had. */
  readonly born: number;
  /** Whether the winner, and so every leaf, is deleted. */
  readonly deleted: boolean;
  readonly idJson: string;
  readonly revJson: string;
  /** The number of characters that the row takes at the start of the entry's text. */
  readonly length: number;
  #extras: Extras | string;

  constructor(text: string) {
    const time = text.indexOf("\t") + 1;
    const previous = text.indexOf("\t", time) + 1;
    const age = text.indexOf("\t", previous) + 1;
    const deleted = text.indexOf("\t", age) + 1;
    const id = text.indexOf("\t", deleted) + 1;
    const rev = text.indexOf("\t", id) + 1;
    const extras = text.indexOf("\t", rev) + 1;
    const tab = text.indexOf("\t", extras);
    this.seq = parseDigits(text, 0, time - 1);
    this.time = parseDigits(text, time, previous - 1);
    this.previous = parseDigits(text, previous, age - 1);
    this.born = this.seq - parseDigits(text, age, deleted - 1);
    this.deleted = id - deleted > 1;
    this.idJson = text.slice(id, rev - 1);
    this.revJson = text.slice(rev, extras - 1);
    this.length = tab < 0 ? text.length : tab;
    this.#extras = this.length === extras ? NO_EXTRAS : text.slice(extras, this.length);
  }

  /** Whether this row is all that is left of a replaced entry. See `removalMarkerOf`. */
  get isRemovalMarker(): boolean {
    return this.extras.stub === true;
  }

  get extras(): Extras {
    if (typeof this.#extras === "string") this.#extras = parseExtras(this.#extras);
    return this.#extras;
  }
}

/** A leaf's rev and deleted flag are in the row. The winner has no `body` here, as that is a field of its own. */
type StoredLeaf = [
  ancestors: readonly string[],
  writes: readonly string[],
  attachments: readonly Attachment[],
  body?: string,
];

/** What the writer adds to a document's state to make an entry of it. */
export type Stamp = Pick<Row, "seq" | "time" | "previous" | "born"> & Pick<Extras, "channels" | "removed">;

/** The stamp of a document's state that is sent or stored outside the log, and so has no position. */
export const UNSTAMPED: Stamp = { seq: 0, time: 0, previous: 0, born: 0 };

export function encodeEntry(stamp: Stamp, id: string, leaves: readonly Leaf[]): string {
  const winner = leaves[0] as Leaf;
  const stored = leaves.map(
    ({ ancestors, writes, attachments, body }, index): StoredLeaf =>
      index === 0 ? [ancestors, writes, attachments] : [ancestors, writes, attachments, body],
  );
  const row = encodeRow(
    stamp,
    winner.deleted,
    JSON.stringify(id),
    JSON.stringify(winner.rev),
    buildExtras(stamp, leaves),
  );
  return `${row}\t${winner.body}\t${JSON.stringify(stored)}`;
}

function buildExtras({ channels, removed }: Stamp, leaves: readonly Leaf[]): Extras {
  const extras: { -readonly [Name in keyof Extras]: Extras[Name] } = {};
  if (leaves.length > 1) extras.others = leaves.slice(1).map(({ rev, deleted }) => [rev, deleted]);
  if (leaves.some(({ attachments }) => attachments.length > 0))
    extras.blobs = [...new Set(leaves.flatMap(({ attachments }) => attachments.map(({ blob }) => blob)))];
  if (channels?.length) extras.channels = channels;
  if (removed?.length) extras.removed = removed;
  return extras;
}

/** Cuts a replaced entry down to its row, which is kept so that readers of the `removed` channels learn of it. */
export function removalMarkerOf(row: Row, removed: readonly string[]): { text: string; row: Row } {
  const { others } = row.extras;
  const text = encodeRow(row, row.deleted, row.idJson, row.revJson, { ...(others && { others }), removed, stub: true });
  return { text, row: decodeRow(text) };
}

function encodeRow(stamp: Stamp, deleted: boolean, idJson: string, revJson: string, extras: Extras): string {
  const { seq, time, previous, born } = stamp;
  const extrasJson = extras === NO_EXTRAS ? "" : JSON.stringify(extras);
  const jsonFields = `${idJson}\t${revJson}\t${extrasJson === "{}" ? "" : extrasJson}`;
  return `${seq}\t${time}\t${previous}\t${seq - born}\t${deleted ? "d" : ""}\t${jsonFields}`;
}

export function decodeRow(text: string): Row {
  return new Row(text);
}

function parseExtras(json: string): Extras {
  const channel = ONE_SHORT_CHANNEL.exec(json)?.[1];
  return channel === undefined ? (JSON.parse(json) as Extras) : { channels: [channel] };
}

function parseDigits(text: string, from: number, to: number): number {
  let value = 0;
  for (let i = from; i < to; i++) value = value * 10 + (text.charCodeAt(i) - 48);
  return value;
}

export function idOf(row: Row): string {
  return stringOf(row.idJson) as string;
}

export function revOf(row: Row): string {
  return stringOf(row.revJson) as string;
}

export function winnerBody(text: string, row: Row): string {
  return text.slice(row.length + 1, text.indexOf("\t", row.length + 1));
}

/** The revisions of an entry's leaves, winner first. */
export function leafRevs(row: Row): string[] {
  return [revOf(row), ...(row.extras.others?.map((other) => other[0]) ?? [])];
}

/** The leaves of an entry that its successor does not have. */
export function revsReplaced(row: Row, successor: Row): string[] {
  if (!row.extras.others && !successor.extras.others) return row.revJson === successor.revJson ? [] : [revOf(row)];
  const [before, after] = [leafRevs(row), leafRevs(successor)];
  // If `before` is a subsequence of `after`, nothing was replaced. One walk shows that, without hashing every leaf.
  if (after.reduce((found, rev) => found + Number(rev === before[found]), 0) === before.length) return [];
  const surviving = new Set(after);
  return before.filter((rev) => !surviving.has(rev));
}

/** Makes an unstamped entry of each of some leaves. Usually that is only the winner, which needs no parsing. */
export function entriesWithoutHistory(text: string, row: Row, revs: readonly string[]): [rev: string, text: string][] {
  const rev = revOf(row);
  if (revs.length === 1 && revs[0] === rev && !row.extras.blobs) {
    const unstamped = encodeRow(UNSTAMPED, row.deleted, row.idJson, row.revJson, NO_EXTRAS);
    return [[rev, `${unstamped}\t${winnerBody(text, row)}\t[[[],[],[]]]`]];
  }
  const wanted = new Set(revs);
  return decodeLeaves(text, row)
    .filter((leaf) => wanted.has(leaf.rev))
    .map((leaf) => [leaf.rev, encodeEntry(UNSTAMPED, idOf(row), [{ ...leaf, ancestors: [], writes: [] }])]);
}

export function decodeLeaves(text: string, row: Row = decodeRow(text)): Leaf[] {
  const stored = JSON.parse(text.slice(text.indexOf("\t", row.length + 1) + 1)) as StoredLeaf[];
  return stored.map(([ancestors, writes, attachments, body], index) => {
    const [rev, deleted] = row.extras.others?.[index - 1] ?? [revOf(row), row.deleted];
    return { rev, deleted, ancestors, writes, body: body ?? winnerBody(text, row), attachments };
  });
}
