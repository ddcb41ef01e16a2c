/** Parses the options that select part of a feed without a filter: `channels` and `ranges`. */
import type { DatabaseRecord } from "@shardfeed/core";
import {
  ALL_CHANNELS,
  ApiError,
  descendantsOf,
  everyQ,
  excerpt,
  isChannelName,
  LIMITS,
  rangeName,
  stringOf,
} from "@shardfeed/core";
import type { Options } from "../server/options.js";

export const BY_CHANNEL = "sync_gateway/bychannel";

/** `posted` is the JSON of the body's `channels`, which overrides the query's. Returns undefined for all channels. */
export function parseChannels(options: Options, posted: string | undefined): string[] | undefined {
  const text = posted === undefined ? options.text("channels") : stringOf(posted);
  const list = text ?? posted;
  if (list === undefined && options.text("filter") !== BY_CHANNEL) return undefined;
  // Commas separate the names in a string and in an array alike. Counting them saves parsing millions of names.
  if (list && list.split(",", LIMITS.channelsPerRequestMax + 1).length > LIMITS.channelsPerRequestMax) {
    throw new ApiError("bad_request", `A feed may read at most ${LIMITS.channelsPerRequestMax} channels.`);
  }
  const names: unknown = text?.split(",") ?? JSON.parse(posted ?? "[]");
  const isName = (name: unknown): boolean => typeof name === "string" && isChannelName(name);
  if (!Array.isArray(names) || names.length === 0 || !names.every(isName)) {
    const forms = "names separated by commas, or in a body an array of names";
    throw new ApiError("bad_request", `\`channels\` must be ${forms}. None may be empty.`);
  }
  return names.includes(ALL_CHANNELS) ? undefined : [...new Set<string>(names)];
}

/**
 * Returns the present ranges that the option selects. A number counts among the database's first ranges, and a name may
 * be of any that it has had, so a reader's `ranges` means the same documents after a split.
 */
export function parseRanges(options: Options, db: DatabaseRecord): number[] | undefined {
  const given = options.text("ranges");
  if (given === undefined) return undefined;
  const qs = everyQ(db);
  const [firstQ = db.q] = qs;
  const names = qs.map((q) => Array.from({ length: q }, (_, range) => rangeName(range, q)));
  const ranges = [...new Set(given.split(","))].flatMap((text) => {
    if (/^\d{1,3}$/.test(text) && Number(text) < firstQ) return descendantsOf(Number(text), firstQ, db.q);
    const name = text.toLowerCase();
    const ofOneQ = names.find((each) => each.includes(name));
    if (ofOneQ) return descendantsOf(ofOneQ.indexOf(name), ofOneQ.length, db.q);
    const choices = `a name from _shards, such as ${rangeName(0, db.q)}, or a number from 0 to ${firstQ - 1}`;
    const note = ` A number is of the database's first q, which was ${firstQ}. A name from before a split works too.`;
    const reason = `Each of \`ranges\` must be ${choices}, not '${excerpt(text)}'.`;
    throw new ApiError("bad_request", qs.length > 1 ? reason + note : reason);
  });
  return [...new Set(ranges)].sort((a, b) => a - b);
}
