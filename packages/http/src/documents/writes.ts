/** Writing documents, singly and in bulk. */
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
  LIMITS,
  nextTurn,
  parseBulkDocs,
  parseDocument,
  parseRev,
  type Rejection,
  toEdit,
  Uploads,
} from "@shardfeed/core";
import { mediaTypeOf, readBytes, readPosted, readText } from "../server/body.js";
import { holdOf } from "../server/intake.js";
import { Options } from "../server/options.js";
import { sendJson } from "../server/reply.js";
import { type Call, databaseOf } from "../server/route.js";
import { parseMultipart } from "./multipart.js";
import { agreedRev, documentIdOf, etagOf, locationOf } from "./naming.js";
import { StoredDocument } from "./stored-document.js";
import { writeDocuments } from "./write-gate.js";

const ID_BYTES = 16;

export async function putDocument(call: Call): Promise<void> {
  const db = await databaseOf(call);
  const id = documentIdOf(call);
  const { text, uploads } = await readDocumentBody(call);
  const draft = parseDocument(text, uploads);
  if (uploads.unpackedBytes > 0) holdOf(call.req).take(uploads.unpackedBytes);
  await writeOne(call, db, id, { ...draft, rev: agreedRev(call, draft.rev) }, { uploads });
}

async function readDocumentBody({ req }: Call): Promise<{ text: string; uploads: Uploads }> {
  if (mediaTypeOf(req) !== "multipart/related") return { text: await readText(req), uploads: new Uploads() };
  const [document, ...parts] = parseMultipart(await readBytes(req), req.headers["content-type"] as string);
  if (!document) throw new ApiError("bad_request", "The first part of the body must be the document.");
  return { text: decodeJsonBytes(document), uploads: new Uploads(parts) };
}

export async function postDocument(call: Call): Promise<void> {
  const db = await databaseOf(call);
  const uploads = new Uploads();
  const draft = parseDocument(await readPosted(call.req), uploads);
  await writeOne(call, db, draft.id ?? call.site.env.randomHex(ID_BYTES), draft, { uploads });
}

export async function deleteDocument(call: Call): Promise<void> {
  const db = await databaseOf(call);
  const id = documentIdOf(call);
  const rev = agreedRev(call);
  // As in CouchDB, what is not there is a 404 rather than a conflict or a new tombstone.
  (await StoredDocument.read(call.site.service.documents, db, id)).winner();
  if (!rev && !isLocalId(id)) throw new ApiError("conflict", "Document update conflict.");
  await writeOne(call, db, id, { id, rev, ancestors: [], deleted: true, body: "{}", attachments: [] }, { status: 200 });
}

export async function copyDocument(call: Call): Promise<void> {
  const db = await databaseOf(call);
  const { id, rev } = destinationOf(call);
  const source = await StoredDocument.read(call.site.service.documents, db, documentIdOf(call));
  const { deleted, body, attachments: held } = await source.revision(agreedRev(call));
  // The destination may be in another range, so the bytes travel with it.
  const uploads = new Uploads();
  const attachments: Attachment[] = [];
  for (const attachment of held) {
    holdOf(call.req).take(attachment.length);
    const bytes = await buffer(call.site.service.documents.readAttachment(db, documentIdOf(call), attachment));
    attachments.push(uploads.add(attachment.name, attachment.contentType, bytes));
  }
  await writeOne(call, db, id, { id, rev, ancestors: [], deleted, body, attachments }, { uploads });
}

function destinationOf({ req }: Call): { id: string; rev: string } {
  // Node reads a header's bytes as Latin-1.
  const bytes = Buffer.from(req.get("destination") ?? "", "latin1");
  if (!isUtf8(bytes)) throw new ApiError("bad_request", "Destination is not valid UTF-8.");
  const destination = bytes.toString();
  if (!destination || /^https?:\/\//.test(destination)) {
    throw new ApiError("bad_request", "COPY needs a Destination header with a document id, not a URL.");
  }
  const [path = ""] = destination.split("?", 1);
  const rev = Options.ofUrl(destination).text("rev");
  return { id: checkId(decodeDestination(path)), rev: rev === undefined ? "" : parseRev(rev) };
}

function decodeDestination(path: string): string {
  try {
    return decodeURIComponent(path);
  } catch {
    throw new ApiError("bad_request", "Destination has a percent escape that is malformed or does not spell UTF-8.");
  }
}

interface Particulars {
  readonly uploads?: Uploads;
  /** Of an answer with a quorum. */
  readonly status?: number;
  /** What follows the document's own path in `Location`. */
  readonly subpath?: string;
}

export async function writeOne(
  call: Call,
  db: DatabaseRecord,
  id: string,
  draft: Draft,
  { uploads, status = 201, subpath = "" }: Particulars,
): Promise<void> {
  const { res, options } = call;
  const newEdits = options.flag("new_edits", true);
  const batch = options.choice("batch", ["ok"]);
  const edits = [toEdit(id, draft, newEdits)];
  const { results, quorum } = await writeDocuments(call, db, edits, {
    newEdits,
    w: options.integer("w", 1),
    blobs: uploads?.blobs,
  });
  const rev = results[0] as string | Rejection;
  if (typeof rev !== "string") throw new ApiError(rev.error, rev.reason);
  // Every write is batched already, so `batch=ok` changes only the answer.
  if (batch) sendJson(res, 202, { ok: true, id });
  else
    sendJson(
      res,
      quorum ? status : 202,
      { ok: true, id, rev },
      { ETag: etagOf(rev), Location: locationOf(db.name, id) + subpath },
    );
}

async function readBulk({ site: { env }, req, options }: Call): Promise<BulkWrite> {
  const steps = parseBulkDocs(await readPosted(req), () => env.randomHex(ID_BYTES), options.flag("new_edits", true));
  for (let counted = 0; ; ) {
    const step = steps.next();
    const documents = step.done ? step.value.edits.length : step.value;
    holdOf(req).take((documents - counted) * LIMITS.heldBytesPerDocument);
    counted = documents;
    if (step.done) return step.value;
    await nextTurn(env);
  }
}

export async function bulkDocuments(call: Call): Promise<void> {
  const { res, options } = call;
  const db = await databaseOf(call);
  const w = options.integer("w", 1);
  if (Number(call.req.headers["content-length"]) > LIMITS.smallRequestBytesMax) call.site.service.documents.checkRoom();
  const { edits, newEdits, blobs } = await readBulk(call);
  const { results, quorum } = await writeDocuments(call, db, edits, { newEdits, w, blobs });
  const rows: object[] = [];
  results.forEach((result, index) => {
    const { id, rev } = edits[index] as Edit;
    if (typeof result !== "string") rows.push({ id, rev: newEdits ? undefined : rev, ...result });
    // A replicator takes any row for a failure.
    else if (newEdits) rows.push({ ok: true, id, rev: result });
  });
  sendJson(res, quorum ? 201 : 202, rows);
}
