// Consumers while their database's ranges are split.
import { rangeOf } from "@shardfeed/core";
import { beforeAll, expect, onTestFinished, test } from "vitest";
import { createConsumer, LONG_WAIT } from "../support/consumer-routes.js";
import { createDatabase, idsOf, makeIds } from "../support/database.js";
import { sharedCluster } from "../support/shared-cluster.js";
import { until } from "../support/until.js";

const IDS = makeIds("doc", 40);

let http;
let serial = 0;
beforeAll(async () => {
  ({ http } = await sharedCluster());
});

async function setUp(docs) {
  const db = await createDatabase(http, `split${serial++}`, { q: 1 });
  onTestFinished(() => http.delete(db.path));
  await db.load(docs);
  return { db, consumer: await createConsumer(db) };
}

async function split(db, q) {
  expect((await http.post(`${db.path}/_reshard`, { q })).status).toBe(202);
  await until(async () => !(await http.read(`${db.path}/_reshard`)).busy);
}

test("a batch that is out holds the children until it is acked, and then each can have a worker", async () => {
  const { db, consumer } = await setUp(IDS);
  const { batch, fence, results } = await consumer.take({ limit: 10 });
  await split(db, 4);
  expect((await consumer.take()).batch).toBe(null);
  expect(await consumer.status()).toMatchObject({ pending: 40, leased: 4 });
  await consumer.call("extend", { batch });

  const failed = results.slice(0, 5).map(({ id }) => ({ id, reason: "no" }));
  expect(new Set(failed.map(({ id }) => rangeOf(id, 4))).size).toBeGreaterThan(1);
  expect((await consumer.ask("ack", { batch, failed: [...failed, { id: "stranger" }] })).status).toBe(400);
  expect(await consumer.status()).toMatchObject({ pending: 40, leased: 4, parked: 0 });
  for (const _ of ["once", "again"]) await consumer.call("ack", { batch, failed });
  expect(idsOf(await consumer.parked())).toEqual(idsOf(failed));

  const next = await Promise.all([0, 1, 2, 3].map(() => consumer.take()));
  expect(new Set(next.map(({ range }) => range)).size).toBe(4);
  for (const each of next) expect(each.fence).toBeGreaterThan(fence);
  expect(idsOf([...results, ...next.flatMap((each) => each.results)])).toEqual(IDS);
  for (const each of next) await consumer.call("ack", { batch: each.batch });
  expect(await consumer.call("retry")).toMatchObject({ retried: 5 });
  expect(idsOf(await consumer.drain())).toEqual(idsOf(failed));
});

test("a late ack of a released batch gets 409, and counts in the child that was not leased again", async () => {
  const { db, consumer } = await setUp(IDS);
  const { batch } = await consumer.take();
  await split(db, 2);
  await consumer.call("release", { batch });
  const again = await consumer.take();
  expect(again.attempt).toBe(2);
  expect((await consumer.ask("ack", { batch })).status).toBe(409);
  expect(await consumer.status()).toMatchObject({ pending: again.results.length, leased: 1 });
  for (const never of ["0-3-", "0-4-", "1-1-"]) {
    expect((await consumer.ask("ack", { batch: never + again.batch.slice(-16) })).status).toBe(409);
  }
});

test("a waiting take goes on through the flip, and does not repeat its ack", async () => {
  const { db, consumer } = await setUp(["first"]);
  const { batch } = await consumer.take();
  const waiting = consumer.take({ ack: batch, wait: LONG_WAIT });
  await until(async () => (await consumer.status()).leased === 0);
  // The reset would make a second ack fail.
  await consumer.call("reset", { since: "now" });
  await split(db, 2);
  await db.write(["second"]);
  expect(idsOf((await waiting).results)).toEqual(["second"]);
});

test("consumers that were idle through two splits go on from where they were, and hold trims back", async () => {
  const { db, consumer } = await setUp(IDS);
  const [unused, reset] = [await createConsumer(db, {}, "unused"), await createConsumer(db, {}, "reset")];
  const out = await consumer.take({ limit: 10 });
  await reset.drain();
  const { last_seq: since } = await db.changes({ limit: 30 });
  await reset.call("reset", { since });
  await split(db, 2);
  await split(db, 6);

  const next = await consumer.take({ ack: out.batch });
  await consumer.call("ack", { batch: next.batch });
  expect(idsOf([...out.results, ...next.results, ...(await consumer.drain())])).toEqual(IDS);
  expect(idsOf(await unused.drain())).toEqual(IDS);
  const rest = idsOf((await db.changes({ since })).results);
  expect([rest.length, idsOf(await reset.drain())]).toEqual([10, rest]);
  await unused.call("reset", { since });
  expect(idsOf(await unused.drain())).toEqual(rest);

  await db.remove(IDS);
  expect((await http.post(`${db.path}/_trim`, { through: "now" })).status).toBe(409);
  for (const each of [consumer, unused, reset]) expect(idsOf(await each.drain())).toEqual(IDS);
  await db.trim();
});

test("busy workers get each change once, in order and under rising fences, and no request fails", async () => {
  const { db, consumer } = await setUp(IDS);
  const latest = new Map();
  let isDone = false;
  async function work() {
    for (let ack; !isDone || ack; ) {
      const { batch, fence, results } = await consumer.take({ limit: 3, wait: 0.05, ack });
      for (const { id, changes } of results) {
        const [before, generation] = [latest.get(id), Number.parseInt(changes[0].rev, 10)];
        expect(fence).toBeGreaterThan(before?.fence ?? 0);
        expect(generation).toBeGreaterThan(before?.generation ?? 0);
        latest.set(id, { fence, generation });
      }
      ack = batch ?? undefined;
    }
  }
  let generation = 1;
  async function writeAndWatch() {
    for (; !isDone; generation++) {
      await db.replace(IDS, { generation });
      expect((await consumer.status()).pending).not.toBe(null);
    }
  }
  async function splitTwice() {
    for (const q of [2, 8]) await split(db, q);
    isDone = true;
  }
  await Promise.all([work(), work(), work(), writeAndWatch(), splitTwice()]).finally(() => {
    isDone = true;
  });
  const last = await consumer.drain();
  const generations = new Map([...latest].map(([id, each]) => [id, each.generation]));
  for (const { id, changes } of last) generations.set(id, Number.parseInt(changes[0].rev, 10));
  expect([...generations.values()]).toEqual(IDS.map(() => generation));
});
