/** From one record of `load`'s input to the text of a document. Values stay text, so big integers survive. */
import { isUtf8 } from "node:buffer";
import { randomUUID } from "node:crypto";
import { ApiError, type Edit, OperatorError, parseDocument, readJson, toEdit } from "@shardfeed/core";

/** What becomes of `_rev`: left out, taken for the revision to replace, or stored as it is. */
export type Revs = "drop" | "update" | "keep";

export interface Rules {
  readonly revs: Revs;
  /** Whether records are rows of `_all_docs`. */
  readonly rows: "always" | "if they look it" | "never";
}

export interface Prepared {
  readonly json: string;
  readonly edit: Edit;
}

type Members = readonly (readonly [name: string, nameJson: string, value: string])[];

const ROW_NAMES = ["id", "key", "value", "doc"];
/** Of a row of `_changes`, and of a page. */
const FEED_NAMES = ["seq", "id", "changes", "deleted", "removed", "doc", "results", "last_seq", "pending"];

/** Undefined for the row of a deleted document. Throws an `ApiError` for whatever would fail a whole request. */
export function prepare(bytes: Buffer, line: number, rules: Rules): Prepared | undefined {
  if (!isUtf8(bytes)) throw new ApiError("bad_request", "The record is not valid UTF-8. Save the file as UTF-8.");
  let members = membersOf(bytes.toString(), line);
  // A feed may hold a document several times and then delete it, so loading its rows would leave the wrong state.
  if (rules.rows !== "never" && looksLikeFeed(members))
    throw new OperatorError(
      `Line ${line} is part of a _changes feed. Load a dump of _all_docs, or give --no-unwrap to store it as it is.`,
    );
  if (rules.rows === "always" || (rules.rows !== "never" && looksLikeRow(members))) {
    const doc = documentOfRow(members);
    if (doc === "null") return undefined;
    members = membersOf(doc, line);
  }
  const kept = members.filter(([name]) => rules.revs !== "drop" || (name !== "_rev" && name !== "_revisions"));
  const texts = kept.map(([, nameJson, value]) => `${nameJson}:${value}`);
  // Named here and not by the server, so that a request that is sent again makes no second document.
  if (!memberOf(members, "_id")) texts.unshift(`"_id":"${randomUUID().replaceAll("-", "")}"`);
  const json = `{${texts.join(",")}}`;
  const draft = parseDocument(json);
  return { json, edit: toEdit(draft.id as string, draft, rules.revs !== "keep") };
}

function memberOf(members: Members, wanted: string): string | undefined {
  return members.findLast(([name]) => name === wanted)?.[2];
}

function looksLikeFeed(members: Members): boolean {
  if (!members.every(([name]) => FEED_NAMES.includes(name))) return false;
  const isPage = !!memberOf(members, "results") && !!memberOf(members, "last_seq");
  return isPage || (!!memberOf(members, "seq") && !!memberOf(members, "changes")?.startsWith('[{"rev":'));
}

function looksLikeRow(members: Members): boolean {
  if (members.length !== ROW_NAMES.length || !ROW_NAMES.every((name) => memberOf(members, name))) return false;
  return memberOf(members, "value")?.includes('"rev":') === true;
}

function documentOfRow(members: Members): string {
  const doc = memberOf(members, "doc");
  if (doc !== undefined) return doc;
  const error = memberOf(members, "error");
  if (error) throw new ApiError("not_found", `The row for ${memberOf(members, "key")} has the error ${error}.`);
  if (!memberOf(members, "key"))
    throw new ApiError("bad_request", "The row has no `doc`. If this is no dump, give --no-unwrap.");
  throw new OperatorError("The dump's rows have no `doc`. Make it with _all_docs?include_docs=true.");
}

function membersOf(text: string, line: number): Members {
  const members: [string, string, string][] = [];
  try {
    readJson(text, "The record", (reader) =>
      reader.members("The record", (name, nameJson) => members.push([name, nameJson, reader.value()])),
    );
    return members;
  } catch (error) {
    if (!(error instanceof ApiError)) throw error;
    // The reader counts from the start of the record.
    const inFile = (_: string, lines: string, column: string): string =>
      lines === "1" ? `at its character ${column}` : `at line ${line + Number(lines) - 1}, column ${column}`;
    throw new ApiError(error.code, error.message.replace(/at line (\d+), column (\d+)/, inFile));
  }
}
