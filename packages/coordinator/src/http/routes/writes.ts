/** Writing documents, singly and in bulk. */
import {
  ApiError,
  checkId,
  type DatabaseRecord,
  type Draft,
  type Edit,
  isLocalId,
  parseBulkDocs,
  parseDocument,
  parseRev,
  type Rejection,
  toEdit,
} from "@shardfeed/core";
import { mediaTypeOf, readPosted, readText } from "../body.js";
import { Options } from "../options.js";
import { sendJson } from "../reply.js";
import { type Call, databaseOf } from "../route.js";
import { writeDocuments } from "../write-gate.js";
import { agreedRev, documentIdOf, etagOf, locationOf } from "./naming.js";
import { StoredDocument } from "./reads.js";

const ID_BYTES = 16;

export async function putDocument(call: Call): Promise<void> {
  const db = await databaseOf(call);
  const id = documentIdOf(call);
  if (mediaTypeOf(call.req) === "multipart/related") {
    throw new ApiError("not_implemented", "Attachments are not supported.");
  }
  const draft = parseDocument(await readText(call.req));
  await writeOne(call, db, id, { ...draft, rev: agreedRev(call, draft.rev) }, 201);
}

export async function postDocument(call: Call): Promise<void> {
  const db = await databaseOf(call);
  const draft = parseDocument(await readPosted(call.req));
  await writeOne(call, db, draft.id ?? call.site.env.randomHex(ID_BYTES), draft, 201);
}

export async function deleteDocument(call: Call): Promise<void> {
  const db = await databaseOf(call);
  const id = documentIdOf(call);
  const rev = agreedRev(call);
  // As in CouchDB, what is not there is a 404 rather than a conflict or a new tombstone.
  (await StoredDocument.read(call.site.service.documents, db, id)).winner();
  if (!rev && !isLocalId(id)) throw new ApiError("conflict", "Document update conflict.");
  await writeOne(call, db, id, { id, rev, ancestors: [], deleted: true, body: "{}" }, 200);
}

export async function copyDocument(call: Call): Promise<void> {
  const db = await databaseOf(call);
  const { id, rev } = destinationOf(call);
  const source = await StoredDocument.read(call.site.service.documents, db, documentIdOf(call));
  const { deleted, body } = await source.revision(agreedRev(call));
  await writeOne(call, db, id, { id, rev, ancestors: [], deleted, body }, 201);
}

function destinationOf({ req }: Call): { id: string; rev: string } {
  // Node reads a header's bytes as Latin-1.
  const destination = Buffer.from(req.get("destination") ?? "", "latin1").toString();
  if (!destination || /^https?:\/\//.test(destination)) {
    throw new ApiError("bad_request", "COPY needs a Destination header with a document id, not a URL.");
  }
  const [path = ""] = destination.split("?", 1);
  const rev = Options.ofUrl(destination).text("rev");
  return { id: checkId(decodeURIComponent(path)), rev: rev === undefined ? "" : parseRev(rev) };
}

async function writeOne(call: Call, db: DatabaseRecord, id: string, draft: Draft, status: number): Promise<void> {
  const { res, options } = call;
  const newEdits = options.flag("new_edits", true);
  const batch = options.choice("batch", ["ok"]);
  const edits = [toEdit(id, draft, newEdits)];
  const { results, quorum } = await writeDocuments(call, db, edits, { newEdits, w: options.integer("w", 1) });
  const rev = results[0] as string | Rejection;
  if (typeof rev !== "string") throw new ApiError(rev.error, rev.reason);
  // Every write is batched already, so `batch=ok` changes only the answer.
  if (batch) sendJson(res, 202, { ok: true, id });
  else
    sendJson(
      res,
      quorum ? status : 202,
      { ok: true, id, rev },
      { ETag: etagOf(rev), Location: locationOf(db.name, id) },
    );
}

export async function bulkDocuments(call: Call): Promise<void> {
  const { site, req, res, options } = call;
  const db = await databaseOf(call);
  const w = options.integer("w", 1);
  const newId = (): string => site.env.randomHex(ID_BYTES);
  const { edits, newEdits } = parseBulkDocs(await readPosted(req), newId, options.flag("new_edits", true));
  const { results, quorum } = await writeDocuments(call, db, edits, { newEdits, w });
  const rows: object[] = [];
  results.forEach((result, index) => {
    const { id, rev } = edits[index] as Edit;
    if (typeof result !== "string") rows.push({ id, rev: newEdits ? undefined : rev, ...result });
    // A replicator takes any row for a failure.
    else if (newEdits) rows.push({ ok: true, id, rev: result });
  });
  sendJson(res, quorum ? 201 : 202, rows);
}
