/** The options that choose part of a feed without a filter: channels and ranges. */
import {
  ALL_CHANNELS,
  ApiError,
  type DatabaseRecord,
  excerpt,
  isChannelName,
  LIMITS,
  rangeName,
} from "@shardfeed/core";
import type { Options } from "../server/options.js";

export const BY_CHANNEL = "sync_gateway/bychannel";

/** `posted` is the JSON of the body's member, which overrules the query. Undefined means all. */
export function channelsAsked(options: Options, posted: string | undefined): string[] | undefined {
  // Parsing millions of names, only to refuse them, would take seconds.
  if (posted !== undefined && posted.split(",", LIMITS.channelsPerRequestMax + 1).length > LIMITS.channelsPerRequestMax)
    throw tooManyChannels();
  const given = posted === undefined ? options.text("channels") : (JSON.parse(posted) as unknown);
  if (given === undefined && options.text("filter") !== BY_CHANNEL) return undefined;
  const names = typeof given === "string" ? given.split(",") : given;
  if (
    !Array.isArray(names) ||
    names.length === 0 ||
    !names.every((name) => typeof name === "string" && isChannelName(name))
  ) {
    throw new ApiError(
      "bad_request",
      "`channels` must be names separated by commas, or in a body an array of names. None may be empty.",
    );
  }
  if (names.length > LIMITS.channelsPerRequestMax) throw tooManyChannels();
  return names.includes(ALL_CHANNELS) ? undefined : [...new Set<string>(names)];
}

function tooManyChannels(): ApiError {
  return new ApiError("bad_request", `A feed may read at most ${LIMITS.channelsPerRequestMax} channels.`);
}

/** Each range by its name, or by its number from 0. */
export function rangesAsked(options: Options, { q }: DatabaseRecord): number[] | undefined {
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
