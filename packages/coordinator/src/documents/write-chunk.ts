import { type Edit, guessChannelCount, NARROW_CHANNELS_MAX } from "@shardfeed/core";
import type { WriteOptions } from "../service.js";

/** One message to a node. Small enough that applying it never makes the node miss a heartbeat. */
export interface Chunk {
  readonly edits: readonly Edit[];
  readonly blobs: readonly [string, Uint8Array][];
  /** As many plain documents would cost a node as much. */
  readonly weight: number;
  /** Whether its edits are in so many channels that it has to be paced. */
  readonly isWide: boolean;
}

export const EDITS_MAX = 1000;
/** A document in one channel is plain, and each further one adds this much. */
const CHANNEL_WEIGHT = 0.5;
const PACED_CHANNELS_MIN = 250;
const LENGTH_MAX = 1024 * 1024;
/** An edit costs a node as much as all the leaves of its document, and a replicator may add hundreds to one. */
const REPEATS_MAX = 32;

/** As many edits from `offset` on as belong in one message, and at least one. */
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
