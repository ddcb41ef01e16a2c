/** Which channels a document is in, and which of its removals are still to be told. */

import type { Leaf } from "../document/revisions.js";
import { isStringList } from "../text/values.js";
import type { Clock, Position } from "./clock.js";
import type { Row } from "./entry.js";
import type { FailoverLog } from "./failover-log.js";

export const ALL_CHANNELS = "*";

/** The document left `channel` at this position. `by` is the first later entry in that channel, once there is one. */
export type Removal = readonly [branch: string, seq: number, channel: string, by?: Position];

export const NO_CHANNELS: readonly string[] = Object.freeze([]);

/** An edit that enters or leaves more channels than this is wide: it costs each copy as much as many documents. */
export const NARROW_CHANNELS_MAX = 32;
/** The channels of wide edits that one commit takes, which is some milliseconds of a node's work. */
export const WIDE_CHANNELS_MAX = 1000;

/** How many marks an entry has in the index of channels. */
export function postingCount({ extras }: Row): number {
  return (extras.channels?.length ?? 0) + (extras.removed?.length ?? 0);
}

/** About how many channels a body names, without parsing it. It is good only for pacing. */
export function guessChannelCount(body: string): number {
  const start = body.indexOf('"channels":[');
  if (start < 0) return 0;
  const end = body.indexOf("]", start);
  let count = 1;
  for (let at = body.indexOf(",", start); at >= 0 && at < end; at = body.indexOf(",", at + 1)) count++;
  return count;
}

export function isChannelName(name: string): boolean {
  return name !== "" && !name.includes(",");
}

/** Existing data may use the name `channels` for something else, so a member of another shape means none. */
export function channelsOf({ deleted, body }: Pick<Leaf, "deleted" | "body">): readonly string[] {
  // The letters of the name can also be spelt as escapes, from \u0061 to \u0073.
  if (deleted || !(body.includes('"channels"') || /\\u00[67]/.test(body))) return NO_CHANNELS;
  const { channels } = JSON.parse(body) as { channels?: unknown };
  const names: unknown = Array.isArray(channels) ? channels : [channels];
  if (!isStringList(names)) return NO_CHANNELS;
  return (names.length > 1 ? [...new Set(names)] : names).filter(
    (name) => isChannelName(name) && name !== ALL_CHANNELS,
  );
}

/** An entry is a removal from every channel that a head it replaces was in, and it is not. */
export function channelsLeft(replaced: readonly Row[], channels: readonly string[]): string[] {
  const left = new Set(replaced.flatMap(({ extras }) => extras.channels ?? []));
  for (const channel of channels) left.delete(channel);
  return [...left];
}

/** Rule 4 within a channel: a removal is told until a durable entry in the same channel implies it. */
export function isOutstanding(log: FailoverLog, [, , , by]: Removal, durable: Clock): boolean {
  return !by || !log.covers(durable, ...by);
}

/** A document's removals after one more of its entries, and those that the entry makes needless once it is durable. */
export function nextRemovals(
  log: FailoverLog,
  before: readonly Removal[],
  [branch, seq]: Position,
  { channels = NO_CHANNELS, removed = NO_CHANNELS }: Row["extras"],
  durable: Clock,
): { removals: Removal[]; superseded: Removal[] } {
  const touched = new Set([...channels, ...removed]);
  const removals: Removal[] = [];
  const superseded: Removal[] = [];
  for (const removal of before) {
    const [itsBranch, itsSeq, channel, by] = removal;
    if (!isOutstanding(log, removal, durable) || (itsBranch === branch && itsSeq === seq)) continue;
    const isSuperseded = !by && touched.has(channel) && log.implies([branch, seq], [itsBranch, itsSeq]);
    if (isSuperseded) superseded.push(removal);
    removals.push(isSuperseded ? [itsBranch, itsSeq, channel, [branch, seq]] : removal);
  }
  for (const channel of removed) removals.push([branch, seq, channel]);
  return { removals, superseded };
}
