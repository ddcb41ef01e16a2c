/** Reads the data of attachments, for a coordinator, a peer that is replicating, or the rows of a feed. */
import { type Attachment, decodeLeaves } from "@shardfeed/core";
import { BLOB_CHUNK_BYTES, type Params, type Result } from "@shardfeed/wire";
import type { Copy } from "../copy/copy.js";
import type { StoredEntry } from "../storage/entry-log.js";

type Parts = Pick<Copy, "replica" | "blobs">;

/** It needs no admission, since a blob is the same on any copy that has it. */
export async function serveBlob(copy: Parts, { blob, index }: Params<"readBlob">): Promise<Result<"readBlob">> {
  const bytes = copy.blobs.has(blob) ? await copy.blobs.read(blob, index) : undefined;
  if (!bytes) throw copy.replica.refusal("absent", "does not have that attachment");
  return { bytes };
}

/** The attachments of the entries' winning revisions. The entries must be whole. */
export function attachmentsOf(entries: readonly StoredEntry[]): Attachment[] {
  return entries.flatMap(({ text, row }) => (row.extras.blobs ? (decodeLeaves(text, row)[0]?.attachments ?? []) : []));
}

/** By blob, the base64 of the attachments that fit in `bytesMax` together. A blob counts each time that it is named. */
export async function readData(
  copy: Parts,
  attachments: readonly Attachment[],
  bytesMax: number,
): Promise<Map<string, string>> {
  const uses = new Map<string, { length: number; bytes: number }>();
  for (const { blob, length } of attachments) uses.set(blob, { length, bytes: (uses.get(blob)?.bytes ?? 0) + length });
  const data = new Map<string, string>();
  let room = bytesMax;
  for (const [blob, { length, bytes }] of uses) {
    if (bytes > room) continue;
    room -= bytes;
    const chunks: Uint8Array[] = [];
    for (let index = 0; index * BLOB_CHUNK_BYTES < length; index++) {
      chunks.push((await serveBlob(copy, { copy: copy.replica.name, blob, index })).bytes);
    }
    data.set(blob, Buffer.concat(chunks).toString("base64"));
  }
  return data;
}
