/** Turns one record of `load`'s input into a document's JSON. Values stay text, so that big integers survive. */
import { isUtf8 } from "node:buffer";
import { randomUUID } from "node:crypto";
import { ApiError, type Edit, OperatorError, parseDocument, readJson, toEdit } from "@shardfeed/core";

export interface Rules {
  /** Whether `_rev` is left out, taken as the revision to replace, or stored as it is. */
  readonly revs: "discard" | "update" | "keep";
  /** Whether records are rows of `_all_docs`. */
  readonly rows: "always" | "detect" | "never";
}

export interface Prepared {
  readonly json: string;
  readonly edit: Edit;
}

type Members = readonly (readonly [name: string, nameJson: string, value: string])[];

const ROW_NAMES = ["id", "key", "value", "doc"];
/** The members of a `_changes` response and of its rows. */
const FEED_NAMES = ["seq", "id", "changes", "deleted", "removed", "doc", "results", "last_seq", "pending"];

/** Returns undefined for the row of a deleted document. Throws an `ApiError` if the record would fail its batch. */
export function prepareRecord(bytes: Buffer, line: number, rules: Rules): Prepared | undefined {
  if (!isUtf8(bytes)) throw new ApiError("bad_request", "The record is not valid UTF-8. Save the file as UTF-8.");
  let members = parseMembers(bytes.toString(), line);
  // A feed may hold a document several times and then delete it, so loading its rows would leave the wrong state.
  if (rules.rows !== "never" && looksLikeFeed(members))
    throw new OperatorError(
      `Line ${line} is part of a _changes feed. Load a dump of _all_docs, or give --no-unwrap to store it as it is.`,
    );
  if (rules.rows === "always" || (rules.rows !== "never" && looksLikeRow(members))) {
    const doc = unwrapRow(members);
    if (doc === "null") return undefined;
    members = parseMembers(doc, line);
  }
  const kept = members.filter(([name]) => rules.revs !== "discard" || (name !== "_rev" && name !== "_revisions"));
  const texts = kept.map(([, nameJson, value]) => `${nameJson}:${value}`);
  // The id is chosen here and not by the server, so that a retried request does not create a second document.
  if (!findMember(members, "_id")) texts.unshift(`"_id":"${randomUUID().replaceAll("-", "")}"`);
  const json = `{${texts.join(",")}}`;
  const draft = parseDocument(json);
  return { json, edit: toEdit(draft.id as string, draft, rules.revs !== "keep") };
}

function findMember(members: Members, wanted: string): string | undefined {
  return members.findLast(([name]) => name === wanted)?.[2];
}

function looksLikeFeed(members: Members): boolean {
  if (!members.every(([name]) => FEED_NAMES.includes(name))) return false;
  const isPage = !!findMember(members, "results") && !!findMember(members, "last_seq");
  return isPage || (!!findMember(members, "seq") && !!findMember(members, "changes")?.startsWith('[{"rev":'));
}

function looksLikeRow(members: Members): boolean {
  if (members.length !== ROW_NAMES.length || !ROW_NAMES.every((name) => findMember(members, name))) return false;
  return findMember(members, "value")?.includes('"rev":') === true;
}

function unwrapRow(members: Members): string {
  const doc = findMember(members, "doc");
  if (doc !== undefined) return doc;
  const error = findMember(members, "error");
  if (error) throw new ApiError("not_found", `The row for ${findMember(members, "key")} has the error ${error}.`);
  if (!findMember(members, "key"))
    throw new ApiError("bad_request", "The row has no `doc`. If this is no dump, give --no-unwrap.");
  throw new OperatorError("The dump's rows have no `doc`. Make it with _all_docs?include_docs=true.");
}

function parseMembers(text: string, line: number): Members {
  const members: [string, string, string][] = [];
  try {
    readJson(text, "The record", (reader) =>
      reader.members("The record", (name, nameJson) => members.push([name, nameJson, reader.value()])),
    );
    return members;
  } catch (error) {
    if (!(error instanceof ApiError)) throw error;
    // The JSON reader counts lines from the start of the record, but the user needs the line in the file.
    const inFile = (_: string, lines: string, column: string): string =>
      lines === "1" ? `at its character ${column}` : `at line ${line + Number(lines) - 1}, column ${column}`;
    throw new ApiError(error.code, error.message.replace(/at line (\d+), column (\d+)/, inFile));
  }
}
