/** Decides which of a `_changes` request's parameters are options of the feed, and which belong to its filter. */
import { ApiError, type DatabaseRecord, RequestUsage, type Script } from "@shardfeed/core";
import type { Options } from "../server/options.js";
import { parseRanges } from "./feed-slice.js";

/** CouchDB takes these in any letter case. */
const COUCHDB_OPTIONS = new Set([
  ...["feed", "since", "last-event-id", "limit", "descending", "heartbeat", "timeout", "filter", "style"],
  ...["include_docs", "conflicts", "attachments", "att_encoding_info", "seq_interval"],
]);
/** CouchDB leaves these names free. As options they drop or add rows, so a filter that reads one has it to itself. */
const OWN_OPTIONS = ["ranges", "active_only", "accept_gap", "heartbeat_seq", "snapshots", "backfill", "revocations"];
/** A filter may read these too. They stay options of the feed as long as their value is true or false. */
const SHARED_FLAGS = ["durable", "include_docs", "conflicts", "attachments", "descending"];

/** The options of a feed that has the JavaScript filter `script`, or none. Without `db`, no `ranges` is valid. */
export function optionsOfFeed(given: Options, script?: Script, db?: DatabaseRecord): Options {
  let usage: RequestUsage | undefined;
  // Most requests have none of the contested names, and their script is never searched.
  const isRead = (name: string): boolean => {
    usage ??= script && new RequestUsage(script);
    return usage?.readsParameter(name) ?? false;
  };
  const mayBeRead = (name: string): boolean => isRead(name) || !!usage?.readsAnyParameter;
  const isValid = (name: string): boolean =>
    name === "ranges" ? db !== undefined && succeeds(() => parseRanges(given, db)) : succeeds(() => given.flag(name));
  return given.renamed((name) => {
    const lower = name.toLowerCase();
    if (lower !== name) return COUCHDB_OPTIONS.has(lower) && !isRead(name) ? lower : undefined;
    if (OWN_OPTIONS.includes(name) && isRead(name)) return undefined;
    const isContested = OWN_OPTIONS.includes(name) || SHARED_FLAGS.includes(name);
    return isContested && !isValid(name) && mayBeRead(name) ? undefined : name;
  });
}

function succeeds(parse: () => unknown): boolean {
  try {
    parse();
    return true;
  } catch (error) {
    if (error instanceof ApiError) return false;
    throw error;
  }
}
