// Watermarks, trims and retention, on real processes.
import { cpSync } from "node:fs";
import { beforeAll, beforeEach, expect, test } from "vitest";
import { Client, COORDINATOR, until } from "../support/cluster.js";
import { createDatabase, idsOf, makeIds } from "../support/database.js";
import { useDir } from "../support/fixtures.js";
import { listen } from "../support/live.js";
import { sharedCluster } from "../support/shared-cluster.js";

const ONE_RANGE = { q: 1, n: 3 };
const GONE = { status: 410, body: { error: "since_trimmed", reason: expect.stringContaining("accept_gap") } };

let cluster;
let http;
beforeAll(async () => {
  cluster = await sharedCluster();
  http = cluster.http;
});
beforeEach(() => cluster.startAll());

const ask = (db, query) => http.get(`${db.path}/_changes`, query);
const copiesOf = async (db) => Object.values(Object.values(await db.ranges())[0].copies);
const untilWatermarks = (db, low, high) =>
  expect.poll(() => copiesOf(db)).toEqual(Array(3).fill({ live: true, current: true, low, high }));

test("watermarks are half-open, and survive restarts and rebuilds", async () => {
  const db = await createDatabase(http, "marks", ONE_RANGE);
  await untilWatermarks(db, 1, 1);
  await db.write(makeIds("doc", 10));
  await untilWatermarks(db, 1, 11);
  const { results, last_seq } = await db.changes();
  await db.trim(results[4].seq);
  await untilWatermarks(db, 6, 11);
  await cluster.killAll();
  await cluster.startAll();
  await untilWatermarks(db, 6, 11);
  await db.trim(last_seq);
  await db.trim(results[0].seq);
  await untilWatermarks(db, 11, 11);
  await cluster.wipe("node1");
  await cluster.start("node1");
  await untilWatermarks(db, 11, 11);
  expect(idsOf((await db.changes()).results)).toEqual(makeIds("doc", 10));
});

test("a trim drops tombstones and removals, and turns away only readers that may have missed one", async () => {
  const db = await createDatabase(http, "trimmed");
  await db.replace(["kept", "gone", "moved", "edited"], { channels: "a" });
  await db.replace(["calm"], { channels: "quiet" });
  const { last_seq: old } = await db.changes();
  await db.remove(["gone"]);
  await db.replace(["moved", "edited"], { channels: "b" });
  await db.replace(["edited"], { channels: "b", n: 2 });
  const { last_seq: fresh } = await db.changes();
  await db.trim(fresh);

  expect(idsOf((await db.changes()).results)).toEqual(["calm", "edited", "kept", "moved"]);
  expect(idsOf((await db.changes({ channels: "a" })).results)).toEqual(["kept"]);
  expect(await http.read(db.path)).toMatchObject({ doc_count: 4, doc_del_count: 0 });
  expect((await http.get(`${db.path}/gone`)).body.reason).toBe("missing");
  for (const feed of ["normal", "longpoll", "continuous", "eventsource"])
    expect(await ask(db, { since: old, feed })).toMatchObject(GONE);
  expect(await ask(db, { since: old, channels: "a" })).toMatchObject(GONE);
  expect((await db.changes({ since: old, channels: "quiet" })).results).toEqual([]);
  expect((await db.changes({ since: fresh })).results).toEqual([]);

  const accepted = await db.changes({ since: old, accept_gap: true, limit: 1 });
  const rest = await db.changes({ since: accepted.last_seq });
  expect(idsOf([...accepted.results, ...rest.results])).toEqual(["edited", "moved"]);
  expect((await db.write(["gone"]))[0].rev).toMatch(/^1-/);
});

test("a small trim keeps replaced revisions, and a `_compact` straight after it drops them", async () => {
  const db = await createDatabase(http, "compacted");
  const [{ rev }] = await db.write(["doc"]);
  await db.replace(["doc"], { n: 2 });
  await db.trim();
  expect((await http.get(`${db.path}/doc`, { rev })).status).toBe(200);
  await db.trim();
  await http.post(`${db.path}/_compact`, {});
  await until(async () => !(await http.read(db.path)).compact_running);
  expect((await http.get(`${db.path}/doc`, { rev })).status).toBe(404);
});

test("only the admin trims, with a token of that database, and with every copy there", async () => {
  const db = await createDatabase(http, "guarded");
  await http.put(`${db.path}/_security`, {});
  const anyone = new Client(cluster.url);
  expect((await anyone.get(`${db.path}/_changes`)).status).toBe(200);
  expect((await anyone.post(`${db.path}/_trim`, { through: "now" })).status).toBe(401);
  expect((await anyone.put(`${db.path}/_retention`, { tombstones: 1 })).status).toBe(401);

  const { last_seq: foreign } = await (await createDatabase(http, "another")).changes();
  for (const body of [{}, [], "{", { thru: "now" }, { through: 5 }, { through: "x" }, { through: foreign }])
    expect((await http.post(`${db.path}/_trim`, body)).status).toBe(400);
  for (const tombstones of [0, -1, 1.5, "soon", "1y", true, {}, undefined])
    expect((await http.put(`${db.path}/_retention`, { tombstones })).status).toBe(400);

  await db.write(["doc"]);
  await db.remove(["doc"]);
  await db.trim("1960-01-01T00:00:00Z");
  await cluster.kill("node3");
  expect(await http.post(`${db.path}/_trim`, { through: "now" })).toMatchObject({
    status: 503,
    body: { reason: expect.stringContaining("every copy") },
  });
  expect((await db.changes()).results).toMatchObject([{ id: "doc", deleted: true }]);
});

test("retention is off by default, outlives the coordinator, and drops only what is old", async () => {
  const [brief, long] = [await createDatabase(http, "brief"), await createDatabase(http, "long")];
  expect(await http.read("/brief/_retention")).toEqual({ tombstones: null });
  for (const db of [brief, long]) {
    await db.write(["kept", "gone"]);
    await db.remove(["gone"]);
  }
  await http.put("/long/_retention", { tombstones: "30d" });
  await http.put("/brief/_retention", { tombstones: 1 });
  await cluster.restart(COORDINATOR);
  await until(async () => (await http.read("/brief")).doc_del_count === 0);
  expect(idsOf((await brief.changes()).results)).toEqual(["kept"]);
  await long.trim(new Date(Date.now() - 3_600_000).toISOString());
  expect(idsOf((await long.changes()).results)).toEqual(["gone", "kept"]);
  expect(await http.read("/long/_retention")).toEqual({ tombstones: 30 * 86_400 });
  await http.put("/brief/_retention", { tombstones: null });
  expect(await http.read("/brief/_retention")).toEqual({ tombstones: null });
});

test.each([{}, { channels: "a" }, { active_only: true }])(
  "a new reader with %j finishes while trims go on",
  async (query) => {
    const db = await createDatabase(http, `paging${Object.keys(query)}`);
    await db.replace([...makeIds("kept", 40), ...makeIds("old", 20)], { channels: "a" });
    await db.remove(makeIds("old", 20));
    const { results } = await db.pages({ ...query, limit: 8 }, async (page) => {
      await db.replace([`brief${page}`], { channels: "a" });
      await db.remove([`brief${page}`]);
      await db.trim();
    });
    expect(idsOf(results.filter(({ deleted }) => !deleted))).toEqual(makeIds("kept", 40));
  },
);

test("a paging reader is told if the deletion of a document that it holds is trimmed", async () => {
  const db = await createDatabase(http, "holding", ONE_RANGE);
  await db.write(makeIds("doc", 10));
  const { results, last_seq: since } = await db.changes({ limit: 2 });
  await db.remove([results[0].id]);
  await db.trim();
  expect(await ask(db, { since })).toMatchObject(GONE);
});

test("a quiet channel's reader outlasts trims, and a rebuilt node", async () => {
  const db = await createDatabase(http, "quiet", ONE_RANGE);
  await db.replace(["first"], { channels: "quiet" });
  const { last_seq: since } = await db.changes({ channels: "quiet" });
  const listener = await listen(http, `${db.path}/_changes`, { feed: "continuous", channels: "quiet", since });
  await db.replace(makeIds("busy", 20), { channels: "busy" });
  await db.remove(makeIds("busy", 20));
  await db.trim();
  const [node] = await db.nodesOf(since);
  await cluster.wipe(node);
  await cluster.start(node);
  await untilWatermarks(db, 42, 42);
  await db.replace(["second"], { channels: "quiet" });
  expect(await listener.untilRows(1)).toMatchObject([{ id: "second" }]);
  expect(idsOf((await db.changes({ channels: "quiet", since })).results)).toEqual(["second"]);
});

test("a node restored from a backup older than the trim brings no document back", async () => {
  const db = await createDatabase(http, "restored", ONE_RANGE);
  await db.replace(["kept", "gone", "moved"], { channels: "a" });
  await db.untilReplicated();
  const [{ owner }, backup] = [Object.values(await db.ranges())[0], useDir()];
  await cluster.kill(owner);
  cpSync(cluster.dirOf(owner), backup, { recursive: true });
  await cluster.start(owner);
  await db.remove(["gone"]);
  await db.replace(["moved"], { channels: "b" });
  await db.trim();
  await cluster.wipe(owner);
  cpSync(backup, cluster.dirOf(owner), { recursive: true });
  await cluster.start(owner);

  const check = async () => {
    expect((await http.get(`${db.path}/gone`)).status).toBe(404);
    expect(idsOf((await http.read(`${db.path}/_all_docs`)).rows)).toEqual(["kept", "moved"]);
    const { results } = await db.changes({ channels: "a" });
    expect(idsOf(results.filter(({ removed }) => !removed))).toEqual(["kept"]);
  };
  await check();
  await untilWatermarks(db, 6, 6);
  await Promise.all(cluster.nodes.filter((node) => node !== owner).map((node) => cluster.kill(node)));
  await check();
});
