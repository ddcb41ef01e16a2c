// The corners of `channel_access`: what refusals and headers tell, slow answers, and what devices push back.
import { text as readText } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { beforeAll, expect, onTestFinished, test } from "vitest";
import { PouchDB } from "../support/pouchdb.js";
import { sharedCluster } from "../support/shared-cluster.js";
import { createTeamDatabase, setRoles } from "../support/teams.js";

const file = (text, type = "text/plain") => ({ content_type: type, data: btoa(text) });

let db;
let ann;
beforeAll(async () => {
  db = await createTeamDatabase((await sharedCluster()).http, "edges");
  ann = await setRoles(db, "ann", ["red"]);
});

const replicate = async ({ http, path }, docs) =>
  (await http.post(`${path}/_bulk_docs`, { docs, new_edits: false })).body;

test("a stub finds nothing in a revision that its writer may not read, not even a name or a digest", async () => {
  await replicate(db, [
    { _id: "stubs", _rev: "1-z", channels: "role:red", _attachments: { open: file("same") } },
    {
      _id: "stubs",
      _rev: "1-b",
      channels: "user:bob",
      _attachments: { a: file("hush"), b: file("same", "text/hush") },
    },
  ]);
  const { a, b } = (await db.http.read("/edges/stubs", { rev: "1-b" }))._attachments;
  const push = async (_attachments) =>
    (await replicate(ann, [{ _id: "stubs", _rev: "1-c", channels: "role:red", _attachments }]))[0]?.reason;
  const guess = (digest) => push({ a: { stub: true, digest }, absent: { stub: true } });
  expect(await guess(a.digest)).toBe(await guess(b.digest));
  expect(await push({ b: { stub: true, digest: b.digest } })).toBe("Invalid attachment stub in stubs for b");
  expect(await push({ open: { stub: true, digest: b.digest } })).toBeUndefined();
});

test("a cache does not keep a stub once the revision may be read", async () => {
  await replicate(db, [
    { _id: "cached", _rev: "1-z", channels: "role:red" },
    { _id: "cached", _rev: "1-b", channels: "role:blue" },
  ]);
  const { body, headers } = await ann.http.get("/edges/cached", { rev: "1-b" });
  expect([body._removed, headers.etag]).toEqual([true, undefined]);
});

test("a validator cannot quote an old revision of a deleted document", async () => {
  const own = await createTeamDatabase(db.http, "quoted");
  await replicate(own, [{ _id: "a", _rev: "1-a", channels: "role:red", secret: "hush" }]);
  await own.remove(["a"]);
  await own.write([
    { _id: "_design/v", validate_doc_update: "function (doc, old) { throw { forbidden: JSON.stringify(old) } }" },
  ]);
  const branch = { _id: "a", _rev: "2-b", _revisions: { start: 2, ids: ["b", "a"] }, channels: "role:red" };
  expect((await replicate({ http: ann.http, path: own.path }, [branch]))[0].reason).toContain("withheld");
});

test("an answer that is read slowly holds nothing that was written after its reader left the team", async () => {
  const leaver = await setRoles(db, "leaver", ["slow"]);
  await db.write([
    { _id: "padding", channels: "role:slow", text: "x".repeat(1_000_000) },
    { _id: "watched", channels: "role:slow" },
  ]);
  const docs = [...Array(40).fill({ id: "padding" }), { id: "watched" }];
  const response = await leaver.http.open("POST", "/edges/_bulk_get", { body: { docs } });
  await setRoles(db, "leaver", []);
  await db.replace(["watched"], { channels: "role:slow", secret: "hush" });
  // An authorization is trusted for a quarter of a second.
  await sleep(300);
  const { results } = JSON.parse(await readText(response));
  expect(results.at(-1).docs).toMatchObject([{ error: { reason: "missing" } }]);
});

test("PouchDB goes on pushing when it holds the stub of a document whose channel its user has lost", async () => {
  await setRoles(db, "pusher", ["brief"]);
  const device = new PouchDB("channel-edges", { adapter: "memory" });
  onTestFinished(() => device.destroy());
  const remote = new PouchDB(`${db.http.url}/edges`, { auth: { username: "pusher", password: "pw" } });
  await db.write([{ _id: "moved", channels: "role:brief" }]);
  await db.replace(["moved"], { channels: "user:bob" });
  await device.replicate.from(remote);
  await setRoles(db, "pusher", []);
  await device.put({ _id: "pushed", channels: "user:pusher" });
  expect(await device.replicate.to(remote)).toMatchObject({ ok: true, docs_written: 1, doc_write_failures: 1 });
  expect((await db.http.get("/edges/pushed")).status).toBe(200);
});

test("a document that reached the server only as a deletion can be created again", async () => {
  const own = await createTeamDatabase(db.http, "undone");
  await own.write([{ _id: "_design/v", validate_doc_update: "function () {}" }]);
  const tombstone = { _id: "like", _rev: "2-b", _revisions: { start: 2, ids: ["b", "a"] }, _deleted: true };
  expect(await replicate({ http: ann.http, path: own.path }, [tombstone])).toEqual([]);
  expect((await ann.http.put("/undone/like", { channels: "user:ann" })).status).toBe(201);
});
