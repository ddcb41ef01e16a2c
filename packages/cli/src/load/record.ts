/** Turns one record of `load`'s input into a document's JSON. Values stay text, so that big integers survive. */
import { isUtf8 } from "node:buffer";
import { randomUUID } from "node:crypto";
import { ApiError, type Edit, OperatorError, parseDocument, readJson, toEdit } from "@shardfeed/core";
import type { Format } from "./format.js";
import { RESUME_MARKER } from "./record-scanner.js";

export interface Rules {
  /** Whether `_rev` is left out, taken as the revision to replace, or stored as it is. */
  readonly revs: "discard" | "update" | "keep";
  /** Whether records are rows of `_all_docs`. */
  readonly rows: "always" | "detect" | "never";
  readonly origin?: Format["origin"];
}

export interface Prepared {
  readonly json: string;
  readonly edit: Edit;
}

type Members = readonly (readonly [name: string, nameJson: string, value: string])[];

const ROW_NAMES = ["id", "key", "value", "doc"];
/** The members of a `_changes` response and of its rows. */
const FEED_NAMES = ["seq", "id", "changes", "deleted", "removed", "doc", "results", "last_seq", "pending"];

const NOTE_BYTES_MAX = 128 * 1024;

/** Whether a record is what its tool writes around the documents: a header, a marker, or the end of a feed. */
export function isNote(bytes: Buffer, { origin }: Rules): boolean {
  if ((origin !== "couchbackup" && origin !== "_changes") || bytes.length > NOTE_BYTES_MAX) return false;
  const text = bytes.toString();
  if (origin === "_changes") return /^\{\s*"last_seq"\s*:/.test(text);
  return (
    !text.includes('"_id"') && (text.includes('"@cloudant/couchbackup"') || text.replace(/\s/g, "") === RESUME_MARKER)
  );
}

/** Splits a result of `_bulk_get` into its revisions, and the errors that stand in for some. */
export function splitResult(bytes: Buffer, line: number): (Buffer | ApiError)[] {
  const found: (Buffer | ApiError)[] = [];
  readJson(findMember(parseMembers(decode(bytes), line), "docs") ?? "null", "`docs`", (reader) =>
    reader.elements("`docs`", () =>
      reader.members("A result", (name) => {
        const value = reader.value();
        found.push(name === "ok" ? Buffer.from(value) : new ApiError("not_found", `The result is the error ${value}.`));
      }),
    ),
  );
  return found;
}

/** Returns undefined for the row of a deleted document. Throws an `ApiError` if the record would fail its batch. */
export function prepareRecord(bytes: Buffer, line: number, rules: Rules): Prepared | undefined {
  let members = parseMembers(decode(bytes), line);
  if (rules.rows !== "never" && looksLikeFeed(members)) members = unwrapChange(members, line, rules);
  else if (rules.rows === "always" || (rules.rows !== "never" && looksLikeRow(members))) {
    const doc = unwrapRow(members);
    if (doc === "null") return undefined;
    members = parseMembers(doc, line);
  }
  if (findMember(members, "_id")?.startsWith('{"$oid"'))
    throw new ApiError("illegal_docid", "The id is an $oid of mongoexport. Make it a string.");
  const kept = members.filter(([name]) => rules.revs !== "discard" || (name !== "_rev" && name !== "_revisions"));
  const texts = kept.map(([, nameJson, value]) => `${nameJson}:${value}`);
  // The id is chosen here and not by the server, so that a retried request does not create a second document.
  if (!findMember(members, "_id")) texts.unshift(`"_id":"${randomUUID().replaceAll("-", "")}"`);
  const json = `{${texts.join(",")}}`;
  const draft = parseDocument(json);
  return { json, edit: toEdit(draft.id as string, draft, rules.revs !== "keep") };
}

function decode(bytes: Buffer): string {
  if (!isUtf8(bytes)) throw new ApiError("bad_request", "The record is not valid UTF-8. Save the file as UTF-8.");
  return bytes.toString();
}

function unwrapChange(members: Members, line: number, { origin }: Rules): Members {
  const doc = findMember(members, "doc");
  if (origin === "_changes") {
    if (doc?.startsWith("{")) return parseMembers(doc, line);
    if (findMember(members, "deleted") === "true") {
      const [{ rev }] = JSON.parse(findMember(members, "changes") as string) as [{ rev: string }];
      return parseMembers(`{"_id":${findMember(members, "id")},"_rev":${JSON.stringify(rev)},"_deleted":true}`, line);
    }
    if (doc || findMember(members, "removed")) throw new ApiError("not_found", "The row has no document.");
  }
  const cause = doc ? "among other records. Load it on its own" : "without documents. Make it with include_docs=true";
  throw new OperatorError(
    `Line ${line} is part of a _changes feed, ${cause}, or give --no-unwrap to store it as it is.`,
  );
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
