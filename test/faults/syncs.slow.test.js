// A write is acknowledged only after a majority has synced it, and a node whose disk fails or fills up says so.
import { setTimeout as sleep } from "node:timers/promises";
import { expect, test } from "vitest";
import { until } from "../support/cluster.js";
import { filler } from "../support/damage.js";
import { createDatabase, idsOf, makeIds } from "../support/database.js";
import { useCluster, useMachines, useProcess } from "../support/fixtures.js";
import { BIN, Process } from "../support/processes.js";

/** Time for an answer to arrive that should not. A slow machine can only make the test more lenient. */
const GRACE_MS = 300;

/** A cluster with one range, whose nodes' sync calls pass through `sync-shim.c`. */
async function useShimmedCluster(context) {
  const cluster = await useMachines(context, { disks: true });
  const db = await createDatabase(cluster.http, "db", { q: 1, n: 3 });
  await db.write(["first"]);
  await db.untilReplicated();
  const [{ owner }] = Object.values(await db.ranges());
  return { cluster, db, machines: cluster.machines, owner, others: cluster.nodes.filter((node) => node !== owner) };
}

test("each 201 follows a sync on a majority, and a bulk write shares its syncs", async (context) => {
  const { cluster, db, machines } = await useShimmedCluster(context);
  const counts = () => cluster.nodes.map((node) => machines.syncs(node, "done"));
  const since = (before) => counts().map((count, index) => count - before[index]);
  const atStart = counts();
  for (const id of makeIds("single", 50)) {
    const before = counts();
    expect((await cluster.http.put(`/db/${id}`, {})).status).toBe(201);
    expect(since(before).filter((count) => count > 0).length).toBeGreaterThanOrEqual(2);
  }
  await db.untilReplicated();
  const singles = since(atStart);
  const beforeBulk = counts();
  await db.write(makeIds("bulk", 1000));
  await db.untilReplicated();
  await context.annotate(`syncs on each node: ${singles} for 50 writes, ${since(beforeBulk)} for 1,000 in bulk`);
  expect(Math.max(...since(beforeBulk))).toBeLessThan(50);
});

test("no answer comes until a majority of the syncs have returned", async (context) => {
  const { cluster, db, machines, owner, others } = await useShimmedCluster(context);
  for (const [first, second, third] of [
    [owner, ...others],
    [others[0], owner, others[1]],
  ]) {
    for (const node of cluster.nodes) machines.hangDisk(node);
    let answer;
    const request = cluster.http.put(`/db/after-${first}`, {}).then((response) => {
      answer = response;
    });
    await until(() => cluster.nodes.every((node) => machines.syncs(node, "begun") > machines.syncs(node, "done")));
    await sleep(GRACE_MS);
    expect(answer, "with no sync").toBeUndefined();
    machines.mendDisk(first);
    await until(() => machines.syncs(first, "begun") === machines.syncs(first, "done"));
    await sleep(GRACE_MS);
    expect(answer, "with one sync of three").toBeUndefined();
    machines.mendDisk(second);
    await request;
    expect(answer.status).toBe(201);
    machines.mendDisk(third);
    await db.untilReplicated();
  }
});

test("a node whose sync fails says why, and its copy does not count", async (context) => {
  const { cluster, db, machines, owner, others } = await useShimmedCluster(context);
  for (const [node, status] of [
    [owner, 201],
    [others[0], 202],
  ]) {
    machines.failDisk(node);
    await db.write([`without-${node}`], { status });
    const { code, stderr } = await cluster.processOf(node).ended();
    expect(code).toBe(1);
    expect(stderr).toContain(`cannot use ${cluster.dirOf(node)}`);
    expect(stderr).toContain("Input/output error");
  }
});

test("a node that runs out of room says why, the others carry on, and it catches up once there is room", async () => {
  const cluster = await useCluster();
  const dir = cluster.dirOf("node1");
  await cluster.kill("node1");
  await cluster.untilLive();
  const command = [process.execPath, BIN, "node", "--name", "node1", "--dir", dir, "--port", cluster.portOf("node1")];
  const env = { SHARDFEED_SECRET: cluster.secret };
  const cramped = useProcess(new Process("bash", ["-c", 'ulimit -f 200 && exec "$@"', "-", ...command], { env }));
  await cluster.untilLive(cluster.nodes);
  const db = await createDatabase(cluster.http, "db");
  const ids = makeIds("doc", 100);
  for (const id of ids) await db.write([{ _id: id, text: filler(id, 4000) }]);

  const { code, stderr } = await cramped.ended();
  expect(code).toBe(1);
  expect(stderr).toContain(`cannot use ${dir}`);
  expect(stderr).toMatch(/File too large.*make room and start the node again/);
  expect(idsOf((await db.changes()).results)).toEqual(ids);

  await cluster.start("node1");
  await db.untilReplicated();
  await Promise.all([cluster.kill("node2"), cluster.kill("node3")]);
  expect(idsOf((await db.changes()).results)).toEqual(ids);
});
