// Real replicators and backup tools, against real processes.
import { randomUUID } from "node:crypto";
import { Readable, Writable } from "node:stream";
import { promisify } from "node:util";
import couchbackup from "@cloudant/couchbackup";
import { beforeAll, beforeEach, expect, onTestFinished, test } from "vitest";
import { Client, until } from "../support/cluster.js";
import { createDatabase } from "../support/database.js";
import { PouchDB } from "../support/pouchdb.js";
import { comparable, fillDatabase, graft, inline, leavesOf, noise, revision } from "../support/revisions.js";
import { ADMIN, sharedCluster } from "../support/shared-cluster.js";

let cluster;
let http;
beforeAll(async () => {
  cluster = await sharedCluster();
  http = cluster.http;
});
beforeEach(() => cluster.startAll());

const urlOf = ({ path }) => cluster.url.replace("//", `//${ADMIN}@`) + path;
/** PouchDB numbers the attachments that it stores anew. */
const withoutRevpos = (docs) =>
  JSON.parse(JSON.stringify(docs, (key, value) => (key === "revpos" ? undefined : value)));

test("PouchDB syncs conflicts and attachments both ways, live, through a node's death", async () => {
  const db = await createDatabase(http, "pouch");
  let leaves = await fillDatabase(http, db.path, 150);
  const local = new PouchDB("local", { adapter: "memory" });
  // Each has its own name, or PouchDB would fetch the winner's bytes for the loser, as it does from CouchDB.
  const withFile = (_id, seed) => ({ _id, seed, _attachments: { [seed]: inline(noise(seed, 3000)) } });
  await local.bulkDocs(Array.from({ length: 60 }, (_, n) => withFile(`mine${n}`, `mine${n}`)));
  await local.put(withFile("both", "local"));
  await db.write([withFile("both", "remote")]);
  leaves += 62;
  await db.untilReplicated();

  // Without `retry`, any failure that reaches PouchDB ends the sync.
  const sync = local.sync(new PouchDB(urlOf(db)), { live: true, batch_size: 20 });
  onTestFinished(() => sync.cancel());
  const failures = [];
  sync.on("denied", (error) => failures.push(error)).catch((error) => failures.push(error));
  const localLeaves = async () => {
    const rows = (await local.changes({ style: "all_docs" })).results;
    const docs = rows.flatMap(({ id, changes }) => changes.map(({ rev }) => ({ id, rev })));
    const { results } = await local.bulkGet({ docs, revs: true, attachments: true });
    return comparable(results.flatMap((result) => result.docs.map(({ ok }) => ok)));
  };
  const untilEqual = async () => {
    const revsOf = ({ results }) =>
      [...new Set(results.flatMap(({ id, changes }) => changes.map(({ rev }) => id + rev)))].sort().join();
    const all = { style: "all_docs" };
    await until(async () => failures.length > 0 || revsOf(await local.changes(all)) === revsOf(await db.changes(all)));
    expect(failures).toEqual([]);
    const remote = await leavesOf(http, db.path);
    expect(remote).toHaveLength(leaves);
    expect(withoutRevpos(await localLeaves())).toEqual(withoutRevpos(remote));
  };
  await new Promise((resolve) => sync.once("change", resolve));
  await cluster.kill("node1");
  await untilEqual();

  const { _rev, _conflicts } = await local.get("both", { conflicts: true });
  expect(_conflicts).toHaveLength(1);
  await local.remove("both", _conflicts[0]);
  await local.putAttachment("both", "second", _rev, noise("second", 700_000), "image/png");
  await http.put(`${db.path}/large`, { ...(await http.read(`${db.path}/large`)), edited: true });
  await untilEqual();
  expect(await http.read(`${db.path}/both`, { conflicts: true })).not.toHaveProperty("_conflicts");
});

test("couchbackup saves and restores every leaf, with a node killed during each", async () => {
  const [source, target] = [await createDatabase(http, "saved"), await createDatabase(http, "restored")];
  const leaves = await fillDatabase(http, source.path, 400);
  await source.untilReplicated();
  const options = { attachments: true, bufferSize: 8, parallelism: 2 };

  const lines = [];
  const file = new Writable({
    write(line, _, done) {
      if (lines.push(line) === 4) cluster.kill("node2").then(() => done());
      else done();
    },
  });
  await promisify(couchbackup.backup)(urlOf(source), file, options);
  expect(cluster.isRunning("node2")).toBe(false);

  await cluster.start("node2");
  await target.untilReplicated();
  async function* replay() {
    yield* lines.slice(0, 8);
    await until(async () => (await http.read(target.path)).doc_count > 0);
    await cluster.kill("node3");
    yield* lines.slice(8);
  }
  await promisify(couchbackup.restore)(Readable.from(replay(), { objectMode: false }), urlOf(target), options);

  const restored = await leavesOf(http, target.path);
  expect(restored).toHaveLength(leaves);
  expect(restored).toEqual(await leavesOf(http, source.path));
});

test("CouchDB's replicator copies a database in and out again, identical", async ({ skip }) => {
  skip(!process.env.COUCHDB_URL, "set COUCHDB_URL=http://user:password@127.0.0.1:5984 to a CouchDB on this machine");
  const { origin, username, password } = new URL(process.env.COUCHDB_URL);
  const couch = new Client(origin, { auth: decodeURIComponent(`${username}:${password}`) });
  const [original, returned] = ["in", "out"].map((name) => ({
    http: couch,
    path: `/shardfeed-${name}-${randomUUID()}`,
  }));
  const ours = { http, path: "/migrated" };
  onTestFinished(() => Promise.all([couch.delete(original.path), couch.delete(returned.path)]));
  const endpoint = ({ http: { url, auth }, path }) => ({
    url: url + path,
    headers: { Authorization: `Basic ${btoa(auth)}` },
  });
  const replicate = async (from, to) => {
    const { body } = await couch.post("/_replicate", {
      source: endpoint(from),
      target: endpoint(to),
      create_target: true,
    });
    expect(body).toMatchObject({ ok: true });
    expect(body.history[0].doc_write_failures).toBe(0);
    expect(await leavesOf(to.http, to.path)).toEqual(await leavesOf(couch, original.path));
    return body.history[0];
  };

  await couch.put(original.path);
  const leaves = await fillDatabase(couch, original.path, 700);
  expect(await replicate(original, ours)).toMatchObject({ docs_written: leaves });
  await cluster.kill("node1");
  expect(await replicate(ours, returned)).toMatchObject({ docs_written: leaves });

  // A second run starts from its checkpoint, and its counts go on from those of the first.
  const path = `${original.path}/${encodeURIComponent("a/b+c é%2F")}`;
  const doc = await couch.read(path);
  await couch.put(path, {
    ...doc,
    _attachments: { ...doc._attachments, "new.json": inline("[1]", "application/json") },
  });
  await graft(couch, original.path, [revision("plain0", "2-z 1-a", { rival: true })]);
  for (const run of [await replicate(original, ours), await replicate(ours, returned)]) {
    expect(run).toMatchObject({ docs_written: leaves + 2, start_last_seq: expect.stringMatching(/^[1-9]/) });
  }
});

test("PouchDB goes on past documents that are beyond a limit, and is told of each", async () => {
  const db = await createDatabase(http, "odd");
  const local = new PouchDB("odd", { adapter: "memory" });
  const odd = [
    { _id: "deep", a: JSON.parse("[".repeat(300) + "]".repeat(300)) },
    { _id: "wide", channels: Array.from({ length: 1001 }, (_, n) => `c${n}`) },
    { _id: "x".repeat(9000) },
  ];
  await local.bulkDocs([{ _id: "first" }, ...odd, { _id: "last" }]);
  const denied = [];
  const result = await local.replicate.to(new PouchDB(urlOf(db))).on("denied", ({ id }) => denied.push(id));
  expect(result).toMatchObject({ ok: true, docs_written: 2, doc_write_failures: 3 });
  expect(denied.sort()).toEqual(odd.map(({ _id }) => _id));
  expect((await http.read("/odd/_all_docs")).rows.map(({ id }) => id)).toEqual(["first", "last"]);
});
