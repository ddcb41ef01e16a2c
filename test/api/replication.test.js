// The routes that replicators use, compression, and what is not offered.
import { buffer } from "node:stream/consumers";
import { gunzipSync } from "node:zlib";
import { beforeAll, expect, test } from "vitest";
import { until } from "../support/cluster.js";
import { createDatabase, makeIds } from "../support/database.js";
import { graft, inline, revision } from "../support/revisions.js";
import { sharedCluster } from "../support/shared-cluster.js";

let cluster;
let http;
let db;
beforeAll(async () => {
  cluster = await sharedCluster();
  http = cluster.http;
  db = await createDatabase(http, "db");
  const _attachments = { old: { ...inline("old"), revpos: 1 }, new: { ...inline("new"), revpos: 3 } };
  await graft(http, db.path, [
    revision("a", "3-c 2-b 1-a", { _attachments }),
    revision("a", "2-x 1-a", { _deleted: true }),
  ]);
  await db.load(makeIds("many", 2500));
});

const bulkGet = async (docs, query) => (await http.post("/db/_bulk_get", { docs }, query)).body.results;

test("_revs_diff and _missing_revs take any id, and refuse what is no list of revisions", async () => {
  const body = '{"a":["2-b","3-z","3-z"],"__proto__":["1-a"],"":["1-a"],"none":[]}';
  expect((await http.post("/db/_revs_diff", body)).text).toBe(
    '{"a":{"missing":["3-z"],"possible_ancestors":["2-x"]},"__proto__":{"missing":["1-a"]},"":{"missing":["1-a"]}}\n',
  );
  expect((await http.post("/db/_missing_revs", { a: ["2-b", "3-z"] })).body).toEqual({ missing_revs: { a: ["3-z"] } });
  for (const bad of [[], { a: "1-a" }, { a: [1] }, { a: ["x"] }])
    expect((await http.post("/db/_revs_diff", bad)).status).toBe(400);
});

test("_bulk_get keeps the order asked, across reads and past large documents", async () => {
  const large = makeIds("large", 16);
  for (const _id of large) await db.write([{ _id, text: "x".repeat(900_000) }]);
  const ids = [...large, ...makeIds("many", 2500).reverse(), large[0]];
  expect((await bulkGet(ids.map((id) => ({ id })))).map(({ docs }) => docs[0].ok._id)).toEqual(ids);
});

test("_bulk_get gives every leaf for a bare id, and fails a bad entry alone", async () => {
  expect(
    await bulkGet([7, { id: "_x" }, { id: "a", rev: "x" }, { id: "a", atts_since: 1 }, { id: "a" }]),
  ).toMatchObject([
    { id: null, docs: [{ error: { error: "bad_request" } }] },
    { id: "_x", docs: [{ error: { error: "illegal_docid" } }] },
    { id: "a", docs: [{ error: { rev: "x", error: "bad_request" } }] },
    { id: "a", docs: [{ error: { error: "bad_request" } }] },
    { id: "a", docs: [{ ok: { _rev: "3-c" } }, { ok: { _rev: "2-x", _deleted: true } }] },
  ]);
});

test("_bulk_get sends only the attachments that the reader lacks, as JSON or in parts", async () => {
  const docs = [{ id: "a", rev: "3-c", atts_since: ["2-b"] }, { id: "none" }];
  const attached = async (attachments) => (await bulkGet(docs, { attachments }))[0].docs[0].ok._attachments;
  expect(await attached(true)).toMatchObject({ old: { stub: true }, new: inline("new") });
  expect(await attached(false)).toMatchObject({ old: { stub: true }, new: { stub: true } });
  const { text } = await http.request("POST", "/db/_bulk_get", {
    body: { docs },
    headers: { accept: "multipart/mixed" },
  });
  expect(text).toMatch(
    /multipart\/related.*"stub":true.*"follows":true.*\r\n\r\nnew\r\n.*error="true".*"id":"none".*--$/s,
  );
});

test("_design_docs lists and counts only design documents", async () => {
  await db.write(["A", "_design/a", "_design/b", "_design/c"]);
  const ids = async (query) => (await http.read("/db/_design_docs", query)).rows.map((row) => row.id ?? row.error);
  expect(await http.read("/db/_design_docs", { limit: 1 })).toMatchObject({
    total_rows: 3,
    rows: [{ id: "_design/a" }],
  });
  expect(await ids({ startkey: '"0"', endkey: '"_design/b"' })).toEqual(["_design/a", "_design/b"]);
  expect(await ids({ descending: true, endkey: '"0"' })).toEqual(["_design/c", "_design/b", "_design/a"]);
  expect(await ids({ startkey: '"b"' })).toEqual([]);
  expect(await ids({ keys: '["_design/b","a"]' })).toEqual(["_design/b", "not_found"]);
});

test("_compact drops replaced revisions, and keeps the attachments that a leaf has", async () => {
  const [{ rev }] = await db.write([{ _id: "compacted", _attachments: { f: inline("kept") } }]);
  await db.write([{ _id: "compacted", _rev: rev, _attachments: { f: { stub: true } } }]);
  await db.untilReplicated();
  expect((await http.get("/db/compacted/f", { rev })).text).toBe("kept");
  expect(await http.post("/db/_compact", "")).toMatchObject({ status: 202, body: { ok: true } });
  await until(async () => (await http.read("/db")).compact_running === false);
  expect((await http.get("/db/compacted", { rev })).status).toBe(404);
  expect((await http.get("/db/compacted/f")).text).toBe("kept");
});

test.each(["0", "-1", "1.5", '"7"', "10001", ""])("_revs_limit refuses '%s'", async (text) => {
  expect(await http.put("/db/_revs_limit", text)).toMatchObject({ status: 400, body: { error: "bad_request" } });
});

test("long bodies are compressed for those who accept it, and short ones and live feeds never", async () => {
  const encodingOf = async (path, accepted) => {
    const response = await http.open("GET", path, { headers: { "accept-encoding": accepted } });
    const bytes = await buffer(response);
    const encoding = response.headers["content-encoding"];
    return { encoding, vary: response.headers.vary, text: String(encoding ? gunzipSync(bytes) : bytes) };
  };
  await db.write([{ _id: "long", text: "é".repeat(20_000) }]);
  for (const path of ["/db/long", "/db/_all_docs", "/db/_changes"]) {
    const [packed, plain] = [await encodingOf(path, "br, gzip"), await encodingOf(path, "gzip;q=0")];
    expect([packed.encoding, packed.vary, plain.encoding]).toEqual(["gzip", "Accept-Encoding", undefined]);
    const idsIn = ({ text }) => text.match(/"_?id":"[^"]*"/g).sort();
    expect(idsIn(packed)).toEqual(idsIn(plain));
  }
  for (const path of [
    "/db/a",
    "/db/_changes?limit=1",
    "/db/_changes?feed=longpoll",
    "/db/_changes?feed=continuous&timeout=1",
  ]) {
    expect([path, (await encodingOf(path, "gzip")).encoding]).toEqual([path, undefined]);
  }
});

test.each([
  "POST /_replicate",
  "PUT /_replicator",
  "PUT /_replicator/job",
  "GET /_scheduler/jobs",
  "POST /db/_find",
  "DELETE /db/_index/a/json/b",
  "POST /db/_explain",
  "POST /db/_purge",
  "PUT /parts?partitioned=true",
  "GET /db/_partition/a/_all_docs",
  "GET /db/_design/a/_view/b",
  "GET /db/_design%2Fa/_view/b",
  "GET /db/_design/a/_show/b/c",
  "GET /db/_design/a/_list/b/c",
  "PUT /db/_design/a/_update/b/c",
  "POST /db/_compact/a",
])("%s answers 501 with a sentence", async (request) => {
  const body = { error: "not_implemented", reason: expect.stringMatching(/^[A-Z].* .*\.$/) };
  expect(await http.request(...request.split(" "))).toMatchObject({ status: 501, body });
});
