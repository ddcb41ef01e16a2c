/** An attachment at a URL of its own. */
import {
  ApiError,
  type Attachment,
  type AttachmentEdit,
  type DatabaseRecord,
  type Draft,
  type Leaf,
  parseRev,
  Uploads,
} from "@shardfeed/core";
import { readBytes } from "../server/body.js";
import { accountOf } from "../server/read-account.js";
import { ReplyStream, sendJson } from "../server/reply.js";
import { type Call, databaseOf, pathPart } from "../server/route.js";
import { headerTypeOf } from "./multipart.js";
import { agreedRev, documentIdOf } from "./naming.js";
import { StoredDocument } from "./stored-document.js";
import { writeOne } from "./writes.js";

export async function getAttachment(call: Call): Promise<void> {
  const { site, req, res, options } = call;
  const db = await databaseOf(call);
  const id = documentIdOf(call);
  const rev = options.text("rev");
  const stored = await StoredDocument.read(site.service.documents, db, id);
  const attachment = attachmentOf(
    call,
    await stored.revision(rev === undefined ? "" : parseRev(rev), options.flag("latest")),
  );
  const { length } = attachment;
  const md5 = attachment.digest.slice("md5-".length);
  const ETag = `"${md5}"`;
  const held = req.headers["if-none-match"];
  if (held === "*" || held?.includes(ETag)) return void res.writeHead(304, { ETag }).end();

  const range = (req.headers["if-range"] ?? ETag) === ETag ? rangeOf(req.headers.range, length) : undefined;
  const { start, end } = range ?? { start: 0, end: length };
  if (range && start >= end) {
    const failure = { error: "requested_range_not_satisfiable", reason: `The attachment has ${length} bytes.` };
    return sendJson(res, 416, failure, { "Content-Range": `bytes */${length}` });
  }
  const stream = new ReplyStream(res, site.env, {
    "Content-Type": headerTypeOf(attachment),
    "Content-Length": end - start,
    // A stored page must not run with this server's origin, and so with its reader's cookie.
    "Content-Security-Policy": "sandbox",
    "Accept-Ranges": "bytes",
    ETag,
    ...(range ? { "Content-Range": `bytes ${start}-${end - 1}/${length}` } : { "Content-MD5": md5 }),
  });
  if (range) stream.partial();
  const { documents } = site.service;
  const chunks =
    req.method === "HEAD" ? [] : documents.readAttachment(db, id, attachment, start, end, accountOf(call, db));
  for await (const chunk of chunks) {
    await stream.write(chunk);
    if (stream.abandoned) break;
  }
  stream.end("");
}

/** A single range of bytes, `end` excluded. HTTP lets a server answer any other `Range` with the whole. */
function rangeOf(header: string | undefined, length: number): { start: number; end: number } | undefined {
  const [, first, last] = /^bytes=(\d*)-(\d*)$/i.exec(header ?? "") ?? [];
  if (!first) return last ? { start: Math.max(length - Number(last), 0), end: length } : undefined;
  return { start: Number(first), end: last ? Math.min(Number(last) + 1, length) : length };
}

export async function putAttachment(call: Call): Promise<void> {
  const { req } = call;
  const db = await databaseOf(call);
  const id = documentIdOf(call);
  const name = pathPart(call, "name");
  const rev = agreedRev(call);
  const uploads = new Uploads();
  const added = uploads.add(name, req.headers["content-type"], await readBytes(req));
  const md5 = req.get("content-md5");
  // With a Content-Encoding it is the digest of the packed bytes, which gzip has checked in its own way.
  if (md5 && !req.headers["content-encoding"] && `md5-${md5}` !== added.digest) {
    throw new ApiError("bad_request", "The body does not have the digest that Content-MD5 gives.");
  }
  const parent = rev ? leafOf(await read(call, db, id), rev) : undefined;
  const subpath = `/${name.split("/").map(encodeURIComponent).join("/")}`;
  await writeOne(call, db, id, draftAfter(id, parent, name, [added]), { uploads, subpath });
}

export async function deleteAttachment(call: Call): Promise<void> {
  const db = await databaseOf(call);
  const id = documentIdOf(call);
  const stored = await read(call, db, id);
  stored.winner();
  const parent = leafOf(stored, agreedRev(call));
  await writeOne(call, db, id, draftAfter(id, parent, attachmentOf(call, parent).name, []), { status: 200 });
}

function read({ site }: Call, db: DatabaseRecord, id: string): Promise<StoredDocument> {
  return StoredDocument.read(site.service.documents, db, id);
}

function leafOf({ leaves }: StoredDocument, rev: string): Leaf {
  const found = leaves.find((leaf) => leaf.rev === rev);
  if (!found) throw new ApiError("conflict", "Document update conflict.");
  return found;
}

function attachmentOf(call: Call, { attachments }: Leaf): Attachment {
  const wanted = pathPart(call, "name");
  const found = attachments.find(({ name }) => name === wanted);
  if (!found) throw new ApiError("not_found", "Document is missing attachment");
  return found;
}

/** `parent` without the attachment `dropped`, and with `added`. */
function draftAfter(id: string, parent: Leaf | undefined, dropped: string, added: readonly Attachment[]): Draft {
  const { rev = "", body = "{}", attachments = [] } = parent ?? {};
  const kept = attachments.flatMap(({ name }): AttachmentEdit[] => (name === dropped ? [] : [{ name, stub: true }]));
  return { id, rev, ancestors: [], deleted: false, body, attachments: [...kept, ...added] };
}
