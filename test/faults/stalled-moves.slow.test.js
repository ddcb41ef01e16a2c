// A move that cannot finish does not hold up the other moves.
import { once } from "node:events";
import { connect, createServer } from "node:net";
import { expect, onTestFinished, test } from "vitest";
import { COORDINATOR, prepareCluster, until } from "../support/cluster.js";
import { createDatabase, idsOf, makeIds } from "../support/database.js";
import { stopAfterTest, usePorts } from "../support/fixtures.js";
import { canShimSyncs, Machines } from "../support/machines.js";
import { copiesOf, startWithSpares } from "../support/members.js";

const untilStatus = ({ http }, holds) =>
  until(async () => [await http.read("/_cluster")].find(holds), { what: String(holds) });

/** Forwards a loopback port. While it is shut, the connections that it has go on, and new ones are refused. */
async function useGate(targetPort) {
  const [port] = await usePorts(1);
  const gate = { port, shut: false };
  const server = createServer((caller) => {
    if (gate.shut) return caller.destroy();
    const callee = connect(targetPort, "127.0.0.1");
    for (const socket of [caller, callee]) socket.on("error", () => [caller, callee].map((each) => each.destroy()));
    caller.pipe(callee).pipe(caller);
  });
  await once(server.listen(port, "127.0.0.1"), "listening");
  onTestFinished(() => void server.close());
  return gate;
}

test("a move that is stalled after its swap holds up neither another range nor a node's removal", async () => {
  const cluster = stopAfterTest(await prepareCluster({ nodes: 5 }));
  const { http } = cluster;
  // The last node calls no other, and only the coordinator gets to it before the gate shuts.
  const gate = await useGate(cluster.portOf("node5"));
  const given = ["node1", "node2", "node3", "node5"];
  const start = (name) =>
    cluster.start(name, { connected: false, given, ports: name === COORDINATOR ? { node5: gate.port } : {} });
  await Promise.all([COORDINATOR, "node5"].map(start));
  await cluster.untilLive(["node5"]);
  gate.shut = true;
  await Promise.all(cluster.nodes.slice(0, 4).map(start));
  await cluster.untilLive(given);
  const db = await createDatabase(http, "db", { q: 2, n: 2 });
  const shards = async () => Object.values((await http.read("/db/_shards")).shards).map((nodes) => nodes.join());
  expect(await shards()).toEqual(["node1,node3", "node2,node5"]);
  const ids = makeIds("doc", 200);
  expect((await http.post("/db/_bulk_docs", { docs: ids.map((_id) => ({ _id })) })).status).toBe(202);

  await http.put("/_cluster/nodes/node4", { address: `127.0.0.1:${cluster.portOf("node4")}` });
  await http.delete("/_cluster/nodes/node2");
  await untilStatus(cluster, ({ move }) => move?.phase === "handing over");
  await http.delete("/_cluster/nodes/node1");
  const status = await untilStatus(cluster, (now) => !("node1" in copiesOf(now)));
  const stalled = { database: "db", from: "node2", to: "node4", phase: "handing over" };
  expect(status).toMatchObject({ busy: true, move: stalled, waiting_for: "node5 to catch up" });
  expect(status.moves).toEqual([{ ...status.move, waiting_for: "node5 to catch up" }]);
  expect(await shards()).toEqual(["node4,node3", "node4,node5"]);
  // The old copy stays until every copy of the placement holds what it held.
  expect((await db.ranges())[status.move.range].copies.node2).toMatchObject({ live: true, moving: "leaving" });

  gate.shut = false;
  expect(copiesOf(await untilStatus(cluster, ({ busy }) => !busy))).toEqual({ node3: 1, node4: 2, node5: 1 });
  await cluster.kill("node4");
  expect(idsOf((await db.changes()).results)).toEqual(ids.toSorted());
});

test("a dead node's copies are rebuilt past a target whose disk hangs, and the stalled one goes elsewhere", async ({
  skip,
}) => {
  skip(!canShimSyncs());
  const machines = await Machines.prepare({ disks: true });
  const { cluster, nodes, named } = await startWithSpares({ nodes: 5, given: 3, env: machines.env });
  machines.attachTo(cluster);
  onTestFinished(() => cluster.stop());
  const ids = makeIds("doc", 200);
  const dbs = [
    await createDatabase(cluster.http, "a", { q: 2, n: 3 }),
    await createDatabase(cluster.http, "b", { q: 1, n: 3 }),
  ];
  for (const db of dbs) await db.write(ids);
  await nodes("add", named("node4"), named("node5"));
  await cluster.kill("node1");
  await cluster.untilLive();

  machines.hangDisk("node4");
  expect((await cluster.http.post("/_cluster/nodes/node1/replace", {})).status).toBe(202);
  const status = await untilStatus(cluster, (now) => copiesOf(now).node5 >= 2);
  expect(status.moves[0]).toMatchObject({
    to: "node4",
    phase: "copying",
    waiting_for: expect.stringMatching(/^node4 to/),
  });
  const done = await untilStatus(cluster, ({ busy }) => !busy);
  expect(copiesOf(done)).toEqual({ node2: 3, node3: 3, node4: 0, node5: 3 });

  machines.mendDisk("node4");
  await Promise.all(["node2", "node3"].map((node) => cluster.kill(node)));
  for (const db of dbs) expect(idsOf((await db.changes()).results)).toEqual(ids.toSorted());
});
