/** Cuts a range's edits into messages, each small enough that applying it never makes a node miss a heartbeat. */
import { type Edit, guessChannelCount, NARROW_CHANNELS_MAX } from "@shardfeed/core";
import type { WriteOptions } from "../service.js";

export interface Chunk {
  readonly edits: readonly Edit[];
  readonly blobs: readonly [string, Uint8Array][];
  /** What the chunk costs a node, as a number of plain documents. */
  readonly weight: number;
  /** Whether the edits are in so many channels that the chunk has to be paced by `WideWrites`. */
  readonly isWide: boolean;
}

export const EDITS_MAX = 1000;
/** A document in one channel weighs 1, and each further channel adds this much. */
const CHANNEL_WEIGHT = 0.5;
const PACED_CHANNELS_MIN = 250;
const LENGTH_MAX = 1024 * 1024;
/** Limits repeated ids, as an edit costs as much as all its document's leaves, and a replicator may add hundreds. */
const REPEATS_MAX = 32;

/** Takes as many edits from `offset` on as fit in one message, and at least one. */
export function chunkAt(all: readonly Edit[], offset: number, options: WriteOptions, editsMax = EDITS_MAX): Chunk {
  const edits: Edit[] = [];
  const blobs = new Map<string, Uint8Array>();
  const ids = options.newEdits ? undefined : new Set<string>();
  let length = 0;
  let weight = 0;
  let wideChannels = 0;
  for (const edit of all.slice(offset, offset + editsMax)) {
    if (weight >= EDITS_MAX) break;
    if (length >= LENGTH_MAX || (ids && edits.length - ids.add(edit.id).size >= REPEATS_MAX)) break;
    length += edit.body.length;
    const channels = guessChannelCount(edit.body);
    weight += 1 + CHANNEL_WEIGHT * Math.max(0, channels - 1);
    if (channels > NARROW_CHANNELS_MAX) wideChannels += channels;
    edits.push(edit);
    for (const attachment of edit.attachments) {
      const bytes = "blob" in attachment && options.blobs?.get(attachment.blob);
      if (!bytes) continue;
      blobs.set(attachment.blob, bytes);
      length += bytes.length;
    }
  }
  return { edits, blobs: [...blobs], weight, isWide: wideChannels >= PACED_CHANNELS_MIN };
}
