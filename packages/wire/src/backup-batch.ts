/**
 * The form of a backup's batch: a stretch of one log, with all that a copy needs to store it. A node writes it, files
 * keep it, and a node reads it again, perhaps releases later. Nothing in between looks past its first line.
 *
 *     {"bytes":N,"large":…,"from":…,"reached":…,"branches":…,"slices":…,"blobs":…}   the header
 *     N bytes                                                                        the entries, one a line
 */
import { type Branch, type BranchId, badRequest, type Clock } from "@shardfeed/core";
import * as v from "valibot";
import { Lines } from "./lines.js";
import { branch, branchId, clock } from "./shapes.js";
import { count, list, text } from "./validation.js";

export interface BackupBatch<Entries = readonly string[]> {
  /** Two frontiers: a copy that holds `from` holds `reached` once it has stored the batch. */
  readonly from: Clock;
  readonly reached: Clock;
  /** The branches that `reached` stands for and `from` does not, in scan order. */
  readonly branches: readonly Branch[];
  readonly slices: readonly { readonly branch: BranchId; readonly entries: Entries }[];
  /** The SHA-256 and the base64 of each small attachment that the entries name. */
  readonly blobs: readonly (readonly [string, string])[];
  /** The SHA-256 and the length of each of the others, which travel apart. */
  readonly large: readonly (readonly [string, number])[];
}

/** A batch whose header has been checked. Its entries are still bytes, and the reader must check each one. */
export type DecodedBatch = BackupBatch<Lines>;

const sha256 = v.pipe(text, v.regex(/^[0-9a-f]{64}$/));
const header = v.object({
  bytes: count,
  large: list(v.tuple([sha256, count])),
  from: clock,
  reached: clock,
  branches: list(branch),
  slices: list(v.tuple([branchId, count])), // Each branch, with how many of the lines are its entries.
  blobs: list(v.tuple([sha256, text])),
});

export function encodeBackupBatch({ large, from, reached, branches, slices, blobs }: BackupBatch): Buffer {
  let lines = "";
  for (const { entries } of slices) for (const entry of entries) lines += `${entry}\n`;
  const body = Buffer.from(lines);
  const counts = slices.map(({ branch: uuid, entries }) => [uuid, entries.length]);
  const first = JSON.stringify({ bytes: body.length, large, from, reached, branches, slices: counts, blobs });
  return Buffer.concat([Buffer.from(`${first}\n`), body]);
}

/** Fails with `bad_request` unless the header is well formed, and agrees with the lines that follow it. */
export function decodeBackupBatch(bytes: Uint8Array): DecodedBatch {
  const buffer = Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length);
  const bodyAt = buffer.indexOf("\n") + 1;
  const parsed = v.safeParse(v.pipe(text, v.parseJson(), header), buffer.toString("utf8", 0, bodyAt));
  if (!parsed.success) throw malformedBatch("its first line is not a batch's header");
  const { output } = parsed;
  if (output.bytes !== buffer.length - bodyAt) throw malformedBatch("it is not as long as its header says");
  const lines = Lines.of(buffer.subarray(bodyAt));
  let taken = 0;
  const slices = output.slices.map(([uuid, length]) => {
    const entries = lines.slice(taken, taken + length);
    taken += length;
    return { branch: uuid, entries };
  });
  if (taken !== lines.length) throw malformedBatch("it does not have as many entries as its header says");
  return { ...output, slices };
}

export function malformedBatch(cause: string): Error {
  return badRequest(`This is no batch of a backup: ${cause}.`);
}
