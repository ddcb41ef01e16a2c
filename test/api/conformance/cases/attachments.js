// Attachments, written and read inline, on their own, and as multipart.
import { createHash } from "node:crypto";
import { ABSENT, generation, only } from "../patterns.js";
import { BAD_REQUEST, CONFLICT, NOT_FOUND } from "./shared.js";

// CouchDB compresses text before it takes the digest, so only a binary type has a digest that can be predicted.
const TYPE = "application/octet-stream";
const BINARY = { "content-type": TYPE };
const EVERY_BYTE = Buffer.from([...Array(256).keys()]);
/** These bytes resemble the start of a multipart delimiter. */
const TRICKY = Buffer.from("other\r\n--bytes");
const BOUNDARY = "5f1c0de7a9b34e62d8c07b1a";

const digest = (bytes) => `md5-${createHash("md5").update(bytes).digest("base64")}`;
const inline = (bytes) => ({ content_type: TYPE, data: bytes.toString("base64") });
const follows = ({ length }) => ({ follows: true, content_type: TYPE, length });
const stub = (bytes, revpos) => ({
  content_type: TYPE,
  revpos,
  digest: digest(bytes),
  length: bytes.length,
  stub: true,
});

function multipartBody(doc, attachments) {
  const parts = [`Content-Type: application/json\r\n\r\n${JSON.stringify(doc)}`];
  for (const bytes of attachments) parts.push(`\r\n${bytes.toString("latin1")}`);
  return Buffer.from(`${parts.map((part) => `--${BOUNDARY}\r\n${part}\r\n`).join("")}--${BOUNDARY}--`, "latin1");
}

const WRITE_WITH_FILE = { write: { _id: "a", n: 1, _attachments: { file: inline(EVERY_BYTE) } } };
const FILE_STUB = only(stub(EVERY_BYTE, 1));

export default {
  // PouchDB compares the stub's digest with its own to decide whether to download the bytes.
  "base64 data becomes a stub in the document, with the bytes at their own URL": [
    { put: "a", body: { _attachments: { file: inline(EVERY_BYTE) } }, status: 201 },
    { get: "a", json: { _attachments: only({ file: FILE_STUB }) } },
    { get: "a/file", responseHeaders: BINARY, bytes: EVERY_BYTE },
    { get: "a/none", fails: NOT_FOUND },
  ],

  "a read with attachments=true has data in place of the stub": [
    WRITE_WITH_FILE,
    {
      get: "a?attachments=true",
      json: { _attachments: { file: { ...inline(EVERY_BYTE), digest: digest(EVERY_BYTE), revpos: 1, stub: ABSENT } } },
    },
  ],

  "uploading to a document that does not exist creates it, and the type is remembered": [
    {
      put: "a/note.txt",
      headers: { "content-type": "text/plain" },
      body: "héllo",
      status: 201,
      json: { ok: true, id: "a", rev: generation(1) },
    },
    { get: "a/note.txt", responseHeaders: { "content-type": /^text\/plain/ }, text: "héllo" },
    { get: "a", json: { _attachments: { "note.txt": { content_type: "text/plain", length: 6, stub: true } } } },
  ],

  "uploading to an existing document takes its revision, and only adds to it": [
    WRITE_WITH_FILE,
    { put: "a/second", headers: BINARY, body: TRICKY, fails: CONFLICT },
    { put: "a/second?rev={a._rev}", headers: BINARY, body: TRICKY, status: 201, json: { rev: generation(2) } },
    { get: "a", json: { n: 1, _attachments: only({ file: FILE_STUB, second: stub(TRICKY, 2) }) } },
  ],

  "deleting an attachment takes the revision, and the body stays": [
    WRITE_WITH_FILE,
    { delete: "a/file", fails: CONFLICT },
    { delete: "a/file?rev={a._rev}", json: { ok: true, rev: generation(2) } },
    { get: "a/file", fails: NOT_FOUND },
    { get: "a", json: { n: 1, _attachments: ABSENT } },
  ],

  "an attachment outlives an update only if the update has its stub": [
    WRITE_WITH_FILE,
    {
      put: "a",
      body: { _id: "a", n: 1, _attachments: { file: { stub: true } }, _rev: "{a._rev}" },
      status: 201,
      keep: "second",
    },
    { get: "a", json: { _attachments: { file: FILE_STUB } } },
    { get: "a/file", bytes: EVERY_BYTE },
    { put: "a", body: { _rev: "{second.json.rev}" }, status: 201 },
    { get: "a/file", fails: NOT_FOUND },
  ],

  "invalid base64 is 400, and a stub that refers to nothing is 412": [
    WRITE_WITH_FILE,
    { put: "b", body: { _attachments: { file: { content_type: TYPE, data: "!!!" } } }, fails: BAD_REQUEST },
    {
      put: "a",
      body: { _id: "a", n: 1, _attachments: { none: { stub: true } }, _rev: "{a._rev}" },
      fails: "412 missing_stub",
    },
  ],

  // Clients leave the slashes in an attachment's name unescaped.
  "a name can have slashes, escaped or not, and any letter, but cannot start with _": [
    { put: "a/dir/é%20x.bin", headers: BINARY, body: EVERY_BYTE, status: 201 },
    { get: "a", json: { _attachments: only({ "dir/é x.bin": FILE_STUB }) } },
    { get: "a/dir%2Fé%20x.bin", bytes: EVERY_BYTE },
    { put: "b/_file", headers: BINARY, body: EVERY_BYTE, fails: BAD_REQUEST },
  ],

  "HEAD gives the length, and an ETag that a conditional GET can use": [
    WRITE_WITH_FILE,
    { head: "a/file", responseHeaders: { "content-length": "256", etag: /^".+"$/ }, keep: "head" },
    { get: "a/file", headers: { "if-none-match": "{head.headers.etag}" }, status: 304, text: "" },
  ],

  // CouchDB's replicator uploads every attachment in this way, and quotes the boundary.
  "the parts of a multipart upload follow the order of the keys of _attachments": [
    {
      put: "a",
      headers: { "content-type": `multipart/related; boundary="${BOUNDARY}"` },
      body: multipartBody({ n: 1, _attachments: { z: follows(EVERY_BYTE), b: follows(TRICKY) } }, [EVERY_BYTE, TRICKY]),
      status: 201,
      json: { ok: true, rev: generation(1) },
    },
    { get: "a", json: { n: 1, _attachments: only({ z: FILE_STUB, b: stub(TRICKY, 1) }) } },
    { get: "a/b", bytes: TRICKY },
  ],

  "a client that accepts multipart/related gets the document and then the bytes": [
    WRITE_WITH_FILE,
    {
      get: "a?attachments=true",
      headers: { accept: "multipart/related" },
      responseHeaders: { "content-type": /^multipart\/related/ },
      parts: [
        { json: { _id: "a", _attachments: { file: { follows: true, length: 256, data: ABSENT } } } },
        { bytes: EVERY_BYTE },
      ],
    },
  ],

  // CouchDB's replicator downloads documents that have attachments in this way.
  "in a multipart answer to open_revs, a revision with attachments is itself multipart": [
    WRITE_WITH_FILE,
    {
      get: 'a?open_revs=["{a._rev}"]&revs=true',
      headers: { accept: "multipart/mixed" },
      parts: [
        {
          parts: [
            { json: { _rev: "{a._rev}", _attachments: { file: { follows: true } } } },
            { headers: { "content-disposition": /filename="file"/ }, bytes: EVERY_BYTE },
          ],
        },
      ],
    },
  ],

  "atts_since leaves out the data that the named revision already had": [
    { ...WRITE_WITH_FILE, keep: "first" },
    { update: "a", with: { _attachments: { file: { stub: true }, second: inline(TRICKY) } } },
    { get: 'a?atts_since=["{first._rev}"]', json: { _attachments: { file: FILE_STUB, second: inline(TRICKY) } } },
    { get: 'a?atts_since=["1-unknown"]', json: { _attachments: { file: inline(EVERY_BYTE), second: inline(TRICKY) } } },
  ],

  "replication preserves revpos, and resolves a stub from an ancestor": [
    { replicate: "a", history: "2-b 1-a", body: { _attachments: { file: { ...inline(EVERY_BYTE), revpos: 1 } } } },
    { replicate: "a", history: "3-c 2-b 1-a", body: { _attachments: { file: stub(EVERY_BYTE, 1) } } },
    {
      post: "_bulk_get?attachments=true",
      body: { docs: [{ id: "a", rev: "3-c" }] },
      json: { results: [{ docs: [{ ok: { _attachments: { file: { ...inline(EVERY_BYTE), revpos: 1 } } } }] }] },
    },
  ],

  "documents on the feed have stubs unless attachments=true asks for the data": [
    WRITE_WITH_FILE,
    {
      get: "_changes?include_docs=true",
      ids: ["a"],
      json: { results: [{ doc: { _attachments: { file: FILE_STUB } } }] },
    },
    {
      get: "_changes?include_docs=true&attachments=true",
      ids: ["a"],
      json: { results: [{ doc: { _attachments: { file: { ...inline(EVERY_BYTE), stub: ABSENT } } } }] },
    },
  ],
};
