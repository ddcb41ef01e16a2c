// A coordinator that has lost its directory learns the databases back from the nodes.
import { expect, test } from "vitest";
import { COORDINATOR } from "../support/cluster.js";
import { createDatabase, idsOf, makeIds } from "../support/database.js";
import { useCluster } from "../support/fixtures.js";

test("a coordinator that lost its directory adopts the databases, the server's uuid and the tokens", async () => {
  const cluster = await useCluster();
  const { http } = cluster;
  const db = await createDatabase(http, "db");
  const single = await createDatabase(http, "single", { q: 1, n: 1 });
  await db.write(makeIds("doc", 20));
  await single.write(["only"]);
  const { results, last_seq } = await db.changes();
  const paths = ["/", "/_all_dbs", "/db/_shards", "/single/_shards", "/db/_all_docs", "/single/only"];
  const describe = () => Promise.all(paths.map((path) => http.read(path)));
  const before = await describe();
  expect(before[0].uuid).toMatch(/^[0-9a-f]{32}$/);

  await cluster.wipe(COORDINATOR);
  await cluster.start(COORDINATOR, { connected: false });

  // Asked at once: it must not take the name for a new database.
  expect((await http.put("/db")).status).toBe(412);
  expect(await describe()).toEqual(before);
  for (const [index, { seq }] of results.entries()) {
    expect(idsOf((await db.changes({ since: seq })).results)).toEqual(idsOf(results.slice(index + 1)));
  }
  await db.write(["after"]);
  expect(idsOf((await db.changes({ since: last_seq })).results)).toEqual(["after"]);
});

test("a deleted database stays deleted, though a node missed the drop record and the coordinator lost it", async () => {
  const cluster = await useCluster();
  const { http } = cluster;
  for (const name of ["gone", "reused"]) await (await createDatabase(http, name)).write(["old"]);
  await cluster.kill("node1");
  for (const name of ["gone", "reused"]) expect((await http.delete(`/${name}`)).status).toBe(200);
  const reused = await createDatabase(http, "reused");
  await reused.write(["new"]);

  // The node that still has both databases is the first to be heard.
  await cluster.killAll();
  await cluster.wipe(COORDINATOR);
  await cluster.start("node1");
  await cluster.start(COORDINATOR);
  await cluster.startAll();

  expect(await http.read("/_all_dbs")).toEqual(["reused"]);
  expect((await http.get("/gone/old")).status).toBe(404);
  await reused.untilReplicated();
  expect(idsOf((await reused.changes()).results)).toEqual(["new"]);
});

test("a new coordinator creates nothing until most nodes have said what they hold", async () => {
  const cluster = await useCluster();
  await cluster.kill("node1");
  await (await createDatabase(cluster.http, "db")).write(["doc"]);

  await cluster.killAll();
  await cluster.wipe(COORDINATOR);
  await cluster.start("node1");
  await cluster.start(COORDINATOR);
  expect((await cluster.http.put("/db")).status).toBe(503);

  await cluster.start("node2");
  expect((await cluster.http.get("/db/doc")).status).toBe(200);
});
