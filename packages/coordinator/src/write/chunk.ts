import type { Edit } from "@shardfeed/core";
import type { WriteOptions } from "../service.js";

/** One message to a node. Small enough that applying it never makes the node miss a heartbeat. */
export interface Chunk {
  readonly edits: readonly Edit[];
  readonly blobs: readonly [string, Uint8Array][];
}

const EDITS_MAX = 1000;
const LENGTH_MAX = 1024 * 1024;
/** An edit costs a node as much as all the leaves of its document, and a replicator may add hundreds to one. */
const REPEATS_MAX = 32;

/** As many edits from `offset` on as belong in one message, and at least one. */
export function chunkAt(all: readonly Edit[], offset: number, options: WriteOptions): Chunk {
  const edits: Edit[] = [];
  const blobs = new Map<string, Uint8Array>();
  const ids = options.newEdits ? undefined : new Set<string>();
  let length = 0;
  for (const edit of all.slice(offset, offset + EDITS_MAX)) {
    if (length >= LENGTH_MAX || (ids && edits.length - ids.add(edit.id).size >= REPEATS_MAX)) break;
    length += edit.body.length;
    edits.push(edit);
    for (const attachment of edit.attachments) {
      const bytes = "blob" in attachment && options.blobs?.get(attachment.blob);
      if (!bytes) continue;
      blobs.set(attachment.blob, bytes);
      length += bytes.length;
    }
  }
  return { edits, blobs: [...blobs] };
}
