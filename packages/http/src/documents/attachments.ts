/** Reads, writes and deletes one attachment at its own URL. */
import { ApiError, type Attachment, type AttachmentEdit, type Draft, type Leaf, Uploads } from "@shardfeed/core";
import { restrictionOf } from "../auth/permissions.js";
import { readBytes } from "../server/body.js";
import { type Call, databaseOf, documentsOf, pathParam } from "../server/call.js";
import { responseAccount } from "../server/intake.js";
import { ReplyStream, sendJson } from "../server/reply.js";
import { parseByteRanges, partialBody, wholeBody } from "./byte-ranges.js";
import { agreedRev, documentIdOf } from "./ids.js";
import { BOUNDARY_BYTES, safeContentType } from "./multipart.js";
import { notWritable, StoredDocument } from "./stored-document.js";
import { writeOne } from "./writes.js";

export async function getAttachment(call: Call): Promise<void> {
  const { server, req, res, options } = call;
  const db = await databaseOf(call);
  const id = ownerIdOf(call);
  const stored = await StoredDocument.read(call, db, id);
  const attachment = findAttachment(call, await stored.requested(options));
  const { length } = attachment;
  const md5 = attachment.digest.slice("md5-".length);
  const ETag = `"${md5}"`;
  const cached = req.headers["if-none-match"];
  if (cached === "*" || cached?.includes(ETag)) return void res.writeHead(304, { ETag }).end();

  const asked = (req.headers["if-range"] ?? ETag) === ETag ? parseByteRanges(req.headers.range, length) : undefined;
  const ranges = asked?.filter(({ start, end }) => start < end);
  if (ranges?.length === 0) {
    const body = { error: "requested_range_not_satisfiable", reason: `The attachment has ${length} bytes.` };
    return sendJson(res, 416, body, { "Content-Range": `bytes */${length}` });
  }
  const type = safeContentType(attachment);
  const { headers, pieces, closing } = ranges
    ? partialBody(ranges, type, length, server.env.randomHex(BOUNDARY_BYTES))
    : wholeBody(type, length, md5);
  const stream = new ReplyStream(res, server.env, {
    ...headers,
    "Content-Length": pieces.reduce(
      (sum, { opening, start, end }) => sum + opening.length + end - start,
      closing.length,
    ),
    // A stored HTML page must not run with this server's origin, where it could use its reader's cookie.
    "Content-Security-Policy": "sandbox",
    "Accept-Ranges": "bytes",
    ETag,
  });
  if (ranges) stream.partial();
  const documents = documentsOf(call, db);
  for (const { opening, start, end } of req.method === "HEAD" ? [] : pieces) {
    await stream.add(opening);
    for await (const chunk of documents.readAttachment(db, id, attachment, start, end, responseAccount(call, db))) {
      await stream.write(chunk);
      if (stream.abandoned) return stream.end("");
    }
  }
  stream.end(closing);
}

/** As in CouchDB, a path that goes on after `_local/NAME` is an error. */
function ownerIdOf(call: Call): string {
  if (call.req.params.local === undefined) return documentIdOf(call);
  throw new ApiError("bad_request", "_local documents do not accept attachments.");
}

export async function putAttachment(call: Call): Promise<void> {
  const { req } = call;
  const db = await databaseOf(call);
  const id = ownerIdOf(call);
  const name = pathParam(call, "name");
  const rev = agreedRev(call);
  const uploads = new Uploads();
  const added = uploads.add(name, req.headers["content-type"], await readBytes(call));
  const md5 = req.get("content-md5") ?? req.trailers["content-md5"];
  // With a Content-Encoding, the header is the digest of the compressed bytes, and gzip has its own checksum.
  if (md5 && !req.headers["content-encoding"] && `md5-${md5}` !== added.digest) {
    throw new ApiError("bad_request", "The body does not have the digest that Content-MD5 gives.");
  }
  const stored = rev ? await StoredDocument.read(call, db, id) : undefined;
  if (stored?.current.length === 0 && restrictionOf(call.user, call.db ?? db)) throw notWritable();
  const parent = stored?.leaf(rev);
  const subpath = `/${name.split("/").map(encodeURIComponent).join("/")}`;
  await writeOne(call, db, id, nextDraft(id, parent, name, [added]), { uploads, subpath });
}

export async function deleteAttachment(call: Call): Promise<void> {
  const db = await databaseOf(call);
  const id = ownerIdOf(call);
  const stored = await StoredDocument.read(call, db, id);
  // A missing or deleted document is a 404 rather than a conflict.
  stored.winner();
  const parent = stored.leaf(agreedRev(call));
  await writeOne(call, db, id, nextDraft(id, parent, findAttachment(call, parent).name, []), { status: 200 });
}

function findAttachment(call: Call, { attachments }: Leaf): Attachment {
  const wanted = pathParam(call, "name");
  const found = attachments.find(({ name }) => name === wanted);
  if (!found) throw new ApiError("not_found", "Document is missing attachment");
  return found;
}

/** The revision that follows `parent`: the same body, without the attachment `removed`, and with those `added`. */
function nextDraft(id: string, parent: Leaf | undefined, removed: string, added: readonly Attachment[]): Draft {
  const { rev = "", body = "{}", attachments = [] } = parent ?? {};
  const kept = attachments.flatMap(({ name }): AttachmentEdit[] => (name === removed ? [] : [{ name, stub: true }]));
  return { id, rev, ancestors: [], deleted: false, body, attachments: [...kept, ...added] };
}
