/** What a copy of a restored database must take from the database's record, because no batch can tell it. */
import { awaitsEntries, type RestoredLog, restoredLog } from "@shardfeed/core";
import type { Replica } from "../copy/replica.js";

/** Where the backup of this copy's log ended, provided that the copy has got that far. */
function reachedEnd(replica: Replica): RestoredLog | undefined {
  const { q, settings } = replica.database;
  const end = settings.origin && restoredLog(settings.origin, replica.range, q, replica.local);
  return end && replica.hasApplied(end.clock) ? end : undefined;
}

export function inheritFromBackup(replica: Replica): void {
  const end = reachedEnd(replica);
  if (!end) return;
  // A restore ends only once a majority has the whole backup. A copy that waited for its peers to say so would not tell
  // its readers how far they must read to get the replacements of the entries that the backup left out.
  replica.learn(end.clock);
  // The backup lacks what its original had trimmed, so a reader from before those trims must still get its 410.
  if (replica.log.includes(replica.state.inheritedTrim, end.trimmed)) return;
  // This is within what the copy holds, whatever the record says.
  const trimmed = replica.log.meet(replica.log.frontier(end.trimmed), replica.applied);
  if (!replica.log.includes(replica.state.inheritedTrim, trimmed)) {
    replica.apply({ kind: "inheritTrim", trimmed, time: end.trimmedAt });
  }
}

/** A copy counts as rebuilding all through a restore. One that lacks any of the backup stays so until it has caught up. */
export function finishRestore(replica: Replica): void {
  inheritFromBackup(replica);
  const { state } = replica;
  if (state.rebuilding && reachedEnd(replica) && !awaitsEntries(state)) replica.apply({ kind: "rebuilt" });
}
