// A network partition with a coordinator on each side, and what readers are told once it heals.
import { text } from "node:stream/consumers";
import { expect, onTestFinished, test } from "vitest";
import { Client, COORDINATOR, until } from "../support/cluster.js";
import { createDatabase, idsOf, makeIds } from "../support/database.js";
import { useCluster, useDir, usePorts, useProcess } from "../support/fixtures.js";
import { shardfeed } from "../support/processes.js";
import { startProxy } from "../support/proxy.js";
import { sharedCluster } from "../support/shared-cluster.js";

const seesOnly = (http, nodes) =>
  until(async () => (await http.read("/_membership")).all_nodes.join() === nodes.join(), { what: `only ${nodes}` });

/** A second coordinator, with an empty directory, that reaches each node on the given port. */
async function startCoordinator(cluster, port, nodePorts) {
  const nodes = cluster.nodes.flatMap((node, index) => ["--node", `${node}=127.0.0.1:${nodePorts[index]}`]);
  const args = ["coordinator", "--dir", useDir(), "--port", port, ...nodes];
  await useProcess(shardfeed(args, { env: { SHARDFEED_SECRET: cluster.secret } })).printed(/is listening on/);
  const http = new Client(`http://127.0.0.1:${port}`);
  await seesOnly(http, cluster.nodes);
  return http;
}

/** Leaves the cluster's coordinator with node1 and node2, and gives node3 one of its own. */
async function partition(cluster, db) {
  const [port, ...proxyPorts] = await usePorts(4);
  const proxies = await Promise.all(cluster.nodes.map((node, at) => startProxy(proxyPorts[at], cluster.portOf(node))));
  onTestFinished(() => Promise.all(proxies.map((proxy) => proxy.close())));
  const [toNode1, toNode2, toNode3] = proxies;

  const minority = await startCoordinator(cluster, port, [toNode1.port, toNode2.port, cluster.portOf("node3")]);
  expect(await minority.read("/_all_dbs")).toEqual(["db"]);
  toNode1.cut();
  toNode2.cut();
  // Nodes use the addresses that they heard last, and node3 calls nobody: now all that reaches it goes by the proxy.
  await cluster.kill(COORDINATOR);
  await cluster.start(COORDINATOR, { ports: { node3: toNode3.port } });
  await db.untilReplicated();
  toNode3.cut();
  await Promise.all([seesOnly(cluster.http, ["node1", "node2"]), seesOnly(minority, ["node3"])]);

  async function heal() {
    for (const proxy of proxies) proxy.heal();
    await Promise.all([cluster.untilLive(), seesOnly(minority, cluster.nodes)]);
    await db.untilReplicated();
  }
  return { minority, heal };
}

/** Writes the documents through one side, and reads that side's feed on from `since`. */
async function writeOn(http, docs, status, since) {
  const answer = await http.post("/db/_bulk_docs", { docs });
  expect(answer.status).toBe(status);
  const page = await http.read("/db/_changes", { since });
  expect(idsOf(page.results)).toEqual(docs.map(({ _id }) => _id).sort());
  return { revs: new Map(answer.body.map(({ id, rev }) => [id, rev])), since: page.last_seq };
}

test("with a coordinator on each side of a partition, both sides' writes survive as conflicts", async () => {
  const cluster = await useCluster();
  const db = await createDatabase(cluster.http, "db");
  const shared = await db.write(makeIds("shared", 20));
  const { last_seq } = await db.changes();
  const { minority, heal } = await partition(cluster, db);

  const docsOf = (side) => [
    ...shared.map(({ id, rev }) => ({ _id: id, _rev: rev, side })),
    ...makeIds(side, 10).map((_id) => ({ _id })),
  ];
  const major = await writeOn(cluster.http, docsOf("major"), 201, last_seq);
  const minor = await writeOn(minority, docsOf("minor"), 202, last_seq);
  expect((await minority.read("/db/_changes", { since: last_seq, durable: true })).results).toEqual([]);
  expect((await cluster.http.get("/db/minor1")).status).toBe(404);
  expect((await minority.get("/db/major1")).status).toBe(404);

  await heal();

  const leaves = Object.fromEntries(shared.map(({ id }) => [id, [major.revs.get(id), minor.revs.get(id)].sort()]));
  for (const http of [cluster.http, minority]) {
    for (const { id } of shared) {
      const { _rev, _conflicts = [] } = await http.read(`/db/${id}`, { conflicts: true });
      expect([_rev, ..._conflicts].sort()).toEqual(leaves[id]);
      expect((await http.read(`/db/${id}`, { rev: major.revs.get(id) })).side).toBe("major");
      expect((await http.read(`/db/${id}`, { rev: minor.revs.get(id) })).side).toBe("minor");
    }
    // Each side's reader gets the other side's documents and the conflicts, from either coordinator.
    for (const [reader, otherSide, other] of [
      [major, "minor", minor],
      [minor, "major", major],
    ]) {
      const theirs = Object.fromEntries(makeIds(otherSide, 10).map((id) => [id, [other.revs.get(id)]]));
      const lastRows = async () => {
        const { results, rollback } = await http.read("/db/_changes", { since: reader.since, style: "all_docs" });
        const rows = results.map(({ id, changes }) => [id, changes.map(({ rev }) => rev).sort()]);
        return { rollback, rows: Object.fromEntries(rows) };
      };
      await expect.poll(lastRows).toEqual({ rows: { ...leaves, ...theirs } });
    }
  }
});

test("a quiet listener whose last rows were lost is sent away to be told, once every copy is back", async () => {
  const cluster = await sharedCluster();
  const db = await createDatabase(cluster.http, "db", { q: 1, n: 3 });
  await db.write(["kept"]);
  await db.untilReplicated();
  await Promise.all(["node2", "node3"].map((node) => cluster.kill(node)));
  await db.write(["lost"], { status: 202 });
  const { last_seq: since } = await db.changes();
  await cluster.wipe("node1");
  await Promise.all(["node1", "node2"].map((node) => cluster.start(node)));
  await until(async () => Object.values(await db.ranges())[0].copies.node1.current);

  const response = await cluster.http.open("GET", `/db/_changes?feed=continuous&since=${since}&timeout=60000`);
  expect(response.headers["x-shardfeed-rollback"]).toBeUndefined();
  await cluster.start("node3");
  const ending = JSON.parse(await text(response));
  expect(ending.pending).toBe(1);
  expect((await cluster.http.read("/db/_changes", { since: ending.last_seq })).rollback).toEqual({
    "00000000-ffffffff": 1,
  });
});
