/** Judges one revision by the rules of the target, without sending it there. */
import { Script } from "node:vm";
import {
  ApiError,
  channelsOf,
  checkUser,
  couchDbProblem,
  DesignDocument,
  isDesignId,
  LIMITS,
  messageOf,
  parseDocument,
  passwordHashOf,
  toEdit,
  USERS_DATABASE,
} from "@shardfeed/core";
import type { Database } from "../protocol/database.js";
import { attachmentBytes, hasValidator, type Revision } from "../protocol/revision.js";
import type { Finding } from "../report.js";

/** The default of CouchDB's `max_document_size`. */
const COUCHDB_DOCUMENT_BYTES_MAX = 8_000_000;
/** The parts of a design document that Shardfeed stores and does not run. */
const NOT_RUN = ["views", "indexes", "st_indexes", "nouveau", "shows", "lists", "updates", "rewrites"];
/** What only SpiderMonkey, CouchDB's JavaScript engine, offers. */
const SPIDERMONKEY_ONLY = /\.toSource\b|\buneval\b/;

type Verdict = Pick<Finding, "error" | "reason">;

export function checkRevision(revision: Revision, target: Database): Verdict[] {
  if (!target.peer.settings.isShardfeed) return checkForCouchDb(revision);
  try {
    return checkForShardfeed(revision, target.name);
  } catch (error) {
    if (error instanceof ApiError) return [{ error: error.code, reason: error.message }];
    throw error;
  }
}

function checkForCouchDb(revision: Revision): Verdict[] {
  const problem = couchDbProblem(revision.json.toString());
  if (problem) return [{ error: "bad_request", reason: problem }];
  if (revision.json.length > COUCHDB_DOCUMENT_BYTES_MAX) {
    return [{ error: "document_too_large", reason: `CouchDB takes ${COUCHDB_DOCUMENT_BYTES_MAX} bytes by default.` }];
  }
  if (!hasValidator(revision)) return [];
  return [{ reason: "It is copied last. From then on its validate_doc_update also judges what the mirror writes." }];
}

function checkForShardfeed(revision: Revision, database: string): Verdict[] {
  const { id, json, fields } = revision;
  const edit = toEdit(id, parseDocument(json.toString()), false);
  if (attachmentBytes(revision) > LIMITS.requestBytesMax) {
    throw new ApiError("too_large", `Its attachments have over ${LIMITS.requestBytesMax} bytes together.`);
  }
  if (channelsOf(edit).length > LIMITS.channelsPerDocumentMax) {
    throw new ApiError("too_large", `A document may have at most ${LIMITS.channelsPerDocumentMax} channels.`);
  }
  if (edit.deleted) return [];
  if (isDesignId(id)) return checkDesign(revision, edit.body);
  if (database !== USERS_DATABASE) return [];
  checkUser(id, fields, true);
  return passwordHashOf(fields) ? [] : [{ reason: "This user has no password that Shardfeed can check." }];
}

function checkDesign({ id, fields }: Revision, body: string): Verdict[] {
  const unused = NOT_RUN.filter((name) => Object.keys(fields[name] ?? {}).length > 0);
  const verdicts = unused.length > 0 ? [{ reason: `Shardfeed stores its ${unused.join(", ")}, but runs none.` }] : [];
  try {
    for (const { name, source } of new DesignDocument(id, body).scripts()) checkScript(name, source);
  } catch (error) {
    verdicts.push({ reason: `Requests that need this script will fail: ${messageOf(error)}` });
  }
  return verdicts;
}

/** Compiles the function and never runs it. Old SpiderMonkey had syntax of its own, such as `for each`. */
function checkScript(name: string, source: string): void {
  const [missing] = SPIDERMONKEY_ONLY.exec(source) ?? [];
  if (missing) throw new Error(`${name} uses ${missing}, which is not standard JavaScript.`);
  try {
    // A function without a name is no statement, and helpers may come before it.
    new Script(source.replace(/(^|[;}\n/])(\s*)function\s*\(/g, "$1$2void function ("));
  } catch (error) {
    throw new Error(`${name} is not standard JavaScript: ${messageOf(error)}.`);
  }
}
