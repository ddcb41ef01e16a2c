/**
 * An entry as text, the same on disk and between nodes. Fields are separated by tabs, which JSON on one line never
 * holds, so a feed cuts out what it needs and splices it into its rows without parsing.
 *
 *     seq  time  previous  age  kind  "id"  "rev"  {extras}    the row
 *     {winner's body}  [leaves]                                beside the row; a stub has none
 */

import type { Attachment, Leaf } from "../document/revisions.js";
import { stringOf } from "../text/json.js";

/** What a row holds only when it applies. */
export interface Extras {
  /** The leaves other than the winner, in order. */
  readonly others?: readonly (readonly [rev: string, deleted: boolean])[];
  /** The blobs that any leaf names. */
  readonly blobs?: readonly string[];
  readonly channels?: readonly string[];
  /** The channels that the document leaves here. */
  readonly removed?: readonly string[];
  /** The entry has been replaced, and only its row is kept, for the sake of `removed`. */
  readonly stub?: true;
}

const NO_EXTRAS: Extras = Object.freeze({});

/** The start of an entry. Most readers never need its extras, so those are parsed only when asked for. */
export class Row {
  readonly seq: number;
  /** When it was written, in milliseconds since 1970. Never falls along a branch. */
  readonly time: number;
  /** The highest seq among the heads that it replaced, or 0. */
  readonly previous: number;
  /** The lowest seq that any entry of the document has had. */
  readonly born: number;
  /** Whether the winner, and so every leaf, is deleted. */
  readonly deleted: boolean;
  readonly idJson: string;
  readonly revJson: string;
  /** Where the row ends in the text. */
  readonly length: number;
  #extras: Extras | string;

  constructor(text: string) {
    const time = text.indexOf("\t") + 1;
    const previous = text.indexOf("\t", time) + 1;
    const age = text.indexOf("\t", previous) + 1;
    const kind = text.indexOf("\t", age) + 1;
    const id = text.indexOf("\t", kind) + 1;
    const rev = text.indexOf("\t", id) + 1;
    const extras = text.indexOf("\t", rev) + 1;
    const tab = text.indexOf("\t", extras);
    this.seq = digitsAt(text, 0, time - 1);
    this.time = digitsAt(text, time, previous - 1);
    this.previous = digitsAt(text, previous, age - 1);
    this.born = this.seq - digitsAt(text, age, kind - 1);
    this.deleted = id - kind > 1;
    this.idJson = text.slice(id, rev - 1);
    this.revJson = text.slice(rev, extras - 1);
    this.length = tab < 0 ? text.length : tab;
    this.#extras = this.length === extras ? NO_EXTRAS : text.slice(extras, this.length);
  }

  /** Whether this is all that is left of a replaced entry: see `removalMarkerOf`. */
  get isRemovalMarker(): boolean {
    return this.extras.stub === true;
  }

  get extras(): Extras {
    if (typeof this.#extras === "string") this.#extras = JSON.parse(this.#extras) as Extras;
    return this.#extras;
  }
}

type StoredLeaf = [
  ancestors: readonly string[],
  writes: readonly string[],
  attachments: readonly Attachment[],
  body?: string,
];

/** What the writer adds to a document's state to make an entry of it. */
export type Stamp = Pick<Row, "seq" | "time" | "previous" | "born"> & Pick<Extras, "channels" | "removed">;

/** For a state that is passed or kept outside the log. */
export const UNSTAMPED: Stamp = { seq: 0, time: 0, previous: 0, born: 0 };

export function encodeEntry(stamp: Stamp, id: string, leaves: readonly Leaf[]): string {
  const winner = leaves[0] as Leaf;
  const stored = leaves.map((leaf): StoredLeaf => {
    const { ancestors, writes, attachments, body } = leaf;
    return leaf === winner ? [ancestors, writes, attachments] : [ancestors, writes, attachments, body];
  });
  const row = encodeRow(stamp, winner.deleted, JSON.stringify(id), JSON.stringify(winner.rev), extrasOf(stamp, leaves));
  return `${row}\t${winner.body}\t${JSON.stringify(stored)}`;
}

function extrasOf({ channels, removed }: Stamp, leaves: readonly Leaf[]): Extras {
  const extras: { -readonly [Name in keyof Extras]: Extras[Name] } = {};
  if (leaves.length > 1) extras.others = leaves.slice(1).map(({ rev, deleted }) => [rev, deleted]);
  if (leaves.some(({ attachments }) => attachments.length > 0))
    extras.blobs = [...new Set(leaves.flatMap(({ attachments }) => attachments.map(({ blob }) => blob)))];
  if (channels?.length) extras.channels = channels;
  if (removed?.length) extras.removed = removed;
  return extras;
}

/** What is kept of a replaced entry that still has removals to tell. */
export function removalMarkerOf(row: Row, removed: readonly string[]): { text: string; row: Row } {
  const { seq, time, previous, born, deleted, idJson, revJson, extras } = row;
  const kept: Extras = { ...(extras.others && { others: extras.others }), removed, stub: true };
  const text = encodeRow({ seq, time, previous, born }, deleted, idJson, revJson, kept);
  return { text, row: decodeRow(text) };
}

function encodeRow(stamp: Stamp, deleted: boolean, idJson: string, revJson: string, extras: Extras): string {
  const { seq, time, previous, born } = stamp;
  const extrasJson = JSON.stringify(extras);
  const names = `${idJson}\t${revJson}\t${extrasJson === "{}" ? "" : extrasJson}`;
  return `${seq}\t${time}\t${previous}\t${seq - born}\t${deleted ? "d" : ""}\t${names}`;
}

/** Reads the row at the start of an entry. */
export function decodeRow(text: string): Row {
  return new Row(text);
}

function digitsAt(text: string, from: number, to: number): number {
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

export function decodeLeaves(text: string, row: Row = decodeRow(text)): Leaf[] {
  const stored = JSON.parse(text.slice(text.lastIndexOf("\t") + 1)) as StoredLeaf[];
  return stored.map(([ancestors, writes, attachments, body], index) => {
    const [rev, deleted] = row.extras.others?.[index - 1] ?? [revOf(row), row.deleted];
    return { rev, deleted, ancestors, writes, body: body ?? winnerBody(text, row), attachments };
  });
}
