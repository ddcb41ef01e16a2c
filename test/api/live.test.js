// Live feeds on a real cluster, against the faults that users of other feeds report.
import { fileURLToPath } from "node:url";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { Client, COORDINATOR, startCluster, until } from "../support/cluster.js";
import { createDatabase, idsOf, makeIds } from "../support/database.js";
import { listen } from "../support/live.js";

const LIVE = ["longpoll", "continuous", "eventsource"];
const ADMIN = "admin:secret";
const MIB = 1024 * 1024;

let cluster;
let http;
let databases = 0;

beforeAll(async () => {
  const preload = fileURLToPath(new URL("../support/collect-on-signal.cjs", import.meta.url));
  cluster = await startCluster({ admin: ADMIN, env: { NODE_OPTIONS: `--require "${preload}"` } });
  http = cluster.http;
});
afterAll(() => cluster?.stop());

const fresh = (shape) => createDatabase(http, `live${databases++}`, shape);
const follow = (db, query, headers) => listen(http, `${db.path}/_changes`, query, headers);
const stats = () => http.read("/_stats");
const untilOpen = (count) => until(async () => (await stats()).feeds.open === count, { what: `${count} open feeds` });

async function heldBytes() {
  const collections = () => cluster.output(COORDINATOR).split("collected garbage").length;
  const before = collections();
  cluster.processOf(COORDINATOR).signal("SIGUSR2");
  await until(() => collections() > before);
  const { heap_used, external } = (await stats()).memory;
  return heap_used + external;
}

test("a write that races the opening of a longpoll always wakes it", async () => {
  const db = await fresh();
  let since = "0";
  for (const id of makeIds("doc", 100)) {
    const [page] = await Promise.all([db.changes({ feed: "longpoll", since }), db.write([id])]);
    expect(idsOf(page.results)).toEqual([id]);
    since = page.last_seq;
  }
});

test.each(LIVE)("an idle %s feed sends headers and heartbeats, also to a client that accepts gzip", async (feed) => {
  const db = await fresh({ q: 1 });
  const silent = await follow(db, { feed, heartbeat: true }, { "accept-encoding": "gzip" });
  expect(silent.response.headers["x-accel-buffering"]).toBe("no");

  const url = `${cluster.url}${db.path}/_changes?feed=${feed}&heartbeat=10&timeout=1`;
  const { body } = await fetch(url, { headers: { "accept-encoding": "gzip", authorization: `Basic ${btoa(ADMIN)}` } });
  let text = "";
  for await (const chunk of body.pipeThrough(new TextDecoderStream())) {
    text += chunk;
    if (text.split("\n").length > 12) break;
  }
  expect(text).toMatch(/^(\{"results":\[\n)?(\n{11}|(event: heartbeat\ndata: \n\n){4})/);
});

test("headers and heartbeats come before a long filtered scan finds its row", async () => {
  const db = await fresh({ q: 1 });
  const slow = "function (doc) { var end = Date.now() + 3; while (Date.now() < end); return doc._id === 'wanted'; }";
  await db.write([{ _id: "_design/app", filters: { slow } }, ...makeIds("doc", 500), "wanted"]);
  const query = { feed: "continuous", filter: "app/slow", heartbeat: 10, limit: 1 };
  const feed = await follow(db, query, { "accept-encoding": "gzip" });
  await feed.ended;
  expect(feed.text).toMatch(/^\n{3,}\{"seq":"[^"]+","id":"wanted"/);
});

test("1,000 aborted longpolls leave no listener and no memory behind", async () => {
  const db = await fresh();
  await untilOpen(0);
  const before = await heldBytes();
  for (let round = 0; round < 4; round++) {
    const opening = Array.from({ length: 250 }, () => http.open("GET", `${db.path}/_changes?feed=longpoll`));
    const polls = await Promise.all(opening);
    expect((await stats()).feeds).toEqual({ open: 250, listeners: 1000, followed_ranges: 4 });
    for (const poll of polls) poll.destroy();
    await untilOpen(0);
  }
  expect((await stats()).feeds).toEqual({ open: 0, listeners: 0, followed_ranges: 0 });
  // Open, they would hold about 15 MiB.
  expect((await heldBytes()) - before).toBeLessThan(4 * MIB);
});

test("a reader that stops reading costs little memory, holds up nobody, and later misses nothing", async () => {
  const db = await fresh({ q: 2, n: 1 });
  const before = await heldBytes();
  const query = { feed: "continuous", include_docs: true, heartbeat: 50 };
  const stalled = await Promise.all(Array.from({ length: 10 }, () => follow(db, query)));
  for (const { response } of stalled) response.pause();
  const other = await follow(db, { feed: "continuous" });
  const ids = makeIds("doc", 300);
  const text = "x".repeat(100_000);
  for (let at = 0; at < ids.length; at += 20) await db.write(ids.slice(at, at + 20).map((_id) => ({ _id, text })));

  expect(idsOf(await other.untilRows(ids.length))).toEqual(ids);
  // The stalled readers are owed 300 MB between them.
  expect((await heldBytes()) - before).toBeLessThan(60 * MIB);
  stalled[0].response.resume();
  await until(() => stalled[0].text.length > ids.length * text.length);
  expect(idsOf(await stalled[0].untilRows(ids.length))).toEqual(ids);
});

test.each(["normal", ...LIVE])("`pending` of a %s feed is 0 on the last page, and on no other", async (feed) => {
  const db = await fresh();
  await db.write(makeIds("doc", 21));
  const pendings = [];
  for (let page = 0, since = "0"; page < 3; page++) {
    const { last_seq, pending } = await (await follow(db, { feed, since, limit: 7 })).ending();
    pendings.push(pending);
    since = last_seq;
  }
  expect(pendings).toEqual([14, 7, 0]);
});

test("`timeout=0` still delivers a backlog of many batches", async () => {
  const db = await fresh({ q: 1 });
  await db.load(makeIds("doc", 5000));
  const feed = await follow(db, { feed: "live", timeout: 0 });
  expect(await feed.ending()).toEqual({ last_seq: expect.stringMatching(/^5000-/), pending: 0 });
  expect(feed.rows).toHaveLength(5001);
});

test("a bad parameter is a 400 that names it", async () => {
  const db = await fresh({ q: 1 });
  const bad = { feed: "sse", timeout: "-1", heartbeat: "1.5", limit: "ten", descending: "yes" };
  for (const path of [`${db.path}/_changes`, "/_db_updates"]) {
    for (const feed of LIVE) {
      for (const [name, value] of Object.entries(bad)) {
        const { status, body } = await http.get(path, { feed, [name]: value });
        expect([status, body.reason]).toEqual([400, expect.stringContaining(`\`${name}\``)]);
      }
      const damaged = await http.request("GET", path, { query: { feed }, headers: { "last-event-id": "7-x" } });
      expect(damaged.status).toBe(400);
    }
  }
});

test("`Last-Event-ID` overrules `since`, quoted or not, from the very start of a feed", async () => {
  const db = await fresh();
  const query = { feed: "eventsource", since: "now", timeout: 0 };
  const first = await follow(db, query);
  await first.ended;
  const [{ event, id }] = first.events;
  expect(event).toBe("start");
  await db.write(["between"]);
  for (const header of [id, `"${id}"`]) {
    const resumed = await follow(db, query, { "last-event-id": header });
    await resumed.ended;
    expect(resumed.events).toMatchObject([{ data: expect.stringContaining('"between"') }, { event: "end" }]);
  }
});

test("a rollback is told in the header, with the first row or as an event, and at the end", async () => {
  const [db, other] = [await fresh({ q: 1 }), await fresh({ q: 1 })];
  await db.write(["a", "b"]);
  const query = { since: (await other.changes()).last_seq, limit: 2 };
  const rollback = { "00000000-ffffffff": 0 };
  const lines = await follow(db, { ...query, feed: "continuous" });
  const events = await follow(db, { ...query, feed: "eventsource" });
  for (const feed of [lines, events]) {
    expect(JSON.parse(feed.response.headers["x-shardfeed-rollback"])).toEqual(rollback);
    expect((await feed.ending()).rollback).toEqual(rollback);
  }
  expect(lines.rows.map((row) => [row.id, row.rollback]).slice(0, 2)).toEqual([
    ["a", rollback],
    ["b", undefined],
  ]);
  expect(events.events.map(({ event }) => event)).toEqual(["rollback", undefined, undefined, "end"]);
});

test.each(LIVE)("a deleted database ends a %s feed differently from a time-out", async (feed) => {
  const db = await fresh();
  expect(await (await follow(db, { feed, timeout: 20 })).ending()).not.toHaveProperty("error");
  const listener = await follow(db, { feed, heartbeat: true });
  await http.delete(db.path);
  expect(await listener.ending()).toMatchObject({ last_seq: expect.any(String), error: "not_found" });
  if (feed === "eventsource") expect(listener.events.at(-1).event).toBe("aborted");
});

test("a reader that loses access is told so beside its `last_seq`", async () => {
  const db = await fresh({ q: 1 });
  await http.put("/_users");
  await http.put("/_users/org.couchdb.user:ann", { name: "ann", password: "apple", type: "user", roles: [] });
  await http.put(`${db.path}/_security`, { members: { names: ["ann"] } });
  const ann = new Client(cluster.url, { auth: "ann:apple" });
  const feeds = await Promise.all(LIVE.map((feed) => listen(ann, `${db.path}/_changes`, { feed, heartbeat: true })));
  await http.put(`${db.path}/_security`, { members: { names: ["bob"] } });
  for (const feed of feeds)
    expect(await feed.ending()).toMatchObject({ last_seq: expect.any(String), error: "forbidden" });
});

test("a continuous feed rides through the death of each node on one connection", async () => {
  onTestFinished(() => cluster.startAll());
  const db = await fresh();
  const feed = await follow(db, { feed: "continuous", heartbeat: 50 });
  const ids = [];
  const write = async (prefix) => {
    ids.push(...makeIds(prefix, 20));
    await db.write(makeIds(prefix, 20));
  };
  for (const node of cluster.nodes) {
    await write(`before-${node}-`);
    await cluster.kill(node);
    await write(`without-${node}-`);
    await feed.untilRows(ids.length);
    await cluster.start(node);
    await db.untilReplicated();
  }
  await write("last");
  expect(idsOf(await feed.untilRows(ids.length))).toEqual(ids.sort());
});

test("a shutdown ends every live feed with a token from which nothing is missed", async () => {
  const db = await fresh();
  const feeds = await Promise.all(LIVE.map((feed) => follow(db, { feed, heartbeat: true })));
  await cluster.restart(COORDINATOR, "SIGTERM");
  await db.write(["later"]);
  for (const feed of feeds) {
    const { last_seq, error } = await feed.ending();
    expect([idsOf((await db.changes({ since: last_seq })).results), error]).toEqual([["later"], undefined]);
  }
});
