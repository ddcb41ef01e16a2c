// Channel feeds, on real processes.
import { beforeAll, beforeEach, expect, onTestFinished, test } from "vitest";
import { until } from "../support/cluster.js";
import { createDatabase, idsOf, makeIds } from "../support/database.js";
import { listen } from "../support/live.js";
import { PouchDB } from "../support/pouchdb.js";
import { graft, revision } from "../support/revisions.js";
import { ADMIN, sharedCluster } from "../support/shared-cluster.js";

const FILTER = "sync_gateway/bychannel";

let cluster;
let http;
beforeAll(async () => {
  cluster = await sharedCluster();
  http = cluster.http;
});
beforeEach(() => cluster.startAll());

const rowsOf = async (db, query) => (await db.changes(query)).results.map(({ seq, ...row }) => row);
const rowOf = ({ id, rev }, members) => ({ id, changes: [{ rev }], ...members });

test("a string or an array of strings names channels, and any other shape is only data", async () => {
  const db = await createDatabase(http, "shapes");
  const shapes = { text: "a", list: ["b", "a", "a"], mixed: ["a", 1], map: { a: 1 }, nil: null, comma: "a,b" };
  await db.write([
    ...Object.entries(shapes).map(([_id, channels]) => ({ _id, channels })),
    { _id: "deep", x: { channels: "a" } },
  ]);
  await http.put(`${db.path}/_local/mine`, { channels: "a" });

  expect(idsOf(await rowsOf(db, { channels: "a" }))).toEqual(["list", "text"]);
  expect(idsOf(await rowsOf(db, { filter: FILTER, channels: "a,b,none" }))).toEqual(["list", "text"]);
  expect(await rowsOf(db, { channels: "a,*" })).toHaveLength(7);
  for (const channels of ["b", ["b"]]) {
    const { body } = await http.post(`${db.path}/_changes`, { channels }, { filter: FILTER });
    expect(idsOf(body.results)).toEqual(["list"]);
  }
  expect(idsOf(await rowsOf(db, { filter: "_doc_ids", doc_ids: '["map"]', channels: "a" }))).toEqual(["map"]);
  expect((await http.read(`${db.path}/mixed`)).channels).toEqual(["a", 1]);
});

test("any text is a name, and none is taken for another", async () => {
  const db = await createDatabase(http, "names");
  const long = "x".repeat(3000);
  const names = [
    "__proto__",
    "constructor",
    "a",
    "a ",
    "A",
    "a/b",
    'a"',
    "a\0",
    "a\n",
    "日本😀",
    "%2F",
    "+",
    long,
    `${long}y`,
  ];
  await db.write(names.map((channels, n) => ({ _id: `doc${n}`, channels })));
  for (const [n, channels] of names.entries()) {
    expect(idsOf(await rowsOf(db, { channels }))).toEqual([`doc${n}`]);
    const { channel, ranges } = await http.read(`${db.path}/_channels/${encodeURIComponent(channels)}`);
    expect([channel, Object.values(ranges).filter(({ seq }) => seq > 0).length]).toEqual([channels, 1]);
  }
});

test("bad names and too many channels are refused with the cause", async () => {
  const db = await createDatabase(http, "bad");
  const refused = (status, text) => ({ status, body: { reason: expect.stringContaining(text) } });
  for (const query of [{ filter: FILTER }, { channels: "" }, { channels: "a,,b" }])
    expect(await http.get(`${db.path}/_changes`, query)).toMatchObject(refused(400, "`channels`"));
  for (const channels of [[], [1], ["a,b"], {}, null])
    expect(await http.post(`${db.path}/_changes`, { channels })).toMatchObject(refused(400, "`channels`"));
  expect(await http.get(`${db.path}/_channels/a,b`)).toMatchObject(refused(400, "comma"));

  const [most, tooMany] = [makeIds("c", 1000), makeIds("c", 1001)];
  expect(await http.post(`${db.path}/_changes`, { channels: tooMany })).toMatchObject(refused(400, "1000 channels"));
  expect(await http.put(`${db.path}/doc`, { channels: tooMany })).toMatchObject(refused(403, "1000 channels"));
  const docs = [
    { _id: "over", channels: tooMany },
    { _id: "doc", channels: most },
  ];
  expect((await http.post(`${db.path}/_bulk_docs`, { docs })).body).toMatchObject([
    { error: "forbidden" },
    { ok: true },
  ]);
  expect(idsOf((await http.post(`${db.path}/_changes`, { channels: most })).body.results)).toEqual(["doc"]);
});

test("leaving a channel is told, after later edits too, until the document returns", async () => {
  const db = await createDatabase(http, "leaving");
  await db.replace(["doc"], { channels: ["a", "b"] });
  const { last_seq: since } = await db.changes({ channels: "a" });
  const [left] = await db.replace(["doc"], { channels: "b", secret: 1 });
  const removal = rowOf(left, { removed: ["a"], doc: { _id: "doc", _rev: left.rev, _removed: true } });
  const include_docs = true;
  expect(await rowsOf(db, { channels: "a", since, include_docs })).toEqual([removal]);
  expect(await rowsOf(db, { channels: "a,b", since, include_docs })).toMatchObject([
    { removed: ["a"], doc: { secret: 1 } },
  ]);

  const [edited] = await db.replace(["doc"], { channels: "b", secret: 2 });
  expect(await rowsOf(db, { channels: "a", since, include_docs })).toEqual([removal]);
  expect(await rowsOf(db, { channels: "b", since })).toEqual([rowOf(edited)]);
  expect(await rowsOf(db, { since })).toEqual([rowOf(edited)]);

  const [back] = await db.replace(["doc"], { channels: ["a", "b"] });
  expect(await rowsOf(db, { channels: "a", since })).toEqual([rowOf(back)]);
  const [gone] = await db.replace(["doc"], { _deleted: true, channels: "a" });
  expect(await rowsOf(db, { channels: "a,b", since, include_docs })).toEqual([
    rowOf(gone, { deleted: true, removed: ["a", "b"], doc: { _id: "doc", _rev: gone.rev, _removed: true } }),
  ]);
});

test("the winner of a conflict decides the channels", async () => {
  const db = await createDatabase(http, "conflicts");
  await graft(http, db.path, [revision("doc", "1-a", { channels: "a" })]);
  await graft(http, db.path, [revision("doc", "1-b", { channels: "b" })]);
  expect(await rowsOf(db, { channels: "a" })).toMatchObject([{ removed: ["a"] }]);
  await http.delete(`${db.path}/doc`, { rev: "1-b" });
  expect(await rowsOf(db, { channels: "a" })).toEqual([rowOf({ id: "doc", rev: "1-a" })]);
  expect(await rowsOf(db, { channels: "b" })).toMatchObject([{ removed: ["b"] }]);
});

test("`pending` counts the channel, and its tokens are ordinary tokens", async () => {
  const db = await createDatabase(http, "paging");
  await db.replace(makeIds("in", 30), { channels: ["a", "b"] });
  await db.write(makeIds("out", 100));
  const first = await db.changes({ channels: "a,b", limit: 7 });
  expect([first.results.length, first.pending]).toEqual([7, 23]);
  const rest = await db.changes({ channels: "a", since: first.last_seq, limit: 23 });
  expect([idsOf([...first.results, ...rest.results]), rest.pending]).toEqual([makeIds("in", 30), 0]);
  const { last_seq: since } = await db.changes({ channels: "a" });
  await db.write(["later"]);
  expect(idsOf(await rowsOf(db, { since }))).toEqual(["later"]);
});

test("every live kind follows a channel, and its clock moves only with it", async () => {
  const db = await createDatabase(http, "live", { q: 1, n: 3 });
  const follow = (feed) => listen(http, `${db.path}/_changes`, { feed, channels: "a", since: "now", limit: 2 });
  const [longpoll, continuous, events] = await Promise.all(["longpoll", "continuous", "eventsource"].map(follow));
  await db.replace(["other"], { channels: "b" });
  await db.replace(["doc"], { channels: "a" });
  expect(idsOf((await longpoll.ending()).results)).toEqual(["doc"]);
  await until(() => continuous.rows.length === 1 && events.events.length === 2);
  await db.replace(["doc"], {});
  await db.write(["last"]);
  await Promise.all([continuous.ending(), events.ending()]);
  const expected = [{ id: "doc" }, { id: "doc", removed: ["a"] }];
  expect(continuous.rows.slice(0, -1)).toMatchObject(expected);
  expect(events.events.slice(1, -1).map(({ data }) => JSON.parse(data))).toMatchObject(expected);

  const clockOf = async (name) => (await http.read(`${db.path}/_channels/${name}`)).ranges["00000000-ffffffff"].seq;
  expect(await Promise.all(["a", "b", "none", "*"].map(clockOf))).toEqual([3, 1, 0, 4]);
});

test("PouchDB pulls a channel, and hears of what leaves it", async () => {
  const db = await createDatabase(http, "pouch");
  await db.replace(makeIds("in", 50), { channels: "a" });
  await db.replace(makeIds("out", 50), { channels: "b" });
  const local = new PouchDB("channel", { adapter: "memory" });
  const url = cluster.url.replace("//", `//${ADMIN}@`) + db.path;
  const options = { filter: FILTER, query_params: { channels: "a" }, batch_size: 20 };
  await local.replicate.from(url, options);
  expect(idsOf((await local.allDocs()).rows)).toEqual(makeIds("in", 50));

  await db.remove(["in1"]);
  await db.replace(["in2"], { channels: "b" });
  await db.replace(["in2"], { channels: "b", edited: true });
  await local.replicate.from(url, options);
  await expect(local.get("in1")).rejects.toMatchObject({ reason: "deleted" });
  expect(await local.get("in2")).toMatchObject({ channels: "b" });

  const pull = local.replicate.from(url, { ...options, live: true });
  onTestFinished(() => pull.cancel());
  await db.replace(["out1"], { channels: "a" });
  await until(() => local.get("out1").catch(() => false));
  expect((await local.info()).doc_count).toBe(50);
});

test("a sparse and a dense channel agree with a full scan, across blocks, batches and failovers", async () => {
  const db = await createDatabase(http, "large", { q: 1, n: 3 });
  const killOwner = async () => cluster.kill(Object.values(await db.ranges())[0].owner);
  // The seqs 1,023 and 1,024 are the two sides of a block's edge.
  const channelsAt = (seq) => [...(seq % 2 ? ["dense"] : []), ...([0, 1023].includes(seq % 2048) ? ["sparse"] : [])];
  const fill = (first, length) =>
    db.load(Array.from({ length }, (_, n) => ({ _id: `d${first + n}`, channels: channelsAt(first + n) })));
  await fill(1, 5500);
  await killOwner();
  await fill(5501, 3500);
  const leavers = ["d1", "d1023", "d5501"];
  await db.replace(leavers, {});
  await db.replace(["d3", "d2048"], { channels: ["dense", "sparse"] });
  await cluster.startAll();
  await db.untilReplicated();

  const { results: all } = await db.changes({ include_docs: true });
  const ids = (rows) => rows.map(({ id }) => id);
  const scanned = (names) => {
    const isIn = (channels) => names.split(",").some((name) => channels.includes(name));
    return ids(all.filter(({ id, doc }) => isIn(doc.channels ?? channelsAt(Number(id.slice(1))))));
  };
  // With many channels, a batch reads only four blocks of each.
  const many = ["dense", "sparse", ...makeIds("empty", 200)].join();
  for (const [channels, limit] of [
    ["dense", 2100],
    ["sparse", 2],
    [many, 1500],
  ]) {
    const expected = scanned(channels);
    expect(ids((await db.changes({ channels })).results)).toEqual(expected);
    expect(ids((await db.changes({ channels, descending: true })).results)).toEqual(expected.toReversed());
    const newest = await db.changes({ channels, descending: true, limit });
    expect(ids(newest.results)).toEqual(expected.toReversed().slice(0, limit));
    if (channels !== many) expect((await db.changes({ channels, limit })).pending).toBe(expected.length - limit);
  }
  const failOver = async () => {
    if (cluster.nodes.every((node) => cluster.isRunning(node))) await killOwner();
  };
  for (const [channels, limit] of [
    ["dense", 511],
    ["sparse", 2],
    [many, 1500],
  ]) {
    const { results } = await db.pages({ channels, limit }, failOver);
    expect(ids(results)).toEqual(scanned(channels));
    expect(ids(results.filter(({ removed }) => removed))).toEqual(channels === "sparse" ? ["d1023"] : leavers);
  }
  expect(ids((await db.changes({ channels: "dense", descending: true })).results)).toEqual(scanned("dense").reverse());
});
