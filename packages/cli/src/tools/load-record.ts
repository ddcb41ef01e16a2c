/** From one record of `load`'s input to the text of a document. Values stay text, so big integers survive. */
import { isUtf8 } from "node:buffer";
import { randomUUID } from "node:crypto";
import { ApiError, type Edit, OperatorError, parseDocument, readJson, toEdit } from "@shardfeed/core";

/** What becomes of `_rev`: left out, taken for the revision to replace, or stored as it is. */
export type Revs = "drop" | "update" | "keep";

export interface Rules {
  readonly revs: Revs;
  /** Whether records are rows of `_all_docs` or `_changes`. */
  readonly rows: "always" | "if they look it" | "never";
}

export interface Prepared {
  readonly json: string;
  readonly edit: Edit;
}

type Members = readonly (readonly [name: string, nameJson: string, value: string])[];

const ROW_NAMES = ["id", "key", "value", "doc"];
const CHANGE_NAMES = ["seq", "id", "changes", "deleted", "removed", "doc"];

/** Undefined for the row of a deleted document. Throws an `ApiError` for whatever would fail a whole request. */
export function prepare(bytes: Buffer, line: number, rules: Rules): Prepared | undefined {
  if (!isUtf8(bytes)) throw new ApiError("bad_request", "The record is not valid UTF-8. Save the file as UTF-8.");
  let members = membersOf(bytes.toString(), line);
  if (rules.rows === "always" || (rules.rows !== "never" && looksLikeRow(members))) {
    const doc = documentOfRow(members);
    // Without its revision, a feed's tombstone would delete nothing.
    if (doc === "null" || (rules.revs !== "keep" && memberOf(members, "deleted") === "true")) return undefined;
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

function looksLikeChange(members: Members): boolean {
  return (
    !!memberOf(members, "seq") &&
    /^\[\{"rev":/.test(memberOf(members, "changes") ?? "") &&
    members.every(([name]) => CHANGE_NAMES.includes(name))
  );
}

function looksLikeRow(members: Members): boolean {
  if (looksLikeChange(members)) return true;
  if (members.length !== ROW_NAMES.length || !ROW_NAMES.every((name) => memberOf(members, name))) return false;
  return memberOf(members, "value")?.includes('"rev":') === true;
}

function documentOfRow(members: Members): string {
  const doc = memberOf(members, "doc");
  if (doc !== undefined) return doc;
  if (looksLikeChange(members))
    throw new OperatorError("The feed's rows have no `doc`. Read it with include_docs=true, or tail --docs.");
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
