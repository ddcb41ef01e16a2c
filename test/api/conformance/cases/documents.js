// Documents: single reads and writes, `_bulk_docs` and `_all_docs`.
import { ABSENT, all, containing, generation, ignoringSpaces, not, only, STRING, unordered } from "../patterns.js";
import { BAD_CONTENT_TYPE, BAD_REQUEST, CONFLICT, NOT_FOUND, numberedIds } from "./shared.js";

const NESTED = { text: "x", list: [1, null, { yes: true }], empty: {} };
const AWKWARD = {
  text: 'quote " slash \\ line\n nul \u0000 \u2028 😀',
  numbers: [0.1, -2.5, 1e100, 1e-7],
  "": "empty key",
};
const INVALID_UTF8 = Buffer.from('{"a":"\xff"}', "latin1");
const PLAIN_TEXT = { "content-type": "text/plain" };
const ETAG = '"{made.json.rev}"';
const DESCENDING_IDS = numberedIds(20).reverse();
const ROWS_BY_KEY = only([
  { key: "x", error: "not_found" },
  { id: "b", key: "b", value: { rev: "{b._rev}", deleted: true }, doc: null },
  { id: "a", key: "a", value: { rev: "{a._rev}" }, doc: "{a}" },
]);

const listed = (...ids) => ids.map((id) => ({ id, key: id }));

export default {
  "a document reads back as it was written, plus _id and _rev": [
    { put: "a", body: NESTED, status: 201, json: only({ ok: true, id: "a", rev: generation(1) }), keep: "made" },
    { get: "a", json: only({ _id: "a", _rev: "{made.json.rev}", ...NESTED }) },
    { get: "b", fails: NOT_FOUND },
  ],

  "a posted document gets a random id unless it has one": [
    { post: "/{db}", body: { _id: "a" }, status: 201, json: { ok: true, id: "a", rev: generation(1) } },
    { post: "/{db}", body: { n: 1 }, status: 201, json: { ok: true, id: /^[0-9a-f]{32}$/ }, keep: "made" },
    { get: "{made.json.id}", json: { n: 1 } },
  ],

  "_rev, ?rev and If-Match each name the revision to replace": [
    { write: { _id: "a", old: true } },
    { put: "a", body: { _rev: "{a._rev}" }, status: 201, json: { rev: generation(2) }, keep: "made" },
    { put: "a?rev={made.json.rev}", body: {}, status: 201, json: { rev: generation(3) }, keep: "made" },
    {
      put: "a",
      headers: { "if-match": ETAG },
      body: { n: 4 },
      status: 201,
      json: { rev: generation(4) },
      keep: "made",
    },
    { get: "a", json: only({ _id: "a", _rev: "{made.json.rev}", n: 4 }) },
  ],

  "an update that does not name the latest revision is 409, and changes nothing": [
    { write: { _id: "a", n: 1 }, keep: "old" },
    { update: "a", with: { n: 2 } },
    { put: "a", body: { n: 3 }, fails: CONFLICT },
    { put: "a", body: { _id: "a", n: 3, _rev: "{old._rev}" }, fails: CONFLICT },
    { get: "a", json: "{a}" },
  ],

  "an ill-formed revision, or two different ones in a request, is 400": [
    { write: "a" },
    { put: "a", body: { _rev: "nonsense" }, fails: BAD_REQUEST },
    { get: "a?rev=nonsense", fails: BAD_REQUEST },
    { put: "a?rev=1-other", body: "{a}", fails: BAD_REQUEST },
    { put: "a?rev={a._rev}", headers: { "if-match": '"1-other"' }, body: {}, fails: BAD_REQUEST },
  ],

  "the revision serves as the ETag, also in a conditional GET": [
    { put: "a", body: {}, status: 201, json: { rev: generation(1) }, keep: "made" },
    ({ db }) => ({ check: "{made.headers}", is: { etag: ETAG, location: new RegExp(`/${db}/a$`) } }),
    { head: "a", responseHeaders: { etag: ETAG }, text: "" },
    { get: "a", headers: { "if-none-match": ETAG }, status: 304, text: "" },
    { get: "a", headers: { "if-none-match": '"1-other"' }, responseHeaders: { etag: ETAG } },
  ],

  "a deletion takes the revision, and its tombstone can be read by its own": [
    { write: { _id: "a", n: 1 } },
    { delete: "a", fails: CONFLICT },
    { delete: "a?rev={a._rev}", json: { ok: true, id: "a", rev: generation(2) }, keep: "deletion" },
    { get: "a", fails: NOT_FOUND },
    { get: "a?rev={deletion.json.rev}", json: only({ _id: "a", _rev: "{deletion.json.rev}", _deleted: true }) },
    { delete: "never", fails: NOT_FOUND },
  ],

  "a write over a tombstone needs no revision, and becomes its child": [
    { write: "a" },
    { remove: "a" },
    { put: "a", body: { back: true }, status: 201, json: { rev: generation(3) } },
    { get: "a", json: { back: true, _deleted: ABSENT } },
  ],

  "?rev finds only a revision that the document has": [
    { write: { _id: "a", n: 1 } },
    { get: "a?rev={a._rev}", json: "{a}" },
    { get: "a?rev=1-unknown", fails: NOT_FOUND },
  ],

  "a revision depends on the edit, and not on the database": [
    { create: "{spare}", q: 1 },
    { write: { _id: "a", n: 1 }, keep: "first" },
    { put: "/{spare}/a", body: { n: 1 }, status: 201, json: { rev: "{first._rev}" } },
    { update: "a", with: { n: 2 }, keep: "here" },
    { write: { _id: "a", n: 3, _rev: "{first._rev}" }, database: "{spare}", keep: "there" },
    { check: "{here._rev}", is: not("{there._rev}") },
  ],

  "an id is unescaped exactly once, whatever characters it has": [
    ["a/b/c", "a b", "a+b", "100%", "a?b#c&d", "żółć", "日本語", "😀"].map((id) => [
      { put: encodeURIComponent(id), body: {}, status: 201, json: { id } },
      { get: encodeURIComponent(id), json: { _id: id } },
    ]),
  ],

  "the slash after _design needs no escape, and doc_count includes design documents": [
    { put: "_design/app", body: { note: 1 }, status: 201, json: { id: "_design/app" } },
    { get: "_design/app", json: { _id: "_design/app", note: 1 } },
    { get: "/{db}", json: { doc_count: 1 }, eventually: true },
  ],

  "an integer too large for a double is not rounded": [
    { put: "a", body: '{"big":9007199254740993,"huge":-123456789012345678901234567890}', status: 201 },
    { get: "a", text: /"big":\s*9007199254740993\s*,\s*"huge":\s*-123456789012345678901234567890\s*}/ },
  ],

  "members stay in the order written, even if their names are numbers": [
    { put: "a", body: '{"z":1,"10":2,"2":3,"a":{"9":4,"1":5}}', status: 201 },
    { get: "a", text: ignoringSpaces('"z":1,"10":2,"2":3,"a":{"9":4,"1":5}') },
  ],

  "escapes, floating-point numbers and an empty name read back unchanged": [
    { put: "a", body: AWKWARD, status: 201 },
    { get: "a", json: AWKWARD },
  ],

  "a document must be one JSON object in valid UTF-8": [
    ['{"a":', '{"a":1} x', "[]", '"text"', "null", INVALID_UTF8].map((body) => ({
      put: "a",
      body,
      fails: BAD_REQUEST,
    })),
    { get: "a", fails: NOT_FOUND },
  ],

  "a POST is 415 unless its type is JSON, with or without a charset": [
    { post: "/{db}", headers: PLAIN_TEXT, body: {}, fails: BAD_CONTENT_TYPE },
    { post: "_bulk_docs", headers: PLAIN_TEXT, body: { docs: [] }, fails: BAD_CONTENT_TYPE },
    { post: "/{db}", headers: { "content-type": "application/json; charset=utf-8" }, body: {}, status: 201 },
  ],

  "only a nested member may have a name of its own that starts with _": [
    { put: "a", body: { _mine: 1 }, fails: "400 doc_validation" },
    { put: "a", body: { inner: { _mine: 1 } }, status: 201 },
    { get: "a", json: { inner: { _mine: 1 } } },
  ],

  "an id that is empty, is a number or starts with _ is illegal": [
    { put: "_mine", body: {}, fails: "400 illegal_docid" },
    ["_mine", "", 7].map((_id) => ({ post: "/{db}", body: { _id }, fails: "400 illegal_docid" })),
  ],

  "the results of _bulk_docs line up with its documents, whatever their ranges": [
    { q: 4 },
    {
      post: "_bulk_docs",
      body: { docs: [...DESCENDING_IDS.map((_id) => ({ _id })), { unnamed: true }] },
      status: 201,
      json: [...DESCENDING_IDS, STRING].map((id) => ({ ok: true, id, rev: generation(1) })),
      keep: "made",
    },
    { get: "{made.json.20.id}", json: { unnamed: true } },
  ],

  "a conflict in _bulk_docs does not hold back the other edits": [
    { load: ["a", "b", "c"] },
    {
      post: "_bulk_docs",
      body: {
        docs: [
          { _id: "a", _rev: "{a._rev}", n: 2 },
          { _id: "c", n: 2 },
          { _id: "b", _rev: "{b._rev}", _deleted: true },
        ],
      },
      status: 201,
      json: [
        { ok: true, id: "a", rev: generation(2) },
        { id: "c", error: "conflict", reason: STRING, ok: ABSENT },
        { ok: true, id: "b", rev: generation(2) },
      ],
    },
    { get: "b", fails: NOT_FOUND },
    { get: "c", json: { n: ABSENT } },
  ],

  "of two creations of one id in _bulk_docs, one is stored and the other is a conflict": [
    {
      post: "_bulk_docs",
      body: { docs: [1, 2].map((n) => ({ _id: "a", n })) },
      status: 201,
      json: unordered([{ ok: true }, { id: "a", error: "conflict" }]),
      keep: "made",
    },
    ({ made }) => ({ get: "a?conflicts=true", json: { _id: "a", n: made.json[0].ok ? 1 : 2, _conflicts: ABSENT } }),
  ],

  "_bulk_docs stores nothing if any of the request is invalid": [
    [{}, { docs: {} }, { docs: [{ _id: "a" }, 1] }].map((body) => ({ post: "_bulk_docs", body, fails: BAD_REQUEST })),
    { post: "_bulk_docs", body: { docs: [{ _id: "a" }, { _mine: 1 }] }, fails: "400 doc_validation" },
    { get: "a", fails: NOT_FOUND },
    { post: "_bulk_docs", body: { docs: [] }, status: 201, json: [] },
  ],

  // couchbackup's shallow mode asks for the next page by appending a zero byte to the last id.
  "_all_docs lists the live documents of all ranges, sorted by their bytes": [
    { q: 4 },
    { load: ["gone", "a", "é", "Z", "_design/d", "b", "10", "9"] },
    { remove: "gone" },
    {
      get: "_all_docs",
      json: {
        total_rows: 7,
        offset: 0,
        rows: all(
          listed("10", "9", "Z", "_design/d", "a", "b", "é"),
          containing(only({ id: "a", key: "a", value: { rev: "{a._rev}" } })),
        ),
      },
    },
  ],

  "_all_docs can be bounded, paged and reversed": [
    { q: 4 },
    { load: [..."abcdef"] },
    { get: '_all_docs?startkey="b"&endkey="d"', json: { total_rows: 6, rows: listed(..."bcd") } },
    { get: '_all_docs?start_key="b"&end_key="d"&inclusive_end=false', json: { rows: listed(..."bc") } },
    { get: "_all_docs?skip=2&limit=3", json: { rows: listed(..."cde") } },
    { get: '_all_docs?descending=true&startkey="c"', json: { rows: listed(..."cba") } },
    { get: '_all_docs?key="e"', json: { rows: listed("e") } },
  ],

  "_all_docs has a row for each of its keys, be it live, deleted or unknown": [
    { load: [{ _id: "a", n: 1 }, "b"] },
    { remove: "b" },
    { post: "_all_docs?include_docs=true", body: { keys: ["x", "b", "a"] }, json: { rows: ROWS_BY_KEY } },
    { get: '_all_docs?include_docs=true&keys=["x","b","a"]', json: { rows: ROWS_BY_KEY } },
  ],

  "an option of _all_docs that has the wrong type is 400": [
    ["limit=x", "limit=-1", "descending=maybe"].map((query) => ({
      get: `_all_docs?${query}`,
      fails: "400 query_parse_error",
    })),
    { get: "_all_docs?startkey=unquoted", fails: BAD_REQUEST },
    { post: "_all_docs", body: { keys: "a" }, fails: BAD_REQUEST },
  ],
};
