/** The handlers that write documents: PUT, POST, DELETE, COPY and `_bulk_docs`. All end in the write gate. */
import { isUtf8 } from "node:buffer";
import { buffer } from "node:stream/consumers";
import {
  ApiError,
  type Attachment,
  type BulkWrite,
  checkId,
  type DatabaseRecord,
  type Draft,
  decodeJsonBytes,
  type Edit,
  isLocalId,
  isStub,
  LIMITS,
  parseBulkDocs,
  parseDocument,
  type Refusal,
  type Rejection,
  toEdit,
  Uploads,
  yieldToEventLoop,
} from "@shardfeed/core";
import { securityOf } from "../auth/permissions.js";
import { mediaTypeOf, readBytes, readPosted, readText } from "../server/body.js";
import { type Call, databaseOf, documentsOf } from "../server/call.js";
import { reservationOf } from "../server/intake.js";
import { Options } from "../server/options.js";
import { sendJson } from "../server/reply.js";
import { agreedRev, documentIdOf, etagOf, locationOf, revOption } from "./ids.js";
import { parseMultipart } from "./multipart.js";
import { StoredDocument, updateConflict } from "./stored-document.js";
import { writeDocuments } from "./write-gate.js";

const ID_BYTES = 16;

export async function putDocument(call: Call): Promise<void> {
  const db = await databaseOf(call);
  const id = documentIdOf(call);
  const { text, uploads } = await readDocumentBody(call);
  const draft = parseDocument(text, uploads);
  if (uploads.unpackedBytes > 0) reservationOf(call.req).take(uploads.unpackedBytes);
  await writeOne(call, db, id, { ...draft, rev: agreedRev(call, draft.rev) }, { uploads });
}

async function readDocumentBody(call: Call): Promise<{ text: string; uploads: Uploads }> {
  if (mediaTypeOf(call.req) !== "multipart/related") return { text: await readText(call), uploads: new Uploads() };
  const body = await readBytes(call, LIMITS.requestBytesMax + LIMITS.multipartExtraBytes);
  const [document, ...parts] = parseMultipart(body, call.req.headers["content-type"] as string);
  if (!document) throw new ApiError("bad_request", "The first part of the body must be the document.");
  if (
    Math.max(
      document.length,
      parts.reduce((sum, { length }) => sum + length, 0),
    ) > LIMITS.requestBytesMax
  ) {
    throw new ApiError(
      "too_large",
      `A request's document, or its attachments, may have at most ${LIMITS.requestBytesMax} bytes.`,
    );
  }
  return { text: decodeJsonBytes(document), uploads: new Uploads(parts) };
}

export async function postDocument(call: Call): Promise<void> {
  const db = await databaseOf(call);
  const uploads = new Uploads();
  const draft = parseDocument(await readPosted(call), uploads);
  await writeOne(call, db, draft.id ?? call.server.env.randomHex(ID_BYTES), draft, { uploads });
}

export async function deleteDocument(call: Call): Promise<void> {
  const db = await databaseOf(call);
  const id = documentIdOf(call);
  const rev = agreedRev(call);
  // As in CouchDB, a missing or deleted document is a 404 rather than a conflict or a new tombstone.
  (await StoredDocument.read(call, db, id)).winner();
  if (!rev && !isLocalId(id)) throw updateConflict();
  await writeOne(call, db, id, { id, rev, ancestors: [], deleted: true, body: "{}", attachments: [] }, { status: 200 });
}

export async function copyDocument(call: Call): Promise<void> {
  const db = await databaseOf(call);
  const { id, rev } = parseDestination(call);
  const source = await StoredDocument.read(call, db, documentIdOf(call));
  const leaf = await source.revision(agreedRev(call));
  if (isStub(leaf)) throw new ApiError("not_found", "missing");
  const { deleted, body, attachments: originals } = leaf;
  // The destination may be in another range, so the attachments are read and uploaded again.
  const uploads = new Uploads();
  const attachments: Attachment[] = [];
  for (const attachment of originals) {
    reservationOf(call.req).take(attachment.length);
    const bytes = await buffer(documentsOf(call, db).readAttachment(db, source.id, attachment));
    attachments.push(uploads.add(attachment.name, attachment.contentType, bytes));
  }
  await writeOne(call, db, id, { id, rev, ancestors: [], deleted, body, attachments }, { uploads });
}

function parseDestination({ req }: Call): { id: string; rev: string } {
  // Node reads a header's bytes as Latin-1.
  const bytes = Buffer.from(req.get("destination") ?? "", "latin1");
  if (!isUtf8(bytes)) throw new ApiError("bad_request", "Destination is not valid UTF-8.");
  const destination = bytes.toString();
  if (!destination || /^https?:\/\//.test(destination)) {
    throw new ApiError("bad_request", "COPY needs a Destination header with a document id, not a URL.");
  }
  const [path = ""] = destination.split("?", 1);
  return { id: checkId(decodeDestination(path)), rev: revOption(Options.ofUrl(destination)) };
}

function decodeDestination(path: string): string {
  try {
    return decodeURIComponent(path);
  } catch {
    throw new ApiError("bad_request", "Destination has a percent escape that is malformed or does not spell UTF-8.");
  }
}

interface SingleWriteOptions {
  readonly uploads?: Uploads;
  /** The status to answer with if the write reaches its quorum. */
  readonly status?: number;
  /** What follows the document's own path in `Location`. */
  readonly subpath?: string;
}

/** Writes one document and sends the answer. */
export async function writeOne(
  call: Call,
  db: DatabaseRecord,
  id: string,
  draft: Draft,
  { uploads, status = 201, subpath = "" }: SingleWriteOptions,
): Promise<void> {
  const { res, options } = call;
  const newEdits = options.flag("new_edits", true);
  const batch = options.choice("batch", ["ok"]);
  const edits = [toEdit(id, draft, newEdits)];
  const w = options.integer("w", 1);
  const { results, quorum } = await writeDocuments(call, db, edits, { newEdits, w, blobs: uploads?.blobs });
  const rev = results[0] as string | Rejection;
  if (typeof rev !== "string") throw new ApiError(rev.error, rev.reason);
  // Every write is batched already, so `batch=ok` changes only the answer.
  if (batch) return sendJson(res, 202, { ok: true, id });
  const headers = { ETag: etagOf(rev), Location: locationOf(db.name, id) + subpath };
  sendJson(res, quorum ? status : 202, { ok: true, id, rev }, headers);
}

/** Parses the body in steps, with a turn of the event loop between them, and charges for each document as it goes. */
async function readBulk(call: Call, db: DatabaseRecord): Promise<BulkWrite> {
  const { env } = call.server;
  const text = await readPosted(call);
  const newEdits = call.options.flag("new_edits", true);
  const steps = parseBulkDocs(text, () => env.randomHex(ID_BYTES), newEdits, securityOf(call.db ?? db).channelAccess);
  for (let counted = 0; ; ) {
    const step = steps.next();
    const documents = step.done ? step.value.edits.length + step.value.refusals.length : step.value;
    reservationOf(call.req).take((documents - counted) * LIMITS.heldBytesPerDocument);
    counted = documents;
    if (step.done) return step.value;
    await yieldToEventLoop(env);
  }
}

export async function bulkDocuments(call: Call): Promise<void> {
  const { res, options } = call;
  const db = await databaseOf(call);
  const w = options.integer("w", 1);
  // If the write queue is full, a large body is refused unread, even one that turns out to hold few documents.
  const isLarge = Number(call.req.headers["content-length"]) > LIMITS.smallRequestBytesMax;
  if (isLarge) call.server.service.documents.checkRoom();
  const bulk = await readBulk(call, db);
  const { edits, newEdits, blobs } = bulk;
  const { results, quorum } = await writeDocuments(call, db, edits, { newEdits, w: bulk.w ?? w, blobs });
  sendJson(res, quorum ? 201 : 202, newEdits ? editedRows(bulk, results) : failedRows(bulk, results));
}

function editedRows({ edits }: BulkWrite, results: readonly (string | Rejection)[]): object[] {
  return results.map((result, index) => {
    const { id } = edits[index] as Edit;
    return typeof result === "string" ? { ok: true, id, rev: result } : { id, ...result };
  });
}

/**
 * The rows for `new_edits=false`. A success gets none, because a replicator takes any row for a failure. A document
 * that is beyond a limit is `forbidden`, because PouchDB ends a replication at most other errors.
 */
function failedRows({ edits, refusals }: BulkWrite, results: readonly (string | Rejection)[]): object[] {
  const rows: object[] = [];
  let refused = 0;
  for (let index = 0; index <= edits.length; index++) {
    while (refusals[refused]?.editsBefore === index) {
      const { id, rev, reason } = refusals[refused++] as Refusal;
      rows.push({ id, rev, error: "forbidden", reason });
    }
    const result = results[index];
    if (typeof result !== "object") continue;
    const { id, rev } = edits[index] as Edit;
    const { error, reason } = result;
    rows.push({ id, rev, error: error === "document_too_large" ? "forbidden" : error, reason });
  }
  return rows;
}
