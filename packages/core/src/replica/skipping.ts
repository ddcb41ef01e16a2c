/**
 * Rule 4, Skip: a scan leaves out an old entry of a document only if a durable entry replaces it.
 *
 * As in CouchDB, a feed shows only a document's latest change. But if the later entry were on a minority and were then
 * lost, a reader whose scan had skipped the earlier one would have neither. The same holds for deleting the earlier
 * entry.
 */
import { NO_CHANNELS, type Removal } from "../log/channels.js";
import type { Clock, Position } from "../log/clock.js";
import type { Row } from "../log/entry.js";
import { type Holdings, isCurrent, type ReplicaState } from "./state.js";

type Durability = Pick<Holdings, "log" | "durable">;

/** Whether a durable entry among `sameDocument` replaces `entry`, so that a scan may skip it. */
export function maySkip({ log, durable }: Durability, entry: Position, sameDocument: readonly Position[]): boolean {
  return sameDocument.some((other) => log.implies(other, entry) && log.covers(durable, ...other));
}

/** Whether the entries that were replaced by those up to `replacedBy` may be deleted. */
export function maySweep({ log, durable }: Durability, replacedBy: Clock): boolean {
  return log.includes(durable, replacedBy);
}

/** Whether a peer's scan skipped entries for this copy because of later ones that have not yet arrived. */
export function awaitsEntries({ log, applied, durable, trimmed }: ReplicaState): boolean {
  return !log.includes(applied, durable) || !log.includes(applied, trimmed);
}

/** Within a channel, readers are told of a removal until a durable entry in the same channel replaces it. */
export function isOutstanding({ log, durable }: Durability, [, , , replacedBy]: Removal): boolean {
  return !replacedBy || !log.covers(durable, ...replacedBy);
}

/** The channels whose readers must still be told of a skipped entry, because the document left those channels there. */
export function removalsToTell(
  copy: Holdings & Pick<ReplicaState, "rebuilding">,
  entry: Position,
  document: { readonly heads: readonly Position[]; readonly removals: readonly Removal[] },
): string[] {
  // If no later entry is here and none is still to come, they were lost, and the removal is void with them.
  // A copy that is being restored cannot tell what is still to come, and counts as rebuilding until it has it all.
  const isComplete = isCurrent(copy) && !copy.rebuilding;
  if (isComplete && !document.heads.some((head) => copy.log.implies(head, entry))) return [];
  return document.removals
    .filter((removal) => removal[0] === entry[0] && removal[1] === entry[1] && isOutstanding(copy, removal))
    .map(([, , channel]) => channel);
}

/** A document's removals after one more of its entries. `superseded` can be deleted once that entry is durable. */
export function nextRemovals(
  copy: Durability,
  before: readonly Removal[],
  [branch, seq]: Position,
  { channels = NO_CHANNELS, removed = NO_CHANNELS }: Row["extras"],
): { removals: Removal[]; superseded: Removal[] } {
  const touched = new Set([...channels, ...removed]);
  const removals: Removal[] = [];
  const superseded: Removal[] = [];
  for (const removal of before) {
    const [itsBranch, itsSeq, channel, replacedBy] = removal;
    if (!isOutstanding(copy, removal) || (itsBranch === branch && itsSeq === seq)) continue;
    const isSuperseded = !replacedBy && touched.has(channel) && copy.log.implies([branch, seq], [itsBranch, itsSeq]);
    if (isSuperseded) superseded.push(removal);
    removals.push(isSuperseded ? [itsBranch, itsSeq, channel, [branch, seq]] : removal);
  }
  for (const channel of removed) removals.push([branch, seq, channel]);
  return { removals, superseded };
}
