// Attachments in every form in which they are sent and fetched, and through the loss of a node.
import { createHash } from "node:crypto";
import { buffer } from "node:stream/consumers";
import { gzipSync } from "node:zlib";
import { LIMITS } from "@shardfeed/core";
import { beforeAll, expect, test } from "vitest";
import { createDatabase } from "../support/database.js";
import { graft, inline, noise, revision } from "../support/revisions.js";
import { sharedCluster } from "../support/shared-cluster.js";

const CHUNK = 512 * 1024;
const md5 = (bytes) => createHash("md5").update(bytes).digest("base64");
const failure = (status, error, reason = "") => ({ status, body: { error, reason: expect.stringContaining(reason) } });

let cluster;
let http;
let db;
beforeAll(async () => {
  cluster = await sharedCluster();
  http = cluster.http;
  db = await createDatabase(http, "db");
});

async function download(path, headers) {
  const response = await http.open("GET", `/db/${path}`, { headers });
  const bytes = await buffer(response);
  return { status: response.statusCode, headers: response.headers, bytes, md5: md5(bytes) };
}

const upload = (path, body, headers) =>
  http.request("PUT", `/db/${path}`, { body, headers: { "content-type": "image/png", ...headers } });

function putRelated(path, doc, parts, ending = "--b--") {
  const pieces = [JSON.stringify(doc), ...parts].flatMap((part) => ["--b\r\n\r\n", part, "\r\n"]);
  const body = Buffer.concat([...pieces, ending].map((piece) => Buffer.from(piece)));
  return upload(path, body, { "content-type": 'multipart/related; boundary="b"' });
}

test.each([0, 1, CHUNK, 2 * CHUNK + 2])("%i bytes come back in every form", async (length) => {
  const bytes = noise("size", length);
  const id = `size${length}`;
  expect(await upload(`${id}/f`, bytes)).toMatchObject({ status: 201, headers: { location: `/db/${id}/f` } });
  expect(await download(`${id}/f`)).toMatchObject({ md5: md5(bytes), headers: { "content-length": `${length}` } });
  const query = { include_docs: true, attachments: true, att_encoding_info: true };
  const docs = [
    await http.read(`/db/${id}`, query),
    (await http.read("/db/_all_docs", { ...query, key: `"${id}"` })).rows[0].doc,
    (await http.post("/db/_all_docs", { ...query, keys: [id] })).body.rows[0].doc,
    (await http.post("/db/_bulk_get", { docs: [{ id }] }, query)).body.results[0].docs[0].ok,
    (await http.read(`/db/${id}`, { ...query, open_revs: "all" }))[0].ok,
    (await db.changes(query)).results.find((row) => row.id === id).doc,
  ];
  for (const doc of docs) expect(md5(doc._attachments.f.data)).toBe(md5(bytes.toString("base64")));

  const related = await download(`${id}?attachments=true`, { accept: "multipart/related" });
  const echoed = await upload(`echo${id}?new_edits=false`, related.bytes, {
    "content-type": related.headers["content-type"],
  });
  expect(echoed.status).toBe(201);
  await http.request("COPY", `/db/echo${id}`, { headers: { destination: `copy${id}` } });
  expect((await download(`copy${id}/f`)).md5).toBe(md5(bytes));
});

test("a range may cross chunks, be open at either end, or lie outside", async () => {
  const bytes = noise("range", CHUNK + 100);
  await upload("ranged/f", bytes);
  const part = (range, more) => download("ranged/f", { range: `bytes=${range}`, ...more });
  for (const [range, start, end] of [
    [`${CHUNK - 2}-${CHUNK + 2}`, CHUNK - 2, CHUNK + 3],
    ["-7", CHUNK + 93, CHUNK + 100],
    [`${CHUNK}-`, CHUNK, CHUNK + 100],
    ["5-99999999", 5, CHUNK + 100],
  ]) {
    const headers = { "content-range": `bytes ${start}-${end - 1}/${bytes.length}` };
    expect(await part(range)).toMatchObject({ status: 206, headers, md5: md5(bytes.subarray(start, end)) });
  }
  expect((await part(`${bytes.length}-`)).status).toBe(416);
  expect(await part("0-1", { "if-range": '"stale"' })).toMatchObject({ status: 200, md5: md5(bytes) });
});

test("a name or a type cannot break a header, and a page is sandboxed", async () => {
  const name = 'a"\r\nX-Injected: 日';
  const attachments = [
    [name, inline("1", "text/html\r\nX-Injected: 1")],
    ["page", inline("<script>", "text/html")],
    ["constructor", inline("2", "日")],
  ];
  await db.write([{ _id: "odd", _attachments: Object.fromEntries(attachments) }]);
  for (const path of [encodeURIComponent(name), "constructor"]) {
    expect(await download(`odd/${path}`)).toMatchObject({
      status: 200,
      headers: { "content-type": "application/octet-stream" },
    });
  }
  expect((await download("odd/page")).headers).toMatchObject({
    "content-security-policy": "sandbox",
    "x-content-type-options": "nosniff",
  });
  const { bytes } = await download("odd?open_revs=all", { accept: "multipart/mixed" });
  expect(bytes.toString()).toContain('filename="a%22%0D%0AX-Injected: 日"');
  expect(bytes.toString()).not.toContain("\nX-Injected");
});

test("a replicator's compressed part is read back plain, and its stub still finds it", async () => {
  const text = "héllo\r\n--bb\r\n--b--x".repeat(50);
  const packed = gzipSync(text);
  const described = {
    content_type: "text/plain",
    revpos: 1,
    digest: `md5-${md5(packed)}`,
    length: Buffer.byteLength(text),
  };
  const _attachments = {
    f: { ...described, follows: true, encoding: "gzip", encoded_length: packed.length },
    g: { follows: true },
  };
  await putRelated("packed?new_edits=false", revision("packed", "1-a", { _attachments }), [packed, text]);
  expect((await http.get("/db/packed/g")).text).toBe(text);
  await graft(http, db.path, [revision("packed", "2-b 1-a", { _attachments: { f: { ...described, stub: true } } })]);
  expect((await http.get("/db/packed/f?rev=2-b")).text).toBe(text);
});

test("a replicated stub never stands for other bytes of the same name", async () => {
  await graft(http, db.path, [revision("stub", "1-a", { _attachments: { f: inline("old") } })]);
  const put = (history, stub) =>
    http.put("/db/stub", revision("stub", history, { _attachments: { f: { stub: true, ...stub } } }), {
      new_edits: false,
    });
  for (const stub of [{ revpos: 2, digest: `md5-${md5("new")}` }, { revpos: 2 }, { digest: `md5-${md5("new")}` }]) {
    expect(await put("3-c 2-b 1-a", stub)).toMatchObject(failure(412, "missing_stub"));
  }
  expect(await put("2-y 1-x", { revpos: 1 })).toMatchObject(failure(412, "missing_stub"));
  await put("3-c 2-b 1-a", { revpos: 2, digest: `md5-${md5("old")}` });
  expect(await http.read("/db/stub", { attachments: true })).toMatchObject({
    _rev: "3-c",
    _attachments: { f: { ...inline("old"), revpos: 2 } },
  });
});

test("a damaged or oversized upload is refused with its cause", async () => {
  const put = (fields, parts, ending) =>
    putRelated("bad", { _attachments: { f: { follows: true, ...fields } } }, parts, ending);
  const bad = (reason) => failure(400, "bad_request", reason);
  expect(await put({}, [])).toMatchObject(bad("no part"));
  expect(await put({}, ["1", "2"])).toMatchObject(bad("more parts"));
  expect(await put({}, ["1"], "")).toMatchObject(bad("closing boundary"));
  expect(await put({ length: 2 }, ["1"])).toMatchObject(bad("length"));
  expect(await put({ digest: `md5-${md5("2")}` }, ["1"])).toMatchObject(bad("digest"));
  expect(await put({ encoding: "gzip" }, ["1"])).toMatchObject(bad("gzip"));
  expect(await upload("bad/f", "1", { "content-md5": md5("2") })).toMatchObject(bad("Content-MD5"));
  expect(await upload("_local/bad/f", "1")).toMatchObject(bad("local document"));
  const huge = gzipSync(Buffer.alloc(LIMITS.requestBytesMax + 1), { level: 1 });
  expect(await put({ encoding: "gzip" }, [huge])).toMatchObject(failure(413, "too_large"));
  expect((await http.get("/db/bad")).status).toBe(404);
});

test("attachments outlive a node's death, and a wiped node's rebuild brings them all back", async () => {
  const files = new Map();
  const add = async (prefix) => {
    for (let n = 0; n < 8; n++) {
      files.set(`${prefix}${n}/f`, noise(prefix + n, n * 150_000));
      expect((await upload(`${prefix}${n}/f`, files.get(`${prefix}${n}/f`))).status).toBe(201);
    }
  };
  const expectAll = async () => {
    for (const [path, bytes] of files) expect([path, (await download(path)).md5]).toEqual([path, md5(bytes)]);
  };
  await add("before");
  await graft(
    http,
    db.path,
    ["2-a 1-a", "2-b 1-a"].map((history) => revision("forked", history, { _attachments: { f: inline(history) } })),
  );
  files.set("forked/f?rev=2-a", "2-a 1-a");
  await cluster.wipe("node2");
  await expectAll();
  await add("missed");

  await cluster.start("node2");
  await db.untilReplicated();
  await Promise.all([cluster.kill("node1"), cluster.kill("node3")]);
  await expectAll();
});
