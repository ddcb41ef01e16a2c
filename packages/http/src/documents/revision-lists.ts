/** Parses the lists of revisions in a query or a body, such as `open_revs` and `atts_since`. */
import { ApiError, type JsonReader, LIMITS, LimitError, parseRev, stringOf } from "@shardfeed/core";
import { readList } from "../server/json.js";
import type { Options } from "../server/options.js";

/** The revisions in a list of JSON texts, without duplicates. */
function parseRevs(subject: string, items: readonly string[]): string[] {
  const texts = items.map(stringOf);
  if (texts.every((text) => text !== undefined)) return [...new Set(texts.map(parseAskedRev))];
  throw new ApiError("bad_request", `${subject} must be an array of revisions, which are strings.`);
}

/** A revision that is beyond a limit cannot be stored. It is kept as it was given, and so turns out to be missing. */
function parseAskedRev(text: string): string {
  try {
    return parseRev(text);
  } catch (error) {
    if (error instanceof LimitError) return text;
    throw error;
  }
}

export function revsOption(options: Options, name: string): string[] | undefined {
  const items = options.list(name, LIMITS.revsAskedMax);
  return items && parseRevs(`\`${name}\``, items);
}

export function readRevs(reader: JsonReader, subject: string, lengthMax: number = LIMITS.revsAskedMax): string[] {
  return parseRevs(subject, readList(reader, { subject, lengthMax, unit: "revisions" }));
}

/** The `attsSince` of a `RevisionView`. `attachments=true` means the same as an empty `atts_since`. */
export function parseAttsSince(options: Options): string[] | undefined {
  // Attachments are stored uncompressed, so this option is validated but has no effect.
  options.flag("att_encoding_info");
  return revsOption(options, "atts_since") ?? (options.flag("attachments") ? [] : undefined);
}

/** Throws if a request that has named `count` documents may not name another. */
export function checkDocumentCount(count: number): void {
  if (count < LIMITS.requestItemsMax) return;
  throw new ApiError("too_large", `A request may name at most ${LIMITS.requestItemsMax} documents.`);
}
