// Requests that are small or ordinary, but cost a node much.
import { randomBytes } from "node:crypto";
import { LIMITS, rangeOf } from "@shardfeed/core";
import { beforeAll, expect, test } from "vitest";
import { createDatabase, idsOf, makeIds, prefixOf } from "../support/database.js";
import { useCluster } from "../support/fixtures.js";
import { sharedCluster } from "../support/shared-cluster.js";
import { until } from "../support/until.js";

let cluster;
beforeAll(async () => {
  cluster = await sharedCluster();
});

test("one request deletes more large documents than a commit holds, and a node that was away follows", async () => {
  const db = await createDatabase(cluster.http, "large", { q: 1, n: 3 });
  const ids = makeIds("doc", 80);
  const text = "x".repeat(500_000);
  await db.load(
    ids.map((_id) => ({ _id, text })),
    4,
  );
  await db.untilReplicated();
  const away = (await cluster.http.read("/large/_shards/doc1")).nodes.at(-1);
  await cluster.kill(away);

  const { rows } = await cluster.http.read("/large/_all_docs");
  const docs = rows.map(({ id, value }) => ({ _id: id, _rev: value.rev, _deleted: true }));
  const { status, body: answers } = await cluster.http.post("/large/_bulk_docs", { docs });
  // On a starved machine this keeps the two nodes busy for so long that each takes the other for dead.
  expect([201, 202]).toContain(status);
  expect(answers.map(({ id, rev }) => [id, rev.slice(0, 2)])).toEqual(ids.map((id) => [id, "2-"]));
  await cluster.start(away);
  await db.untilReplicated();
  const others = cluster.nodes.filter((node) => node !== away);
  for (const node of others) await cluster.kill(node);
  const { results } = await db.changes();
  for (const node of others) await cluster.start(node);
  expect(idsOf(results.filter(({ deleted }) => deleted))).toEqual(ids);
  expect(results).toHaveLength(ids.length);
});

test("a large upload holds other writes up, but fails none", async () => {
  const db = await createDatabase(cluster.http, "uploads", { q: 1, n: 3 });
  let uploading = true;
  const statuses = new Set();
  const writers = makeIds("writer", 4).map(async (name) => {
    for (let i = 0; uploading && i < 10_000; i++)
      statuses.add((await cluster.http.put(`/uploads/${name}-${i}`, {})).status);
  });
  const data = randomBytes(20 * 1024 * 1024).toString("base64");
  await db.write([{ _id: "film", _attachments: { file: { data } } }]).finally(() => {
    uploading = false;
  });
  await Promise.all(writers);
  expect([...statuses]).toEqual([201]);
});

test("lists that are read over several turns are answered in full", async () => {
  const db = await createDatabase(cluster.http, "lists");
  const [{ rev }] = await db.write(["doc1"]);
  const ids = makeIds("doc", 30_000);
  const post = async (route, body) => (await cluster.http.post(`/lists/${route}`, body)).body;
  const missing = await post("_revs_diff", Object.fromEntries(ids.map((id) => [id, [rev]])));
  expect(Object.keys(missing)).toEqual(ids.slice(1));
  const { results } = await post("_bulk_get", { docs: ids.map((id) => ({ id })) });
  expect(results.map(({ id, docs }) => [id, !!docs[0].ok])).toEqual(ids.map((id) => [id, id === "doc1"]));
  const { rows } = await post("_all_docs", { keys: ids });
  expect(rows.map(({ key, value }) => [key, value?.rev])).toEqual(
    ids.map((id) => [id, id === "doc1" ? rev : undefined]),
  );
});

test("hundreds of conflicts in one request share a few entries, and none is lost", async () => {
  const db = await createDatabase(cluster.http, "leaves", { q: 1, n: 3 });
  const revs = makeIds("1-", 1001).reverse();
  const docs = revs.map((_rev) => ({ _id: "doc", _rev, _attachments: { file: { data: btoa(_rev) } } }));
  const { body } = await cluster.http.post("/leaves/_bulk_docs", { docs, new_edits: false });
  expect(body).toMatchObject([{ rev: revs.at(-1), error: "forbidden" }]);
  const { results, last_seq } = await db.changes({ style: "all_docs" });
  expect(results[0].changes.map(({ rev }) => rev).sort()).toEqual(revs.slice(0, -1).sort());
  expect(prefixOf(last_seq)).toBeLessThan(50);
  expect((await cluster.http.get("/leaves/doc/file", { rev: "1-500" })).text).toBe("1-500");
});

test("a listing finds the few documents among thousands of tombstones", async () => {
  const db = await createDatabase(cluster.http, "tombstones", { q: 2, n: 3 });
  await db.write([...makeIds("gone", 5000).map((_id) => ({ _id, _deleted: true })), "first", "last"]);
  const { rows } = await cluster.http.read("/tombstones/_all_docs", { limit: 2 });
  expect(rows.map(({ id }) => id)).toEqual(["first", "last"]);
});

test("at q=256 a token is under 8 KB, or 11 KB while its reader is behind a failover, and resumes exactly", async () => {
  const db = await createDatabase(cluster.http, "wide", { q: 256, n: 3 });
  const [before, after] = [makeIds("before", 3000), makeIds("after", 3000)];
  expect(new Set(before.map((id) => rangeOf(id, 256))).size).toBe(256);
  await db.write(before);
  const first = await db.changes({ limit: 1000 });

  await cluster.kill("node3");
  await db.write(after);
  const rest = await db.changes({ since: first.last_seq });

  const rows = [...first.results, ...rest.results];
  expect(idsOf(rows)).toEqual([...after, ...before]);
  expect(Math.max(rest.last_seq.length, ...first.results.map((row) => row.seq.length))).toBeLessThan(8000);
  expect(Math.max(...rest.results.map((row) => row.seq.length))).toBeLessThan(11_000);
  expect((await db.changes({ since: rest.last_seq })).results).toEqual([]);
});

test("the largest attachment can be replicated with its document, and one byte more cannot", async () => {
  const { http } = await useCluster({ nodes: 1 });
  await http.put("/db", undefined, { q: 1 });
  const put = (length) => {
    const document = JSON.stringify({ _rev: "1-a", _attachments: { film: { follows: true, length } } });
    const pieces = [`--b\r\n\r\n${document}\r\n--b\r\n\r\n`, Buffer.alloc(length), "\r\n--b--"];
    const body = Buffer.concat(pieces.map((piece) => Buffer.from(piece)));
    const headers = { "content-type": "multipart/related; boundary=b" };
    return http.request("PUT", "/db/doc", { body, headers, query: { new_edits: false } });
  };
  expect((await put(LIMITS.requestBytesMax + 1)).status).toBe(413);
  // On a busy machine, moving this much can hold a process up for long enough to lose its connection.
  await until(async () => (await put(LIMITS.requestBytesMax)).status === 201);
  expect((await http.read("/db/doc"))._attachments.film.length).toBe(LIMITS.requestBytesMax);
});
