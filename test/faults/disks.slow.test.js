// A node whose syncs hang or crawl while its heartbeats go on. The bounds in time are in `npm run chaos`.
import { expect, test } from "vitest";
import { COORDINATOR, until } from "../support/cluster.js";
import { createDatabase, idsOf, makeIds } from "../support/database.js";
import { useMachines } from "../support/fixtures.js";
import { shardfeed } from "../support/processes.js";

async function useRange(context) {
  const cluster = await useMachines(context, { disks: true });
  const db = await createDatabase(cluster.http, "db", { q: 1, n: 3 });
  const [{ rev }] = await db.write(["first"]);
  await db.untilReplicated();
  const [{ owner }] = Object.values(await db.ranges());
  return { cluster, http: cluster.http, machines: cluster.machines, db, owner, rev };
}

test("with the owner's disk hung, everything is served, and the node says why it stands aside", async (context) => {
  const { cluster, http, machines, db, owner } = await useRange(context);
  const { last_seq: since } = await db.changes();
  const listening = db.changes({ feed: "longpoll", since });
  machines.hangDisk(owner);

  const photo = { headers: { "content-type": "image/png" }, body: Buffer.alloc(700_000, "p") };
  expect((await http.request("PUT", "/db/photo/p.png", photo)).status).toBe(201);
  await db.write(["second"]);
  const [read, listed, fed] = await Promise.all([
    http.get("/db/second"),
    http.read("/db/_all_docs"),
    db.changes({ since }),
  ]);
  expect(read.status).toBe(200);
  expect(idsOf(listed.rows)).toEqual(["first", "photo", "second"]);
  expect(idsOf(fed.results)).toEqual(["photo", "second"]);
  expect(idsOf((await listening).results)).toContain("photo");
  await (await createDatabase(http, "other")).write(makeIds("doc", 20));
  expect((await http.put("/db/third", {}, { w: 3 })).status).toBe(202);

  expect(cluster.output(owner)).toContain("the disk is stalled");
  expect((await machines.get(owner, "/_ready")).body.reason).toContain("The disk is stalled");
  expect(await machines.metric(owner, "disk_stalled")).toBe(1);
  expect(await machines.metric(COORDINATOR, `node_disk_stalled{node="${owner}"}`)).toBe(1);
  const status = await shardfeed(["status", "--url", cluster.url]).ended();
  expect(status.code).not.toBe(0);
  expect(status.stderr).toContain(`Stalled disk: ${owner}`);
  expect(Object.values(await db.ranges())[0].owner).not.toBe(owner);

  machines.mendDisk(owner);
  await until(async () => (await machines.get(owner, "/_ready")).status === 200);
  await db.untilReplicated();
  expect(idsOf((await db.changes({ since })).results)).toEqual(["photo", "second", "third"]);
});

test("two updates of one revision, on either side of that failover, have one winner", async (context) => {
  const { http, machines, db, owner, rev } = await useRange(context);
  machines.hangDisk(owner);
  await db.write(["stuck"]);
  // It needs all three disks, so it is still open when the range changes hands.
  const early = http.put("/db/first", { _rev: rev, by: "early" }, { w: 3 });
  await until(async () => (await http.read("/db/first")).by === "early");
  await until(async () => (await machines.metric(owner, "disk_stalled")) === 1);
  expect((await http.put("/db/first", { _rev: rev, by: "late" })).status).toBe(409);
  expect((await early).body.ok).toBe(true);

  machines.mendDisk(owner);
  await db.untilReplicated();
  expect(await http.read("/db/first", { conflicts: true })).toEqual({
    _id: "first",
    _rev: (await early).body.rev,
    by: "early",
  });
});

test("when every disk is slow, nothing fails and no node stands aside", async (context) => {
  const { cluster, machines, db } = await useRange(context);
  for (const node of cluster.nodes) machines.slowDisk(node, 1700);
  await db.write(["second"]);
  expect(idsOf((await db.changes()).results)).toEqual(["first", "second"]);
  await cluster.restart(COORDINATOR);
  await db.trim();
  expect(cluster.output()).not.toContain("stalled");
  expect(Object.values(await db.ranges())[0].failover_log).toHaveLength(1);
});
