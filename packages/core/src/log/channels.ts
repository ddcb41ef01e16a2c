/** Which channels a document is in, and which it has left. */

import type { Leaf } from "../document/revisions.js";
import { isStringList } from "../text/values.js";
import type { Position } from "./clock.js";
import type { Row } from "./entry.js";

export const ALL_CHANNELS = "*";

/** The document left `channel` at this position. `replacedBy` is its next entry that enters or leaves that channel. */
export type Removal = readonly [branch: string, seq: number, channel: string, replacedBy?: Position];

export const NO_CHANNELS: readonly string[] = Object.freeze([]);

/** An edit that enters or leaves more channels than this is wide: it costs each copy as much as many documents. */
export const NARROW_CHANNELS_MAX = 32;
/** One commit takes wide edits up to this many channels in all, which is some milliseconds of a node's work. */
export const WIDE_CHANNELS_MAX = 1000;

/** How many postings an entry has in the channel index: one for each channel that it is in or leaves. */
export function postingCount({ extras }: Row): number {
  return (extras.channels?.length ?? 0) + (extras.removed?.length ?? 0);
}

/** Estimates how many channels a body names, without parsing it. The estimate is good only for pacing writes. */
export function guessChannelCount(body: string): number {
  const start = body.indexOf('"channels":[');
  if (start < 0) return 0;
  const end = body.indexOf("]", start);
  let count = 1;
  for (let at = body.indexOf(",", start); at >= 0 && at < end; at = body.indexOf(",", at + 1)) count++;
  return count;
}

export function isInAny(names: readonly string[] | undefined, channels: ReadonlySet<string>): boolean {
  return !!names?.some((name) => channels.has(name));
}

export function isChannelName(name: string): boolean {
  return name !== "" && !name.includes(",");
}

/** Existing data may use the name `channels` for something else, so a value of any other shape means no channels. */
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

/** The channels that a new entry leaves: those that the heads it replaces were in, and that it is not in. */
export function channelsLeft(replaced: readonly Row[], channels: readonly string[]): string[] {
  const left = new Set(replaced.flatMap(({ extras }) => extras.channels ?? []));
  for (const channel of channels) left.delete(channel);
  return [...left];
}
