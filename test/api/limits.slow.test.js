// Each limit on a request is enforced, names itself in the error, and keeps the memory bounded.
import { once } from "node:events";
import { connect } from "node:net";
import { text as readText } from "node:stream/consumers";
import { gzipSync } from "node:zlib";
import { LIMITS } from "@shardfeed/core";
import { afterAll, beforeAll, expect, test } from "vitest";
import { RequestBudget, Reservation } from "../../packages/http/dist/server/intake.js";
import { Client, startCluster, until } from "../support/cluster.js";

const MIB = 1024 * 1024;
const AUTHORIZATION = `Authorization: Basic ${btoa("admin:secret")}`;
let cluster;
let http;
let trickles;

function sendRaw(text) {
  const socket = connect(cluster.portOf("coordinator"), "127.0.0.1").on("error", () => {});
  socket.write(text);
  return socket;
}

async function trickle(start) {
  const socket = sendRaw(start);
  const timer = setInterval(() => socket.write("x"), 3000);
  socket.once("readable", () => clearInterval(timer));
  return readText(socket);
}

beforeAll(async () => {
  cluster = await startCluster({ nodes: 1, admin: "admin:secret", env: { NODE_OPTIONS: "--max-old-space-size=256" } });
  http = cluster.http;
  await http.put("/db");
  // Begun here, so that their time passes during the other tests.
  const head = `PUT /db/slow HTTP/1.1\r\nHost: x\r\n${AUTHORIZATION}\r\n`;
  trickles = Promise.all([trickle(`${head}Slow: `), trickle(`${head}Content-Length: 999\r\n\r\n`)]);
});
afterAll(() => cluster.stop());

const names = (count) => Array.from({ length: count }, (_, index) => `n${index}`);
const put = (body, headers) => http.request("PUT", "/db/doc", { body, headers });
const putPacked = (body) => put(gzipSync(body, { level: 1 }), { "content-encoding": "gzip" });
const select = (selector) => http.post("/db/_changes", `{"selector":${selector}}`, { filter: "_selector" });
const attachments = (count) => Object.fromEntries(names(count).map((name) => [name, { data: "" }]));
const rss = async () => (await http.read("/_stats")).memory.rss;

test.each([
  ["a document", 413, "documentBytesMax", () => put({ a: "x".repeat(8 * MIB) })],
  ["a document of tiny members", 413, "documentBytesMax", () => put(`{${'"a":1,'.repeat(10 * MIB)}"a":1}`)],
  ["a document of tiny values", 413, "jsonValuesMax", () => put(`{"a":[${"1, ".repeat(20 * MIB)}1]}`)],
  ["a body", 413, "requestBytesMax", () => put("", { "content-length": 2 ** 40, connection: "close" })],
  ["a body after gunzip", 413, "requestBytesMax", () => putPacked(Buffer.alloc(65 * MIB))],
  ["an attachment", 413, "requestBytesMax", () => http.put("/db/doc/a", Buffer.alloc(64 * MIB + 1))],
  ["attachments", 413, "attachmentsMax", () => put({ _attachments: attachments(1001) })],
  ["documents in bulk", 413, "requestItemsMax", () => http.post("/db/_bulk_docs", `{"docs":[${"{},".repeat(MIB)}{}]}`)],
  ["nesting", 400, "nestingMax", () => put(`{"a":${"[".repeat(MIB)}`)],
  ["a selector's nesting", 400, "selectorNestingMax", () => select(`${'{"$not":'.repeat(99)}{}${"}".repeat(99)}`)],
  ["a field's path", 400, "nestingMax", () => select(`{"${"a.".repeat(300)}a":1}`)],
  ["a selector", 413, "filterBytesMax", () => select(`{"a":"${"x".repeat(MIB)}"}`)],
  ["an id", 400, "idBytesMax", () => http.put(`/db/${"x".repeat(8193)}`, {})],
  ["a document's channels", 403, "channelsPerDocumentMax", () => put({ channels: names(1001) })],
  ["a feed's channels", 400, "channelsPerRequestMax", () => http.get("/db/_changes", { channels: names(1001) })],
  ["ranges", 400, "rangesMax", () => http.put("/other", undefined, { q: 1e9 })],
  ["a token", 400, "tokenLengthMax", () => http.get("/db/_changes", { since: "1".repeat(60_001) })],
  ["headers", 431, "headerBytesMax", () => put({}, { long: "x".repeat(80_000) })],
])("the limit on %s gives a %i that names it", async (_, status, limit, request) => {
  expect(await request()).toMatchObject({ status, body: { reason: expect.stringContaining(String(LIMITS[limit])) } });
  expect(await rss()).toBeLessThan(768 * MIB);
});

test("the limit on leaves refuses only the leaf beyond it", async () => {
  const docs = names(1001).map((hash) => ({ _id: "bush", _rev: `1-${hash}` }));
  const { body } = await http.post("/db/_bulk_docs", { docs, new_edits: false });
  expect(body).toMatchObject([{ error: "forbidden", reason: expect.stringContaining("1000") }]);
});

test("bodies beyond the total get 429, small writes go on, and room returns", async () => {
  const chunk = Buffer.alloc(63 * MIB, " ");
  const head = `PUT /db/held HTTP/1.1\r\nHost: x\r\n${AUTHORIZATION}\r\nContent-Length: ${64 * MIB}\r\n\r\n`;
  const holders = names(5).map(() => sendRaw(head));
  for (const socket of holders) socket.write(chunk);
  const [answer] = await Promise.race(holders.map((socket) => once(socket, "data")));
  expect(String(answer)).toMatch(/^HTTP\/1.1 429.*Retry-After: 1.*268435456 bytes/s);
  expect((await http.put("/db/small", {})).status).toBe(201);
  expect(await rss()).toBeLessThan(1024 * MIB);
  for (const socket of holders) socket.destroy();
  await until(async () => (await http.put("/db/large", `{}${" ".repeat(20 * MIB)}`)).status === 201);
});

test("a write beyond those that may be in progress is refused until one ends", () => {
  const intake = new RequestBudget();
  const holds = names(LIMITS.writesMax).map(() => new Reservation(intake));
  for (const hold of holds) hold.beginWrite();
  expect(() => new Reservation(intake).beginWrite()).toThrow("At most 10000 writes");
  holds[0].release();
  expect(() => new Reservation(intake).beginWrite()).not.toThrow();
});

test("the largest body of tiny members is read without losing a node", async () => {
  const losses = () => cluster.output("coordinator").split("this process was paused").length;
  const before = losses();
  const doc = `{${'"a":1,'.repeat(1000)}"a":1},`;
  const { body } = await http.post("/db/_bulk_docs", `{"docs":[${doc.repeat(11_000)}{"_id":7}]}`);
  expect(body.reason).toContain("docs[11000]");
  expect(losses()).toBe(before);
});

test("ids must be Unicode, and a byte order mark is accepted", async () => {
  for (const id of ["%ff", "%ed%a0%80"]) expect((await http.put(`/db/${id}`, {})).status).toBe(400);
  for (const body of ['{"_id":"\\ud800"}', Buffer.from('{"_id":"\xff"}', "latin1")]) {
    expect((await http.post("/db", body)).status).toBe(400);
  }
  expect((await http.put("/db/marked", "\ufeff{}")).status).toBe(201);
});

test.each(["__proto__", "constructor"])("%s is an ordinary name", async (name) => {
  const db = `/names${name.length}`;
  // A leading underscore is reserved in ids, top-level members, attachments and users, as in CouchDB.
  const free = !name.startsWith("_");
  const ids = async (query, body) => (await http.post(`${db}/_changes`, body, query)).body.results.map(({ id }) => id);
  await http.put(db);
  const members = `"a":{"${name}":{"x":1}},"channels":["${name}"]`;
  for (const id of ["doc", `_local/${name}`, `_design/${name}`]) {
    await http.put(`${db}/${id}`, `{${id === "doc" ? members : '"n":1'}}`);
    expect((await http.get(`${db}/${id}`, [[name, "1"]])).text).toContain(id === "doc" ? members : `"_id":"${id}"`);
  }
  await http.put(`${db}/other`, { a: {} });
  expect(await ids({ channels: name }, {})).toEqual(["doc"]);
  for (const selector of [
    `{"a":{"${name}":{"x":1}}}`,
    `{"a.${name}":{"$exists":true}}`,
    `{"a":{"$eq":{"${name}":{"x":1}}}}`,
  ]) {
    expect(await ids({ filter: "_selector" }, `{"selector":${selector}}`)).toEqual(["doc"]);
  }
  await http.put(`${db}/_design/f`, `{"filters":{"${name}":"function(d,r){return d._id===r.query['${name}']}"}}`);
  expect(
    await ids(
      [
        ["filter", `f/${name}`],
        [name, "other"],
      ],
      {},
    ),
  ).toEqual(["other"]);
  expect((await http.post(`${db}/_revs_diff`, `{"${name}":["1-a"]}`)).text).toBe(`{"${name}":{"missing":["1-a"]}}\n`);
  expect((await http.get(`${db}/doc/${name}`)).status).toBe(404);
  expect((await http.put(`${db}/file/${name}`, "hi")).status).toBe(free ? 201 : 400);
  expect(Object.keys((await http.get(`${db}/file`)).body._attachments ?? {})).toEqual(free ? [name] : []);
  const session = () => new Client(cluster.url, { auth: `${name}:pw` }).get("/_session");
  expect((await session()).status).toBe(401);
  const user = { name, type: "user", roles: [], password: "pw" };
  expect((await http.put(`/_users/org.couchdb.user:${name}`, user)).status).toBe(free ? 201 : 403);
  expect((await session()).body.userCtx?.name).toBe(free ? name : undefined);
});

test("headers and bodies that trickle get a 408 that names the bound, and are hung up on", async () => {
  const [headers, body] = await trickles;
  expect(headers).toMatch(/^HTTP\/1.1 408.*within 20 s/s);
  expect(body).toMatch(/^HTTP\/1.1 408.*1024 bytes in 20 s/s);
});

test("an id that is no Unicode is 400 wherever it is asked about, and matches no other", async () => {
  await http.put("/db/%EF%BF%BD", {});
  const answers = await Promise.all([
    http.get("/db/_all_docs?key=%22%ff%22"),
    http.get("/db/_changes?filter=_doc_ids&doc_ids=[%22%c3%22]"),
    http.post("/db/_all_docs", '{"keys":["\\ud800"]}'),
    http.post("/db/_changes?filter=_doc_ids", '{"doc_ids":["\\ud800"]}'),
    http.post("/db/_revs_diff", '{"\\ud800":["1-a"]}'),
    http.post("/db/_bulk_get", '{"docs":[{"id":"\\ud800"}]}'),
    http.request("COPY", "/db/%EF%BF%BD", { headers: { destination: "%ff" } }),
    http.request("COPY", "/db/%EF%BF%BD", { headers: { destination: "\xff" } }),
  ]);
  expect(answers.map(({ status }) => status)).toEqual(answers.map(() => 400));
  expect((await http.get("/db/_all_docs?key=%22%EF%BF%BD%22")).body.rows).toHaveLength(1);
});
