/** Works out the channels' clocks that a copy had not yet written when its node stopped in the middle of a restore. */
import type { Position } from "@shardfeed/core";
import type { Copy } from "../copy/copy.js";
import { DEFERRED_SEQS_MAX } from "../storage/channel-index.js";

type Parts = Pick<Copy, "replica" | "storage" | "entries">;

/** Indexes the copy's last entries again, in scan order. Postings that are already stored stay as they are. */
export function recoverChannels({ replica: { log, applied }, storage, entries }: Parts): void {
  for (const { uuid, first } of log.ordered(applied)) {
    const last = applied[uuid] as number;
    for (let seq = Math.max(first, last - DEFERRED_SEQS_MAX + 1); seq <= last; seq++) {
      const position: Position = [uuid, seq];
      const entry = entries.get(position);
      if (entry) entries.indexChannels(position, entry.row);
    }
  }
  storage.markDirty();
}
