/** The options that bound a listing, of documents or of databases. */

import type { ListOptions } from "@shardfeed/coordinator";
import { checkUnicode, stringOf } from "@shardfeed/core";
import type { Options } from "./options.js";

type KeyRange = Omit<ListOptions, "includeDocs" | "conflicts" | "local">;

/** As in CouchDB, a bound that is no string is no bound: `endkey={}` is a common way to say "to the end". */
export function keyRangeOf(options: Options): KeyRange {
  const key = options.json("key");
  const bound = (...names: string[]): string | undefined => {
    const text = stringOf(key ?? options.json(...names) ?? "null");
    checkUnicode(text);
    return text;
  };
  const limit = options.integer("limit", 0) ?? Number.POSITIVE_INFINITY;
  return {
    startKey: bound("startkey", "start_key"),
    endKey: bound("endkey", "end_key"),
    inclusiveEnd: options.flag("inclusive_end", true),
    descending: options.flag("descending"),
    skip: options.integer("skip", 0) ?? 0,
    limit: key === undefined || stringOf(key) !== undefined ? limit : 0,
  };
}
