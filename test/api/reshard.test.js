// What readers and writers see of a reshard, on real processes where nothing fails.
import { rangeName, rangeOf } from "@shardfeed/core";
import { beforeAll, describe, expect, test } from "vitest";
import { Client } from "../support/cluster.js";
import { createDatabase, idsOf, makeIds, prefixOf } from "../support/database.js";
import { listen } from "../support/live.js";
import { reshard, reshardState } from "../support/reshard.js";
import { fillDatabase, leavesOf } from "../support/revisions.js";
import { sharedCluster } from "../support/shared-cluster.js";

let cluster;
let http;
beforeAll(async () => {
  cluster = await sharedCluster();
  http = cluster.http;
});

const byId = (rows) => rows.map(({ seq, ...row }) => row).sort((a, b) => (a.id < b.id ? -1 : 1));
const refusal = (status, text) => ({ status, body: { reason: expect.stringContaining(text) } });

describe("after a split by three and then one by two", () => {
  const READERS = {
    all: {},
    "a channel": { channels: "red" },
    "a slice by number": { ranges: 1 },
    "a slice by name": { ranges: rangeName(0, 2) },
  };
  /** Each token that was given out at some `q`, with the query that it belongs to and the rows that followed it. */
  const issued = [];
  const updateSeqs = [];
  let db;

  /** Edits, deletes and moves documents between channels, so that the logs have holes, tombstones and removals. */
  async function churn(prefix) {
    const ids = makeIds(prefix, 24);
    await db.replace(ids, { channels: "red" });
    await db.replace(ids.slice(0, 6), { channels: "blue" });
    await db.remove(ids.slice(6, 9));
  }

  async function collectTokens() {
    const { q } = await reshardState(db);
    for (const [reader, query] of Object.entries(READERS)) {
      const { results, last_seq } = await db.changes(query);
      for (const at of [0, results.length >> 1, results.length - 2])
        issued.push({ reader, q, query: { ...query, since: results[at].seq }, due: results.slice(at + 1) });
      issued.push({ reader, q, query: { ...query, since: last_seq }, due: [] });
    }
  }

  async function split(q) {
    const count = async () => [(await http.read(db.path)).update_seq, (await db.changes()).last_seq].map(prefixOf);
    const before = await count();
    await reshard(db, { q });
    updateSeqs.push({ before, after: await count() });
  }

  beforeAll(async () => {
    db = await createDatabase(http, "twice", { q: 2, n: 3 });
    await churn("first");
    await collectTokens();
    await split(6);
    await churn("second");
    await collectTokens();
    await split(12);
    await churn("third");
  });

  test.each(Object.keys(READERS))("each token of a reader of %s resumes exactly", async (name) => {
    const { results: all, last_seq: end } = await db.changes(READERS[name]);
    for (const { q, query, due } of issued.filter(({ reader }) => reader === name)) {
      const later = all.filter(({ id }) => id.startsWith("third") || (q === 2 && id.startsWith("second")));
      const { results, last_seq } = await db.pages({ ...query, limit: 15 });
      expect(byId(results)).toEqual(byId([...due, ...later]));
      const counts = [query.since, ...results.map(({ seq }) => seq), last_seq].map(prefixOf);
      expect(counts).toEqual(counts.toSorted((a, b) => a - b));
      expect(prefixOf(last_seq)).toBe(prefixOf(end));
    }
  });

  test("N counts the writes as it did before", async () => {
    expect(updateSeqs).toEqual([33, 66].map((count) => ({ before: [count, count], after: [count, count] })));
    expect(prefixOf((await http.read(db.path)).update_seq)).toBe(99);
  });

  test("an old token keeps its N, and `pending` counts each row once", async () => {
    const all = (await db.changes()).results.length;
    expect((await db.changes({ limit: 1 })).pending).toBe(all - 1);
    for (const { query } of issued.filter(({ reader }) => reader === "all")) {
      const { last_seq, pending } = await db.changes({ ...query, limit: 0 });
      expect(prefixOf(last_seq)).toBe(prefixOf(query.since));
      expect(pending).toBe((await db.changes(query)).results.length);
    }
  });

  test("in `ranges`, a number is of the first q and a name is of any", async () => {
    const all = idsOf((await db.changes()).results);
    const slice = async (ranges) => idsOf((await db.changes({ ranges })).results);
    expect(await slice(1)).toEqual(all.filter((id) => rangeOf(id, 2) === 1));
    for (const q of [2, 6, 12]) expect(await slice(rangeName(1, q))).toEqual(all.filter((id) => rangeOf(id, q) === 1));
    expect(await slice(`0,${rangeName(0, 12)},${rangeName(1, 2)}`)).toEqual(all);
    for (const ranges of [2, rangeName(1, 4)])
      expect(await http.get(`${db.path}/_changes`, { ranges })).toMatchObject(refusal(400, "first q, which was 2"));
  });

  test("the reports show the new ranges, and every copy is right", async () => {
    const names = Array.from({ length: 12 }, (_, range) => rangeName(range, 12));
    await db.untilReplicated();
    expect(Object.keys(await db.ranges())).toEqual(names);
    expect((await db.decode(issued[0].query.since)).ranges.map(({ range }) => range)).toEqual(names);
    expect(await http.read(db.path)).toMatchObject({ doc_count: 63, doc_del_count: 9, cluster: { q: 12, n: 3 } });
    expect((await http.post(`${db.path}/_verify`, {})).body.ok).toBe(true);
  });
});

test("live feeds go on over the same connection, and no write fails", async () => {
  const db = await createDatabase(http, "live", { q: 2, n: 3 });
  const open = (query) => listen(http, `${db.path}/_changes`, { heartbeat: 30_000, ...query });
  const continuous = await open({ feed: "continuous" });
  const slice = await open({ feed: "continuous", ranges: 1 });
  const events = await open({ feed: "eventsource" });
  const longpoll = await open({ feed: "longpoll", channels: "late", heartbeat: 50 });
  const written = [];
  let isSplit = false;
  const writer = async (name) => {
    while (!isSplit) written.push(...idsOf(await db.write(makeIds(`${name}${written.length}-`, 3))));
  };
  const splitting = reshard(db, { q: 6 }).finally(() => {
    isSplit = true;
  });
  await Promise.all([splitting, writer("a"), writer("b")]);
  written.push(...idsOf(await db.write([...makeIds("after", 20), { _id: "late", channels: "late" }])));
  written.sort();

  expect(idsOf(await continuous.untilRows(written.length))).toEqual(written);
  const sliced = written.filter((id) => rangeOf(id, 2) === 1);
  expect(idsOf(await slice.untilRows(sliced.length))).toEqual(sliced);
  const rows = () => events.events.filter(({ id, data }) => id && data).map(({ data }) => JSON.parse(data));
  await expect.poll(() => idsOf(rows())).toEqual(written);
  expect(idsOf((await longpoll.ending()).results)).toEqual(["late"]);
  expect(prefixOf(continuous.rows.at(-1).seq)).toBe(written.length);
});

test("a split keeps conflicts, attachments, `_local` documents and replaced revisions", async () => {
  const db = await createDatabase(http, "whole", { q: 1, n: 3 });
  await fillDatabase(http, db.path, 10);
  await db.write(makeIds("_local/mark", 8).map((_id) => ({ _id, at: _id })));
  const [{ rev }] = await db.write([{ _id: "edited", text: "old" }]);
  await db.replace(["edited"], { text: "new" });
  const content = async () => ({
    leaves: await leavesOf(http, db.path),
    listed: await http.read(`${db.path}/_all_docs`, { conflicts: true, include_docs: true }),
    local: await http.read(`${db.path}/_local_docs`, { include_docs: true }),
    replaced: await http.read(`${db.path}/edited`, { rev }),
  });
  const before = await content();
  await reshard(db, { q: 3 });

  expect(await content()).toEqual(before);
  expect((await http.put(`${db.path}/edited`, { _rev: rev })).status).toBe(409);
  expect((await http.put(`${db.path}/_local/mark1`, { _rev: "0-1" })).body.rev).toBe("0-2");
});

test("a trim and its watermarks mean the same after a split", async () => {
  const db = await createDatabase(http, "trimmed", { q: 1, n: 3 });
  await db.replace(makeIds("doc", 12), { channels: "busy" });
  await db.replace(["calm"], { channels: "quiet" });
  const { last_seq: old } = await db.changes();
  await db.remove(["doc1"]);
  const { last_seq: fresh } = await db.changes();
  await db.trim(fresh);
  await db.remove(["doc2"]);
  const { last_seq: paging } = await db.changes({ limit: 2 });
  const { last_seq: newest } = await db.changes();
  const readers = [
    { since: old },
    { since: old, channels: "busy" },
    { since: old, channels: "quiet" },
    { since: fresh },
    { since: paging },
  ];
  const statuses = () =>
    Promise.all(readers.map(async (query) => (await http.get(`${db.path}/_changes`, query)).status));
  const watermarks = async () => Object.values(await db.ranges()).flatMap(({ copies }) => Object.values(copies));
  expect(await statuses()).toEqual([410, 410, 200, 200, 200]);
  await reshard(db, { q: 4 });

  expect(await statuses()).toEqual([410, 410, 200, 200, 200]);
  await expect.poll(watermarks).toEqual(Array(12).fill({ live: true, current: true, low: 15, high: 16 }));
  expect((await db.changes({ since: fresh })).results).toMatchObject([{ id: "doc2", deleted: true }]);
  await db.trim(newest);
  expect(await statuses()).toEqual([410, 410, 200, 410, 200]);
  expect(await http.read(db.path)).toMatchObject({ doc_count: 11, doc_del_count: 0 });
});

test("the copies go from one to three to two, with a split at the end", async () => {
  const db = await createDatabase(http, "copies", { q: 1, n: 1 });
  const placements = async () => Object.values((await http.read(`${db.path}/_shards`)).shards);
  await db.write([...makeIds("doc", 10), "_local/mark"]);
  const { results } = await db.changes();
  await reshard(db, { n: 3 });
  expect((await placements()).map((nodes) => nodes.toSorted())).toEqual([cluster.nodes]);
  await db.write(["more"]);
  await reshard(db, { q: 2, n: 2 });

  expect((await placements()).map(({ length }) => length)).toEqual([2, 2]);
  expect(idsOf((await db.changes({ since: results[4].seq })).results)).toEqual([...idsOf(results.slice(5)), "more"]);
  expect((await http.get(`${db.path}/_local/mark`)).status).toBe(200);
  expect((await http.read(db.path)).cluster).toMatchObject({ q: 2, n: 2, w: 2 });
});

test("a reshard is refused with the reason", async () => {
  const db = await createDatabase(http, "refused", { q: 4, n: 2 });
  const path = `${db.path}/_reshard`;
  for (const [body, status, text] of [
    [{}, 400, "`q` (ranges), `n` (copies of each) or both"],
    [{ q: 8, shards: 8 }, 400, "`shards`"],
    ...[0, -4, 1.5, "8", null, [8], 1e99].map((q) => [{ q }, 400, "`q` must be a whole number"]),
    [{ n: 0 }, 400, "`n` must be a whole number"],
    [{ q: 6 }, 400, "6 is not a multiple of 4"],
    [{ q: 2 }, 400, "2 is not a multiple of 4"],
    [{ q: 260 }, 400, "at most 256"],
    [{ n: 4 }, 409, "needs 4 active nodes, and there are 3"],
  ])
    expect(await http.post(path, body), JSON.stringify(body)).toMatchObject(refusal(status, text));
  expect(await http.delete(path)).toMatchObject(refusal(404, "No reshard"));
  expect((await http.post("/absent/_reshard", { q: 8 })).status).toBe(404);
  await http.put(`${db.path}/_security`, {});
  for (const method of ["GET", "POST", "DELETE"])
    expect((await new Client(cluster.url).request(method, path)).status).toBe(401);
  expect((await http.post(path, { q: 4, n: 2 })).status).toBe(202);
  expect(await reshardState(db)).toEqual({ busy: false, q: 4, n: 2 });
});
