// `durable=true` shows only writes that a majority holds, so its reader is never rolled back.
import { expect, test } from "vitest";
import { createDatabase, idsOf, makeIds } from "../support/database.js";
import { sharedCluster } from "../support/shared-cluster.js";

const [SAFE, RISKY] = [makeIds("safe", 20), makeIds("risky", 20)];

/** SAFE is on every node. RISKY, and an update of the first safe document, are on node3, which alone is up. */
async function setUp() {
  const cluster = await sharedCluster();
  const db = await createDatabase(cluster.http, "db");
  const [first] = await db.write(SAFE);
  await db.untilReplicated();
  const { last_seq: since } = await db.changes({ durable: true });
  await Promise.all([cluster.kill("node1"), cluster.kill("node2")]);
  await db.write([...RISKY, { _id: first.id, _rev: first.rev, risky: true }], { status: 202 });
  return { cluster, db, since, first, changed: [...RISKY, first.id] };
}

test("durable=true shows nothing that is on a minority, and shows it once a majority has it", async () => {
  const { cluster, db, since, first, changed } = await setUp();
  expect(idsOf((await db.changes({ since })).results)).toEqual(changed);

  const held = await db.changes({ since, durable: true });
  expect(held).toMatchObject({ results: [], pending: 0 });
  const now = await db.changes({ since: "now", durable: true });
  for (const descending of [false, true]) {
    const { results } = await db.changes({ durable: true, include_docs: true, descending });
    expect(idsOf(results)).toEqual(SAFE);
    expect(results.find(({ id }) => id === first.id).doc).toEqual({ _id: first.id, _rev: first.rev });
  }

  await cluster.start("node1");
  for (const { last_seq } of [held, now]) {
    const read = async () => idsOf((await db.changes({ since: last_seq, durable: true })).results);
    await expect.poll(read).toEqual(changed);
  }
});

test("a durable longpoll waits through writes to a minority, and wakes when a majority has them", async () => {
  const { cluster, db, since, changed } = await setUp();
  const query = { feed: "longpoll", durable: true, since };
  const waiting = await cluster.http.open("GET", "/db/_changes", { query: { ...query, heartbeat: 50 } });
  let text = "";
  waiting.setEncoding("utf8").on("data", (chunk) => {
    text += chunk;
  });

  await db.write(["late"], { status: 202 });
  expect((await db.changes({ ...query, timeout: 500 })).results).toEqual([]);
  expect(text).not.toContain('"id"');
  expect(waiting.complete).toBe(false);

  await cluster.start("node2");
  await expect.poll(() => waiting.readableEnded).toBe(true);
  const woken = JSON.parse(text);
  expect(woken.results).not.toEqual([]);
  const read = async () => (await db.changes({ since: woken.last_seq, durable: true })).results;
  await expect.poll(async () => idsOf([...woken.results, ...(await read())])).toEqual(["late", ...changed]);
});

test("when the minority's disk is lost, only the reader that did not ask for durable=true is rolled back", async () => {
  const { cluster, db, since } = await setUp();
  const careful = await db.changes({ since, durable: true });
  const eager = await db.changes({ since });

  await cluster.wipe("node3");
  await cluster.startAll();
  await db.write(["later"]);
  await db.untilReplicated();

  expect(idsOf((await db.changes({ since: careful.last_seq, durable: true })).results)).toEqual(["later"]);
  const { headers, body } = await cluster.http.get("/db/_changes", { since: eager.last_seq });
  expect(headers).toHaveProperty("x-shardfeed-rollback");
  expect(idsOf(body.results)).toEqual(["later"]);
});
