import { type Attachment, type AttachmentForm, decodeLeaves } from "@shardfeed/core";
import { BLOB_CHUNK_BYTES, type Params, type Result } from "@shardfeed/wire";
import type { Copy } from "../copy/copy.js";
import type { Stored } from "../storage/entry-log.js";

/** Needs no route: a blob is the same on any copy that has it. */
export async function serveBlob(copy: Copy, { blob, index }: Params<"readBlob">): Promise<Result<"readBlob">> {
  const bytes = copy.blobs.has(blob) ? await copy.blobs.read(blob, index) : undefined;
  if (!bytes) throw copy.refusal("absent", "does not have that attachment");
  return { bytes };
}

/** The winners' attachments of whole entries. */
export function attachmentsOf(entries: readonly Stored[]): Attachment[] {
  return entries.flatMap(({ text, row }) => (row.extras.blobs ? (decodeLeaves(text, row)[0]?.attachments ?? []) : []));
}

/** Reads the attachments, and gives the form in which they are shown with their data. */
export async function withData(copy: Copy, attachments: readonly Attachment[]): Promise<AttachmentForm> {
  const data = new Map<string, string>();
  for (const { blob, length } of attachments) {
    if (data.has(blob)) continue;
    const chunks: Uint8Array[] = [];
    for (let index = 0; index * BLOB_CHUNK_BYTES < length; index++) {
      chunks.push((await serveBlob(copy, { copy: copy.name, blob, index })).bytes);
    }
    data.set(blob, Buffer.concat(chunks).toString("base64"));
  }
  return ({ blob }) => `"data":"${data.get(blob)}"`;
}
