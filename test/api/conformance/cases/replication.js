// The replication protocol: revision trees, the routes that compare and fetch revisions, and checkpoints.
import { gzipSync } from "node:zlib";
import { ABSENT, either, generation, only, STRING, unordered } from "../patterns.js";
import { BAD_CONTENT_TYPE, BAD_REQUEST, CONFLICT, MARK, NOT_FOUND, SET_MARK } from "./shared.js";

/** Gives the document `a` two leaves, of which 3-c wins. */
const FORK = [
  { replicate: "a", history: "3-c 2-b 1-a", body: { side: "long" } },
  { replicate: "a", history: "2-x 1-a", body: { side: "short" } },
];
const LONG = { _rev: "3-c", side: "long" };
const SHORT = { _rev: "2-x", side: "short" };
const SHORT_HISTORY = { start: 2, ids: ["x", "a"] };

const HASHES = [..."f07"].map((digit) => digit.repeat(32));
const FIFTH_REVISION = { _id: "a", _rev: `5-${HASHES[0]}`, _revisions: { start: 5, ids: HASHES }, n: 1 };
const JSON_TYPE = { "content-type": "application/json" };

const gzipped = (value) => ({ headers: { "content-encoding": "gzip" }, body: gzipSync(JSON.stringify(value)) });

export default {
  // couchbackup fails a restore if the answer has any item, and CouchDB's replicator needs the status to be 201.
  "a replicated bulk write stores the revision and its ancestors, and answers []": [
    { post: "_bulk_docs", body: { docs: [FIFTH_REVISION], new_edits: false }, status: 201, json: [] },
    { get: "a?revs=true", json: only(FIFTH_REVISION) },
  ],

  // CouchDB's replicator writes design documents, and documents with attachments, one by one.
  "a single replicated write stores a revision that can then be updated": [
    { put: "a?new_edits=false", body: { _rev: "4-d" }, status: 201, json: { ok: true, id: "a", rev: "4-d" } },
    { put: "a", body: { _rev: "4-d" }, status: 201, json: { rev: generation(5) } },
  ],

  "a replicated write without _rev is 400": [
    { post: "_bulk_docs", body: { docs: [{ _id: "a" }], new_edits: false }, fails: BAD_REQUEST },
    { get: "a", fails: NOT_FOUND },
  ],

  // CouchDB's replicator sometimes sends revisions without asking whether they are missing.
  "replicating a revision twice makes no second change": [
    { replicate: "a", history: "2-b 1-a", body: { n: 2 } },
    SET_MARK,
    { replicate: "a", history: "2-b 1-a", body: { n: 2 } },
    { get: `_changes?since=${MARK}`, ids: [] },
    { get: "a?conflicts=true", json: only({ _id: "a", _rev: "2-b", n: 2 }) },
  ],

  "two histories that overlap are joined into one": [
    { replicate: "a", history: "2-b 1-a" },
    { replicate: "a", history: "4-d 3-c 2-b" },
    {
      get: "a?revs=true&conflicts=true",
      json: { _rev: "4-d", _revisions: { start: 4, ids: [..."dcba"] }, _conflicts: ABSENT },
    },
  ],

  "generation 10 wins over generation 9": [
    { replicate: "a", history: "10-a" },
    { replicate: "a", history: "9-z" },
    { get: "a?conflicts=true", json: { _rev: "10-a", _conflicts: ["9-z"] } },
  ],

  "the hash breaks a tie, no matter which leaf came first": [
    { replicate: "up", history: "2-b 1-a" },
    { replicate: "up", history: "2-c 1-a" },
    { replicate: "down", history: "2-c 1-a" },
    { replicate: "down", history: "2-b 1-a" },
    ["up", "down"].map((id) => ({ get: `${id}?conflicts=true`, json: { _rev: "2-c", _conflicts: ["2-b"] } })),
  ],

  "a tombstone loses to a live leaf of a lower generation": [
    { replicate: "a", history: "2-b 1-a" },
    { replicate: "a", history: "3-z 2-y 1-a", body: { _deleted: true } },
    {
      get: "a?conflicts=true&deleted_conflicts=true",
      json: { _rev: "2-b", _conflicts: ABSENT, _deleted_conflicts: ["3-z"] },
    },
  ],

  "the loser of a conflict wins once the winner is deleted": [
    FORK,
    { write: { _id: "a", _rev: "3-c", _deleted: true } },
    { get: "a?conflicts=true", json: { ...SHORT, _conflicts: ABSENT } },
    { get: "_changes", json: { results: [{ changes: [{ rev: "2-x" }], deleted: ABSENT }] } },
  ],

  "any leaf can be updated, but no ancestor": [
    FORK,
    { get: "a?rev=2-x", json: SHORT },
    { put: "a", body: { _rev: "2-x" }, status: 201, json: { rev: generation(3) } },
    { put: "a", body: { _rev: "2-b" }, fails: CONFLICT },
  ],

  "_revs_info says which revisions of the history have a body": [
    { replicate: "a", history: "2-b 1-a", body: { _deleted: true } },
    { replicate: "a", history: "3-c 2-b 1-a" },
    {
      get: "a?revs_info=true",
      json: {
        _revs_info: [
          { rev: "3-c", status: "available" },
          { rev: "2-b", status: either("deleted", "missing") },
          { rev: "1-a", status: "missing" },
        ],
      },
    },
  ],

  "_revs_diff leaves out the revisions and documents that are there": [
    FORK,
    { replicate: "known", history: "1-a" },
    {
      post: "_revs_diff",
      body: { a: ["3-c", "2-b", "2-x", "2-y"], known: ["1-a"], unknown: ["1-a", "2-b"] },
      json: only({ a: { missing: ["2-y"] }, unknown: { missing: unordered(["1-a", "2-b"]) } }),
    },
    { post: "_revs_diff", body: {}, json: only({}) },
  ],

  "possible_ancestors has the leaves of lower generations than a missing revision": [
    FORK,
    {
      post: "_revs_diff",
      body: { a: ["4-d"] },
      json: { a: { missing: ["4-d"], possible_ancestors: unordered(["3-c", "2-x"]) } },
    },
  ],

  // CouchDB's replicator pairs the results with its requests by position.
  "_bulk_get has a result for each item, in order, and revs=true adds the ancestors": [
    FORK,
    { replicate: "b", history: "2-b 1-a", body: { _deleted: true } },
    {
      post: "_bulk_get?revs=true",
      body: {
        docs: [
          { id: "b", rev: "2-b" },
          { id: "a", rev: "2-x" },
        ],
      },
      json: {
        results: [
          { id: "b", docs: [{ ok: { _rev: "2-b", _deleted: true } }] },
          { id: "a", docs: [{ ok: only({ _id: "a", ...SHORT, _revisions: SHORT_HISTORY }) }] },
        ],
      },
    },
  ],

  "an unknown id or revision fails only its own item of _bulk_get": [
    { write: "a" },
    {
      post: "_bulk_get",
      body: { docs: [{ id: "none" }, { id: "a", rev: "1-other" }, { id: "a" }] },
      json: {
        results: [
          { id: "none", docs: [{ error: { id: "none", error: "not_found" } }] },
          { id: "a", docs: [{ error: { id: "a", rev: "1-other", error: "not_found" } }] },
          { id: "a", docs: [{ ok: only("{a}") }] },
        ],
      },
    },
    { post: "_bulk_get", body: {}, fails: BAD_REQUEST },
  ],

  // PouchDB falls back on open_revs if _bulk_get fails.
  "open_revs takes all or a list, and marks the revisions that it cannot find": [
    FORK,
    { get: "a?open_revs=all", json: unordered([{ ok: LONG }, { ok: SHORT }]) },
    {
      get: 'a?open_revs=["2-x","9-z"]&revs=true',
      json: unordered([{ ok: { _revisions: SHORT_HISTORY } }, { missing: "9-z" }]),
    },
    { get: 'none?open_revs=["1-a"]', json: [{ missing: "1-a" }] },
  ],

  // CouchDB's replicator cannot read a JSON answer to this request.
  "open_revs answers in multipart/mixed to a client that asks for that": [
    FORK,
    {
      get: 'a?open_revs=["3-c","2-x","9-z"]',
      headers: { accept: "multipart/mixed" },
      responseHeaders: { "content-type": /^multipart\/mixed/ },
      parts: unordered([
        { headers: JSON_TYPE, json: LONG },
        { headers: JSON_TYPE, json: SHORT },
        { headers: { "content-type": /^application\/json; *error="true"/ }, json: { missing: "9-z" } },
      ]),
    },
  ],

  // A document may be updated after a replicator has read its row. PouchDB would fail the batch on a missing revision.
  "latest=true answers for an ancestor with the leaves that descend from it": [
    FORK,
    { get: 'a?open_revs=["2-b"]&latest=true', json: [{ ok: LONG }] },
    { get: 'a?open_revs=["1-a"]&latest=true', json: unordered([{ ok: LONG }, { ok: SHORT }]) },
    {
      post: "_bulk_get?latest=true",
      body: { docs: [{ id: "a", rev: "2-b" }] },
      json: { results: [{ docs: [{ ok: LONG }] }] },
    },
  ],

  // Replicators keep their checkpoints in local documents.
  "a local document has the revisions 0-1, 0-2 and so on, until it is deleted": [
    { put: "_local/c", body: { at: 1 }, status: 201, json: { ok: true, id: "_local/c", rev: "0-1" } },
    { put: "_local/c", body: { _rev: "0-1", at: 2 }, status: 201, json: { rev: "0-2" } },
    { get: "_local/c", json: only({ _id: "_local/c", _rev: "0-2", at: 2 }), eventually: true },
    { delete: "_local/c?rev=0-2", json: { ok: true } },
    { get: "_local/c", fails: NOT_FOUND, eventually: true },
  ],

  "a database with only a local document still looks empty": [
    { write: "_local/c" },
    { get: "_all_docs", json: { total_rows: 0, rows: [] } },
    { get: "/{db}", json: { doc_count: 0, update_seq: /^0-/ } },
  ],

  // CouchDB's replicator writes no checkpoint if the two differ.
  "_ensure_full_commit repeats the database's instance_start_time": [
    { get: "/{db}", json: { instance_start_time: STRING }, keep: "info" },
    {
      post: "_ensure_full_commit",
      body: "",
      status: 201,
      json: { ok: true, instance_start_time: "{info.json.instance_start_time}" },
    },
    { post: "/{spare}/_ensure_full_commit", body: "", fails: NOT_FOUND },
  ],

  "_revs_limit defaults to 1000 and can be changed": [
    { get: "_revs_limit", json: 1000 },
    { put: "_revs_limit", body: 7, json: { ok: true } },
    { get: "_revs_limit", json: 7, eventually: true },
  ],

  "ancestors beyond _revs_limit are forgotten": [
    { configure: "_revs_limit", value: 3 },
    { replicate: "a", history: "5-e 4-d 3-c 2-b 1-a" },
    { get: "a?revs=true", json: { _revisions: { start: 5, ids: [..."edc"] } } },
  ],

  // Cloudant's SDK and couchbackup compress every JSON body, however small.
  "a body is unpacked if it is gzip, and refused if it is corrupt or in another encoding": [
    { put: "a", ...gzipped({ n: 1 }), status: 201 },
    { post: "_bulk_docs", ...gzipped({ docs: [{ _id: "b" }] }), status: 201, json: [{ ok: true, id: "b" }] },
    { post: "_revs_diff", ...gzipped({ c: ["1-a"] }), json: { c: { missing: ["1-a"] } } },
    { get: "a", json: { n: 1 } },
    { put: "d", headers: { "content-encoding": "gzip" }, body: {}, fails: BAD_REQUEST },
    { put: "d", headers: { "content-encoding": "unheard-of" }, body: {}, fails: BAD_CONTENT_TYPE },
  ],
};
