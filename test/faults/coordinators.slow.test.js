// Coordinators that are paused, or that disagree about which copy owns a range.
import { setTimeout as sleep } from "node:timers/promises";
import { expect, onTestFinished, test } from "vitest";
import { COORDINATOR, until } from "../support/cluster.js";
import { createDatabase } from "../support/database.js";
import { useCluster, useMachines } from "../support/fixtures.js";
import { startHalfBlindCoordinator } from "../support/second-coordinator.js";

test("a write in flight while the coordinator is paused for 5 s is retried, and stored once", async (context) => {
  const cluster = await useMachines(context, { disks: true });
  const { machines, nodes } = cluster;
  const db = await createDatabase(cluster.http, "db", { q: 1, n: 3 });
  for (const node of nodes) machines.hangDisk(node);
  const written = db.write(["doc"]);
  await until(() => nodes.every((node) => machines.syncs(node, "begun") > machines.syncs(node, "done")));
  cluster.freeze(COORDINATOR);
  await sleep(5000);
  for (const node of nodes) machines.mendDisk(node);
  cluster.thaw(COORDINATOR);
  const [{ rev }] = await written;
  expect((await db.changes()).results).toMatchObject([{ id: "doc", changes: [{ rev }] }]);
});

test("two coordinators that reach different nodes share one owner, and each reads the other's writes", async () => {
  const cluster = await useCluster();
  const db = await createDatabase(cluster.http, "db", { q: 1, n: 3 });
  await db.write(["doc"]);
  const second = await startHalfBlindCoordinator(cluster);
  onTestFinished(second.stop);
  for (let turn = 0; turn < 40; turn++) {
    const http = turn % 2 === 0 ? second.http : cluster.http;
    const doc = await http.read("/db/doc");
    expect(doc.turn).toBe(turn > 0 ? turn - 1 : undefined);
    expect((await http.put("/db/doc", { ...doc, turn })).status).toBe(201);
  }
  expect(Object.values(await db.ranges())[0].failover_log.length).toBeLessThanOrEqual(4);
});
