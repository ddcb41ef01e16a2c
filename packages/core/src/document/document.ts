/** Parses the JSON document that a client sends into the `Edit` that a node applies. */
import { isDesignId, isLocalId } from "../cluster/database.js";
import { ApiError, BadMemberError, badRequest, excerpt, LimitError } from "../errors.js";
import { LIMITS } from "../limits.js";
import { booleanOf, type JsonReader, readJson, stringOf } from "../text/json.js";
import { readAttachments, Uploads } from "./attachments.js";
import type { AttachmentEdit, Edit } from "./edit.js";
import { generationOf, hashOf, type RevisionPath } from "./revisions.js";

/** A document as it was sent. Its id may still come from the URL, and the request's options are not yet applied. */
export type Draft = Omit<Edit, "id"> & { readonly id: string | undefined };

/** Members that a read adds to a document. A client may send them back, and they are ignored. */
const DERIVED = new Set(["_conflicts", "_deleted_conflicts", "_revs_info", "_local_seq"]);
/** The reserved names that CouchDB stores as data. `_access` grants and denies nothing, there or here. */
const STORED = new Set([
  "_access",
  "_replication_id",
  "_replication_state",
  "_replication_state_reason",
  "_replication_state_time",
  "_replication_stats",
]);
const INTERPRETED = new Set(["_id", "_rev", "_revisions", "_deleted"]);
const NO_PATH: RevisionPath = { rev: "", ancestors: [] };
const NO_ATTACHMENTS: readonly AttachmentEdit[] = [];

/** Returns the reason why no document can have this id, or undefined if the id is legal. */
export function idProblem(id: string): ApiError | undefined {
  if (id === "") return new ApiError("illegal_docid", "Document id must not be empty.");
  if (!id.isWellFormed()) return new ApiError("illegal_docid", "Document id must not hold a lone surrogate.");
  if (Buffer.byteLength(id) > LIMITS.idBytesMax) {
    return new LimitError("illegal_docid", `Document id may have at most ${LIMITS.idBytesMax} bytes.`);
  }
  if (id.startsWith("_") && !((isDesignId(id) || isLocalId(id)) && id.indexOf("/") < id.length - 1)) {
    const rule = "only _design/NAME and _local/NAME may start with an underscore";
    return new ApiError("illegal_docid", `Illegal document id '${excerpt(id)}': ${rule}.`);
  }
  return undefined;
}

/** Checks an id that is only looked up. An id that is illegal in any other way is simply not found. */
export function checkUnicode(id: string | undefined): void {
  if (id?.isWellFormed() === false) throw badRequest("An id or a key must not hold a lone surrogate.");
}

export function checkId(id: string): string {
  const problem = idProblem(id);
  if (problem) throw problem;
  return id;
}

/** Normalises a revision as CouchDB does: no leading zeros, and a hash that looks like an MD5 in lower case. */
export function parseRev(text: string): string {
  const dash = text.indexOf("-");
  const digits = text.slice(0, Math.max(dash, 0));
  if (!/^\+?\d+$/.test(digits)) throw invalidRev(text, "it is not of the form N-hash");
  if (!Number.isSafeInteger(Number(digits))) throw invalidRev(text, "its generation is too high", LimitError);
  return `${Number(digits)}-${parseHash(text.slice(dash + 1), text)}`;
}

function parseHash(hash: string, rev = hash): string {
  if (hash.length > LIMITS.revLengthMax) {
    throw invalidRev(rev, `its hash is over ${LIMITS.revLengthMax} characters`, LimitError);
  }
  if (!hash.isWellFormed()) throw invalidRev(rev, "it holds a lone surrogate");
  return /^[0-9a-f]{32}$/i.test(hash) ? hash.toLowerCase() : hash;
}

function invalidRev(rev: string, cause: string, Kind = ApiError): ApiError {
  return new Kind("bad_request", `Invalid rev format '${excerpt(rev)}': ${cause}.`);
}

/** The bytes of the document's attachments are added to `uploads`. */
export function parseDocument(text: string, uploads = new Uploads()): Draft {
  const draft = readJson(text, "The document", (reader) => readDocument(reader, uploads));
  uploads.checkAllTaken();
  return draft;
}

/** If a reserved member appears twice, even with different escapes in its name, the last one counts. */
export function readDocument(reader: JsonReader, uploads: Uploads): Draft {
  reader.beginDocument();
  const members: string[] = [];
  let length = 0;
  const reserved = new Map<string, string>();
  let attachments = NO_ATTACHMENTS;
  reader.members("A document", (name, nameJson) => {
    if (name === "_attachments") {
      attachments = readAttachments(reader, uploads);
      return;
    }
    const value = reader.value(1);
    if (!name.startsWith("_") || STORED.has(name)) {
      length += nameJson.length + value.length + 2;
      if (length > LIMITS.documentBytesMax) throw documentTooLarge();
      members.push(`${nameJson}:${value}`);
    } else if (INTERPRETED.has(name)) reserved.set(name, value);
    else if (!DERIVED.has(name)) throw new BadMemberError(name);
  });
  const body = `{${members.join(",")}}`;
  // A UTF-16 unit takes at most three bytes, so most bodies need no counting.
  if (body.length * 3 > LIMITS.documentBytesMax && Buffer.byteLength(body) > LIMITS.documentBytesMax) {
    throw documentTooLarge();
  }
  const { rev, ancestors } = parsePath(reserved.get("_rev"), reserved.get("_revisions"));
  const id = parseId(reserved.get("_id"));
  const deleted = booleanOf(reserved.get("_deleted") ?? "false");
  if (deleted !== undefined) return { id, rev, ancestors, deleted, body, attachments };
  throw new BadMemberError("_deleted");
}

function documentTooLarge(): ApiError {
  return new LimitError("document_too_large", `A document may have at most ${LIMITS.documentBytesMax} bytes.`);
}

function parseId(json: string | undefined): string | undefined {
  if (json === undefined) return undefined;
  const id = stringOf(json);
  if (id === undefined) throw new ApiError("illegal_docid", `Document id must be a string, not ${excerpt(json)}.`);
  return checkId(id);
}

/** As in CouchDB, `_revisions` overrules `_rev`. */
function parsePath(revJson: string | undefined, revisionsJson: string | undefined): RevisionPath {
  if (revisionsJson !== undefined) return readJson(revisionsJson, "_revisions", readRevisions);
  if (revJson === undefined) return NO_PATH;
  const rev = stringOf(revJson);
  if (rev === undefined) throw invalidRev(revJson, "it is not a string");
  return { rev: parseRev(rev), ancestors: NO_PATH.ancestors };
}

function readRevisions(reader: JsonReader): RevisionPath {
  let start = "";
  let hashes: string[] = [];
  reader.members("_revisions", (name) => {
    if (name === "ids") hashes = readHashes(reader);
    else if (name === "start") start = reader.value();
    else reader.value();
  });
  if (/^-\d+$/.test(start)) throw new LimitError("doc_validation", "_revisions.start must not be negative.");
  if (!/^\d+$/.test(start)) throw new ApiError("doc_validation", "_revisions.start must be a whole number.");
  if (hashes.length === 0) throw new ApiError("doc_validation", "_revisions.ids must name at least one revision.");
  // CouchDB lets a history reach below generation 0. No request can name those revisions, so they are stemmed.
  return { rev: parseRev(`${start}-${hashes[0]}`), ancestors: hashes.slice(1, Number(start) + 1) };
}

function readHashes(reader: JsonReader): string[] {
  const hashes: string[] = [];
  reader.elements("_revisions.ids", () => {
    const hash = stringOf(reader.value());
    if (hash === undefined) throw new ApiError("doc_validation", "_revisions.ids must hold strings.");
    // No database keeps a longer history, so the rest would be stemmed anyway.
    if (hashes.length < LIMITS.revsLimitMax) hashes.push(parseHash(hash));
  });
  return hashes;
}

/** Makes the edit that stores `draft` under `id`. The caller has checked the id. */
export function toEdit(id: string, { rev, ancestors, deleted, body, attachments }: Draft, newEdits: boolean): Edit {
  if (isLocalId(id)) {
    if (rev && !/^\d{1,15}$/.test(hashOf(rev))) throw invalidRev(rev, "a local document's is of the form 0-N");
    // As in CouchDB, a local document is stored without its attachments.
    return { id, rev, ancestors: NO_PATH.ancestors, deleted, body, attachments: NO_ATTACHMENTS };
  }
  if (newEdits) return { id, rev, ancestors: NO_PATH.ancestors, deleted, body, attachments };
  if (!rev) throw badRequest("With new_edits=false, a document needs _rev or _revisions.");
  const generation = generationOf(rev);
  // This limit is lower than that of `parseRev`, so that a stored revision always leaves room for further edits.
  if (generation > LIMITS.generationMax) {
    throw invalidRev(rev, `its generation is over ${LIMITS.generationMax}`, LimitError);
  }
  return { id, rev, ancestors, deleted, body, attachments: generation > 0 ? attachments : attachments.map(withRevpos) };
}

/** A node would take `revpos` from the generation, and an attachment at 0 counts as one that every reader has. */
function withRevpos(attachment: AttachmentEdit): AttachmentEdit {
  return "stub" in attachment ? attachment : { ...attachment, revpos: attachment.revpos || 1 };
}
