// A take that carries an ack, which the coordinator may store in one write with the next lease.
import { expect, test } from "vitest";
import { createDatabase } from "../support/database.js";
import { sharedCluster } from "../support/shared-cluster.js";

async function consumerOf(name, q, count) {
  const { http } = await sharedCluster();
  const db = await createDatabase(http, name, { q });
  await db.write(Array.from({ length: count }, (_, index) => ({ _id: `doc${index}` })));
  await db.untilReplicated();
  const path = `/${name}/_consumers/work`;
  await http.put(path, { since: 0, lease: "10m" });
  return { take: (ack) => http.post(`${path}/_take`, { limit: 1, ack }), status: () => http.read(path) };
}

test("each take acks the batch before it, once, and a stale ack takes nothing", async () => {
  const { take, status } = await consumerOf("ack-and-take", 1, 3);
  const first = (await take()).body;
  const second = (await take(first.batch)).body;
  expect(second.fence).toBeGreaterThan(first.fence);
  expect((await take(first.batch)).body.batch).toBe(null);
  expect(await status()).toMatchObject({ pending: 2, leased: 1 });

  const third = (await take(second.batch)).body;
  expect((await take(third.batch)).body.batch).toBe(null);
  expect(await status()).toMatchObject({ pending: 0, leased: 0 });
  expect(new Set([first, second, third].map(({ results }) => results[0].id)).size).toBe(3);
  expect((await take(first.batch)).status).toBe(409);
});

test("a lone worker that acks with its takes visits every range in turn", async () => {
  const { take } = await consumerOf("ack-in-turn", 4, 60);
  const ranges = new Set();
  for (let turn = 0, batch; turn < 4; turn++) {
    const { body } = await take(batch);
    ranges.add(body.range);
    batch = body.batch;
  }
  expect(ranges.size).toBe(4);
});
