/** Parses the options that select part of a feed without a filter: `channels` and `ranges`. */
import { ALL_CHANNELS, ApiError, excerpt, isChannelName, LIMITS, rangeName, stringOf } from "@shardfeed/core";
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

/** Each range is given by its name, or by its number from 0. The database has `q` ranges. */
export function parseRanges(options: Options, q: number): number[] | undefined {
  const given = options.text("ranges");
  if (given === undefined) return undefined;
  const names = Array.from({ length: q }, (_, range) => rangeName(range, q));
  const ranges = given.split(",").map((text) => {
    const range = /^\d{1,3}$/.test(text) ? Number(text) : names.indexOf(text.toLowerCase());
    if (range >= 0 && range < q) return range;
    const choices = `a name from _shards, such as ${names[0]}, or a number from 0 to ${q - 1}`;
    throw new ApiError("bad_request", `Each of \`ranges\` must be ${choices}, not '${excerpt(text)}'.`);
  });
  return [...new Set(ranges)].sort((a, b) => a - b);
}
