/** The lists of revisions in a query or a body. */
import { ApiError, type JsonReader, LIMITS, parseRev, stringOf } from "@shardfeed/core";
import type { Options } from "../server/options.js";
import type { Showing } from "./revision-reply.js";

/** The revisions in a list of JSON texts, each once. */
function parseRevs(subject: string, items: readonly string[]): string[] {
  const texts = items.map(stringOf);
  if (texts.every((text) => text !== undefined)) return [...new Set(texts.map(parseRev))];
  throw new ApiError("bad_request", `${subject} must be an array of revisions, which are strings.`);
}

export function revsOption(options: Options, name: string): string[] | undefined {
  const items = options.list(name, LIMITS.revsAskedMax);
  return items && parseRevs(`\`${name}\``, items);
}

export function showingOf(options: Options): Showing {
  // Attachments are stored plain, so this adds nothing.
  options.flag("att_encoding_info");
  const attsSince = revsOption(options, "atts_since");
  return { attsSince: attsSince ?? (options.flag("attachments") ? [] : undefined) };
}

export function readRevs(reader: JsonReader, subject: string): string[] {
  const items: string[] = [];
  reader.elements(subject, () => {
    if (items.push(reader.value()) <= LIMITS.revsAskedMax) return;
    throw new ApiError("too_large", `${subject} may hold at most ${LIMITS.revsAskedMax} revisions.`);
  });
  return parseRevs(subject, items);
}

export function checkDocumentCount(count: number): void {
  if (count < LIMITS.requestItemsMax) return;
  throw new ApiError("too_large", `A request may name at most ${LIMITS.requestItemsMax} documents.`);
}
