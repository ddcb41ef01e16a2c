/** Works out the part of the channel index that was not yet written when the node stopped in a restore or a split. */
import type { Copy } from "./copy.js";

type Parts = Pick<Copy, "replica" | "storage" | "entries" | "channels">;

const BUDGET = { entries: 2000, bytes: 1024 * 1024 };

/**
 * Indexes the copy's last entries again. A block that is newer than its channel's stored clock is begun afresh, so this
 * must go through all of those entries, in scan order.
 */
export async function recoverChannels({ replica, storage, entries, channels }: Parts): Promise<void> {
  const { log } = replica;
  const applied = log.unfold(replica.applied);
  const { unflushed } = channels;
  for (const { uuid: branch } of log.ordered(unflushed)) {
    const last = applied[branch] ?? 0;
    for (let first = unflushed[branch] as number; first <= last; ) {
      const found = await entries.read({ branch, first, last }, BUDGET);
      for (const { row } of found.entries) entries.indexChannels([branch, row.seq], row);
      first = found.through + 1;
    }
  }
  storage.markDirty();
}
