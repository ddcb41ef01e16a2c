// The routes of consumers while nodes and coordinators fail, with two coordinators, and beside release 0.1.0.
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { COORDINATOR, startCluster, until } from "../support/cluster.js";
import { createConsumer, LONG_WAIT } from "../support/consumer-routes.js";
import { createDatabase, idsOf, makeIds } from "../support/database.js";
import { hasEtcd, startEtcd } from "../support/etcd.js";
import { useCluster } from "../support/fixtures.js";
import { buildFirstRelease, hasFirstRelease } from "../support/release.js";
import { sharedCluster } from "../support/shared-cluster.js";

/** Repeats a request for as long as it gets 503, as a worker would. */
const persist = (consumer, verb, body) =>
  until(async () => {
    const answer = await consumer.ask(verb, body);
    return answer.status !== 503 && answer;
  });

test("each row comes once, though a node or the coordinator is killed with a batch out", async () => {
  const cluster = await sharedCluster();
  const db = await createDatabase(cluster.http, "db");
  const consumer = await createConsumer(db);
  const written = [];
  const rows = [];
  for (const name of cluster.names) {
    const ids = makeIds(`${name}-`, 30);
    await db.write(ids);
    written.push(...ids);
    await db.untilReplicated();
    const { batch, results } = await consumer.take({ limit: 3 });
    await cluster.kill(name);
    if (name === COORDINATOR) await cluster.start(name);
    expect((await persist(consumer, "ack", { batch })).status).toBe(200);
    rows.push(...results, ...(await consumer.drain(5)));
    await cluster.startAll();
    await until(async () => (await cluster.httpOf(name).get("/_ready")).status === 200);
  }
  expect(idsOf(rows)).toEqual(written.sort());
});

test("without a majority nothing is leased or parked, and a waiting take goes on once it is back", async () => {
  const cluster = await sharedCluster();
  const db = await createDatabase(cluster.http, "db", { q: 1, n: 3 });
  const consumer = await createConsumer(db, { lease: "100ms", max_attempts: 1 });
  await db.write(["safe"]);
  await db.untilReplicated();
  const caughtUp = await createConsumer(db, { channels: ["unused"] }, "quiet");
  await Promise.all([cluster.kill("node1"), cluster.kill("node2")]);
  await db.write(["risky"], { status: 202 });
  await expect.poll(() => consumer.status()).toMatchObject({ pending: 2 });
  await expect.poll(() => caughtUp.status()).toMatchObject({ pending: null, lag_seconds: null });

  // The wait outlasts the pause after a failure, so a lease is attempted more than once.
  expect((await consumer.ask("take", { wait: "2500ms" })).status).toBe(503);
  await expect.poll(() => consumer.status()).toMatchObject({ parked: 0, ranges: [{ attempts: 0, lease: null }] });
  await cluster.http.put(consumer.path, { lease: "1h", max_attempts: 1 });
  const waiting = consumer.take({ wait: LONG_WAIT, limit: 1 });
  await cluster.startAll();

  const { batch, ...first } = await waiting;
  expect(first).toMatchObject({ attempt: 1, results: [{ id: "safe" }] });
  expect(await consumer.take({ wait: LONG_WAIT, ack: batch })).toMatchObject({ results: [{ id: "risky" }] });
  expect(await consumer.parked()).toEqual([]);
});

test("a lost range shows no lag, halts the consumer once it is back empty, and a reset goes on", async () => {
  const cluster = await sharedCluster();
  const db = await createDatabase(cluster.http, "db", { q: 1, n: 1 });
  const consumer = await createConsumer(db);
  await db.write(["lost"]);
  await consumer.drain();
  const [{ owner }] = Object.values(await db.ranges());
  await cluster.wipe(owner);
  const unknown = { pending: null, lag_seconds: null };
  const [status, taken] = await Promise.all([consumer.status(), consumer.ask("take")]);
  expect(status).toMatchObject({ ...unknown, ranges: [{ ...unknown, error: expect.any(String) }] });
  expect(taken.status).toBe(503);

  await cluster.start(owner);
  await until(async () => (await cluster.http.put("/db/new", {})).status !== 503);
  expect(await persist(consumer, "take")).toMatchObject({ status: 409, body: { error: "rolled_back" } });
  const { halted, seq } = await consumer.status();
  expect(halted.error).toBe("rolled_back");
  await consumer.call("reset", { since: seq });
  expect(idsOf(await consumer.drain())).toEqual(["new"]);
});

describe.skipIf(!hasEtcd("consumers on two coordinators"))("two coordinators", () => {
  let etcd;
  let cluster;
  beforeAll(async () => {
    etcd = await startEtcd();
    cluster = await startCluster({ coordinators: 2, etcd: etcd.url });
  });
  afterAll(() => Promise.all([cluster?.stop(), etcd?.stop()]));

  async function setUp(name, ids, q) {
    const db = await createDatabase(cluster.http, name, { q });
    await db.load(ids);
    const one = await createConsumer(db);
    return [one, one.through(cluster.httpOf(cluster.coordinators[1]))];
  }

  test("a take that waits on one wakes on an ack, a release, a reset or a deletion through the other", async () => {
    const [one, two] = await setUp("wakes", ["a", "b"], 1);
    let { batch } = await one.take({ limit: 1 });
    for (const [act, id] of [
      [() => one.call("ack", { batch }), "b"],
      [() => one.call("release", { batch }), "b"],
      [() => one.call("reset", { since: 0 }), "a"],
      [() => one.http.delete(one.path), undefined],
    ]) {
      const waiting = two.ask("take", { wait: LONG_WAIT, limit: 1 });
      // By the end of a second wait, the first has all but certainly begun. The test holds either way.
      expect((await two.take({ wait: "50ms" })).batch).toBe(null);
      await act();
      expect(await waiting).toMatchObject(id ? { body: { results: [{ id }] } } : { status: 404 });
      batch = (await waiting).body.batch;
    }
  });

  test("workers on both never hold two batches of one range, and get each row once", async () => {
    const ids = makeIds("doc", 200);
    const [one, two] = await setUp("races", ids, 2);
    const [rows, out, fences] = [[], new Set(), new Map()];
    async function work(taker, acker) {
      while (rows.length < ids.length) {
        const { status, body } = await persist(taker, "take", { limit: 5, wait: "50ms" });
        expect(status).toBe(200);
        const { batch, range, fence, results } = body;
        if (!batch) continue;
        expect([out.has(range), fence > (fences.get(range) ?? 0)]).toEqual([false, true]);
        out.add(range);
        fences.set(range, fence);
        await acker.call("extend", { batch });
        rows.push(...results);
        out.delete(range);
        await acker.call("ack", { batch });
      }
    }
    await Promise.all([work(one, one), work(one, two), work(two, one), work(two, two)]);
    expect(idsOf(rows)).toEqual(ids);
    expect(await two.status()).toMatchObject({ pending: 0, leased: 0 });
  });
});

test.skipIf(!hasFirstRelease("consumers beside it"))("no consumer is made beside a node of 0.1.0", async () => {
  const cluster = await useCluster({ bin: await buildFirstRelease(), nodes: 1 });
  const db = await createDatabase(cluster.http, "db", { q: 1, n: 1 });
  await db.write(["old"]);
  cluster.bin = undefined;
  await cluster.restart(COORDINATOR, "SIGTERM");
  const refusal = { status: 409, body: { reason: expect.stringContaining("node1") } };
  expect(await cluster.http.put("/db/_consumers/c", {})).toMatchObject(refusal);
  expect(await cluster.http.read("/db/_consumers")).toEqual({ consumers: [] });
  await db.trim();

  await cluster.restart("node1", "SIGTERM");
  expect(idsOf(await (await createConsumer(db)).drain())).toEqual(["old"]);
});
