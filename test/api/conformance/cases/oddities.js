// Unusual documents that CouchDB stores, and options of documents that few clients use.
import { gzipSync } from "node:zlib";
import { only } from "../patterns.js";
import { BAD_REQUEST, NOT_FOUND, ONE_RANGE } from "./shared.js";

const replicated = (...docs) => ({ post: "_bulk_docs?w=3", body: { docs, new_edits: false }, status: 201, json: [] });
const FILE = { _attachments: { file: { data: btoa("bytes") } } };
const TEXT = "hello ".repeat(50);

/** As CouchDB's replicator sends an attachment that was uploaded gzipped: both of its lengths are the packed one. */
function gzippedUpload() {
  const packed = gzipSync(TEXT);
  const lengths = { length: packed.length, encoded_length: packed.length };
  const file = { content_type: "text/plain", revpos: 1, follows: true, encoding: "gzip", ...lengths };
  const json = JSON.stringify({ _rev: "1-a", _attachments: { file } });
  const opening = `--b\r\nContent-Type: application/json\r\n\r\n${json}\r\n--b\r\n\r\n`;
  const body = Buffer.concat([Buffer.from(opening), packed, Buffer.from("\r\n--b--")]);
  return { put: "a?new_edits=false&w=3", headers: { "content-type": 'multipart/related; boundary="b"' }, body };
}

export default {
  "_access is stored as data": [
    replicated({ _id: "a", _rev: "1-a", _access: ["ann"] }),
    { get: "a", json: { _access: ["ann"] } },
    { put: "b", body: { _access: 7 }, status: 201 },
  ],

  "a revision may have an empty hash": [
    { put: "a", body: { _rev: "1-" }, fails: "409 conflict" },
    replicated({ _id: "a", _rev: "1-" }),
    { get: "a?rev=1-", json: { _rev: "1-" } },
    { post: "_revs_diff", body: { a: ["1-"] }, json: only({}) },
    { get: "_changes", json: { results: [{ changes: [{ rev: "1-" }] }] } },
    { put: "a?w=3", body: { _rev: "1-" }, status: 201 },
    { get: "a?revs=true", json: { _revisions: { start: 2, ids: [/./, ""] } } },
  ],

  "a history may reach generation 0": [
    replicated({ _id: "a", _rev: "0-a", ...FILE }),
    { get: "a/file", text: "bytes" },
    replicated({ _id: "a", _revisions: { start: 1, ids: ["b", "a"] } }),
    { get: "a?conflicts=true", json: only({ _id: "a", _rev: "1-b" }) },
  ],

  "an attachment may have an empty name": [
    replicated({ _id: "a", _rev: "1-a", _attachments: { "": { data: btoa("bytes") } } }),
    { get: "a", json: { _attachments: { "": { length: 5 } } } },
  ],

  "an attachment that was uploaded gzipped replicates": [
    { ...gzippedUpload(), status: 201 },
    {
      get: "a?attachments=true",
      headers: { accept: "application/json" },
      json: { _attachments: { file: { data: btoa(TEXT) } } },
    },
  ],

  "_revs_diff reports a very long id or revision as missing": [
    () => {
      const [id, revs] = ["x".repeat(9000), [`1-${"x".repeat(300)}`, "99999999999999999999-a"]];
      const json = { [id]: { missing: ["1-a"] }, a: { missing: revs } };
      return { post: "_revs_diff", body: { [id]: ["1-a"], a: revs }, json };
    },
  ],

  "a live leaf is stored beside a thousand deleted ones": [
    ONE_RANGE,
    () => {
      const deleted = Array.from({ length: 1000 }, (_, n) => ({ _id: "a", _rev: `2-gone${n}`, _deleted: true }));
      return replicated(...deleted, { _id: "a", _rev: "1-live" });
    },
    { get: "a", json: { _rev: "1-live" } },
  ],

  "a bad special member fails even a replicated batch, in fixed words": [
    {
      post: "_bulk_docs",
      body: { docs: [{ _id: "a", _rev: "1-a", _x: 1 }], new_edits: false },
      status: 400,
      json: { error: "doc_validation", reason: "Bad special document member: _x" },
    },
  ],

  "a local document is stored without its attachments": [
    { put: "_local/a?w=3", body: { n: 1, ...FILE }, status: 201 },
    { get: "_local/a", json: only({ _id: "_local/a", _rev: "0-1", n: 1 }), eventually: true },
    { get: "_local/a?revs=true", json: { _revisions: { start: 0, ids: ["1"] } } },
    { put: "_local/a/file", body: "bytes", fails: BAD_REQUEST },
    { get: "_local/a/file", fails: BAD_REQUEST },
  ],

  "deleted=true reads a deleted document and its attachments": [
    replicated({ _id: "a", _rev: "1-a", _deleted: true, n: 1, ...FILE }),
    { get: "a", fails: NOT_FOUND },
    { get: "a?deleted=true", json: { _rev: "1-a", _deleted: true, n: 1 } },
    { get: "a/file?deleted=true", text: "bytes" },
    { get: "b?deleted=true", fails: NOT_FOUND },
  ],

  "several byte ranges come as parts": [
    replicated({ _id: "a", _rev: "1-a", ...FILE }),
    {
      get: "a/file",
      headers: { range: "bytes=0-1,-1" },
      status: 206,
      responseHeaders: { "content-type": /^multipart\/byteranges; boundary=/ },
      text: /Content-Range: bytes 0-1\/5\r\n\r\nby\r\n--.*Content-Range: bytes 4-4\/5\r\n\r\ns\r\n--\w+--$/s,
    },
  ],
};
