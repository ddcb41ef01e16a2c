/**
 * An entry as text, the same on disk and between nodes. Fields are separated by tabs, which JSON on one line never
 * holds, so a feed cuts out what it needs and splices it into its rows without parsing.
 *
 *     seq  time  previous  age  kind  "id"  "rev"  {extras}    the row
 *     {winner's body}  [leaves]                                beside the row; a stub has none
 */
import type { Attachment, Leaf } from "./revisions.js";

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

export interface Row {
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
  readonly extras: Extras;
  /** Where the row ends in the text. */
  readonly length: number;
}

type StoredLeaf = [
  ancestors: readonly string[],
  writes: readonly string[],
  attachments: readonly Attachment[],
  body?: string,
];

const NO_EXTRAS: Extras = Object.freeze({});

/** What the writer adds to a document's state to make an entry of it. */
export type Stamp = Pick<Row, "seq" | "time" | "previous" | "born"> & Pick<Extras, "channels" | "removed">;

/** For a state that is passed or kept outside the log. */
export const UNSTAMPED: Stamp = { seq: 0, time: 0, previous: 0, born: 0 };

export function encodeEntry(stamp: Stamp, id: string, leaves: readonly Leaf[]): string {
  const { seq, time, previous, born, channels, removed } = stamp;
  const winner = leaves[0] as Leaf;
  const stored = leaves.map((leaf): StoredLeaf => {
    const { ancestors, writes, attachments, body } = leaf;
    return leaf === winner ? [ancestors, writes, attachments] : [ancestors, writes, attachments, body];
  });
  const others = leaves.slice(1).map(({ rev, deleted }) => [rev, deleted] as const);
  const blobs = leaves.flatMap((leaf) => leaf.attachments.map(({ blob }) => blob));
  const extras: Extras = {
    ...(others.length > 0 && { others }),
    ...(blobs.length > 0 && { blobs: [...new Set(blobs)] }),
    ...(channels?.length && { channels }),
    ...(removed?.length && { removed }),
  };
  const row = {
    seq,
    time,
    previous,
    born,
    deleted: winner.deleted,
    idJson: JSON.stringify(id),
    revJson: JSON.stringify(winner.rev),
    extras,
  };
  return `${encodeRow(row)}\t${winner.body}\t${JSON.stringify(stored)}`;
}

/** What is kept of a replaced entry that still has removals to tell. */
export function stubOf(row: Row, removed: readonly string[]): { text: string; row: Row } {
  const { others } = row.extras;
  const text = encodeRow({ ...row, extras: { ...(others && { others }), removed, stub: true } });
  return { text, row: decodeRow(text) };
}

function encodeRow({ seq, time, previous, born, deleted, idJson, revJson, extras }: Omit<Row, "length">): string {
  const extrasJson = JSON.stringify(extras);
  return `${seq}\t${time}\t${previous}\t${seq - born}\t${deleted ? "d" : ""}\t${idJson}\t${revJson}\t${extrasJson === "{}" ? "" : extrasJson}`;
}

/** Reads the row at the start of an entry. */
export function decodeRow(text: string): Row {
  const time = text.indexOf("\t") + 1;
  const previous = text.indexOf("\t", time) + 1;
  const age = text.indexOf("\t", previous) + 1;
  const kind = text.indexOf("\t", age) + 1;
  const id = text.indexOf("\t", kind) + 1;
  const rev = text.indexOf("\t", id) + 1;
  const extras = text.indexOf("\t", rev) + 1;
  const tab = text.indexOf("\t", extras);
  const length = tab < 0 ? text.length : tab;
  const seq = digitsAt(text, 0, time - 1);
  return {
    seq,
    time: digitsAt(text, time, previous - 1),
    previous: digitsAt(text, previous, age - 1),
    born: seq - digitsAt(text, age, kind - 1),
    deleted: id - kind > 1,
    idJson: text.slice(id, rev - 1),
    revJson: text.slice(rev, extras - 1),
    extras: length === extras ? NO_EXTRAS : (JSON.parse(text.slice(extras, length)) as Extras),
    length,
  };
}

function digitsAt(text: string, from: number, to: number): number {
  let value = 0;
  for (let i = from; i < to; i++) value = value * 10 + (text.charCodeAt(i) - 48);
  return value;
}

export function idOf(row: Row): string {
  return JSON.parse(row.idJson) as string;
}

export function revOf(row: Row): string {
  return JSON.parse(row.revJson) as string;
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
