// Follows docs/guides/operations.md, with the commands taken from the page itself.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { COORDINATOR } from "../support/cluster.js";
import { createDatabase, idsOf, makeIds } from "../support/database.js";
import { useCluster, useDir, usePorts, useProcess } from "../support/fixtures.js";
import { BIN, ROOT, run, shardfeed } from "../support/processes.js";

const SECTIONS = readFileSync(join(ROOT, "docs/guides/operations.md"), "utf8").split(/^## /m);
const [BEFORE, AFTER] = [makeIds("before", 40), makeIds("after", 40)];

async function setUp() {
  const cluster = await useCluster();
  const db = await createDatabase(cluster.http, "db");
  await db.write(BEFORE);
  await db.untilReplicated();
  const backups = useDir();

  function follow(heading, node = "node1") {
    const [, script] = /```sh\n(.*?)```/s.exec(SECTIONS.find((section) => section.startsWith(`${heading}\n`)));
    const env = {
      NODE: process.execPath,
      BIN,
      URL: cluster.url,
      SHARDFEED_URL: cluster.url,
      BACKUPS: join(backups, "runs"),
      DB: "db",
      DIR: cluster.dirOf(node),
      PID: String(cluster.processOf(node).pid),
      BACKUP: join(backups, node),
      COORDINATOR_DIR: cluster.dirOf(COORDINATOR),
    };
    return run("bash", ["-uc", `shardfeed() { "$NODE" "$BIN" "$@" || exit; }\n${script}`], { env });
  }
  async function untilRepaired() {
    const isEven = (copies) => copies.every(({ live, current, high }) => live && current && high === copies[0].high);
    const isRepaired = async () => {
      const { ranges } = JSON.parse(await follow("Check that a node is repaired"));
      return Object.values(ranges).map(({ copies }) => isEven(Object.values(copies)));
    };
    await expect.poll(isRepaired).toEqual([true, true, true, true]);
  }
  return { cluster, db, follow, untilRepaired };
}

test("the commands with which the page begins undo a DELETE", async () => {
  const { cluster, db, follow } = await setUp();
  const { last_seq } = await db.changes();
  await db.write(AFTER);
  expect(await follow("Back up")).toMatch(/^db at .*, ok$/m);
  await cluster.http.delete("/db");

  await follow("Restore");

  expect(idsOf((await db.changes({ since: last_seq })).results)).toEqual(AFTER);
});

test("a backup taken under writes holds all that was replicated before it, and no gap", async () => {
  const { cluster, db, follow } = await setUp();
  const written = [];
  let busy = true;
  const writing = (async () => {
    while (busy) written.push((await db.write([`load${written.length}`]))[0].id);
  })();
  await expect.poll(() => written.length).toBeGreaterThan(20);
  await follow("Copy a node's directory");
  busy = false;
  await writing;

  await cluster.killAll();
  await follow("Restore one node");
  await cluster.start("node1");
  await cluster.start(COORDINATOR);
  const held = idsOf((await cluster.http.read("/db/_all_docs")).rows);
  expect(held).toEqual(expect.arrayContaining(BEFORE));

  // A gap would be taken for data that it has, and never be filled.
  await cluster.startAll();
  await db.untilReplicated();
  await Promise.all([cluster.kill("node2"), cluster.kill("node3")]);
  expect(idsOf((await db.changes()).results)).toEqual([...BEFORE, ...written].sort());
});

test("one restored node catches up, rewinds no token, and brings back no deleted database", async () => {
  const { cluster, db, follow, untilRepaired } = await setUp();
  await (await createDatabase(cluster.http, "gone")).write(["doc"]);
  await follow("Copy a node's directory");
  await cluster.http.delete("/gone");
  await db.write(AFTER);
  const { last_seq } = await db.changes();

  await cluster.kill("node1", "SIGTERM");
  await follow("Restore one node");
  await cluster.start("node1");
  await untilRepaired();

  expect(await cluster.http.read("/_all_dbs")).toEqual(["db"]);
  await Promise.all([cluster.kill("node2"), cluster.kill("node3")]);
  expect((await db.changes({ since: last_seq })).results).toEqual([]);
  expect(idsOf((await db.changes()).results)).toEqual([...AFTER, ...BEFORE]);
});

test("every node restored, from backups of different moments, gives the newest of them", async () => {
  const { cluster, db, follow, untilRepaired } = await setUp();
  const { http } = cluster;
  await (await createDatabase(http, "deleted")).write(["doc"]);
  const early = await db.changes();
  await follow("Copy a node's directory", "node1");
  await follow("Copy a node's directory", "node2");
  await db.write(AFTER);
  await untilRepaired();
  await follow("Copy a node's directory", "node3");
  await db.write(makeIds("lost", 40));
  await createDatabase(http, "created");
  await http.delete("/deleted");
  const late = await db.changes();

  await cluster.killAll("SIGTERM");
  for (const node of cluster.nodes) await follow("Restore one node", node);
  await follow("Recover a lost coordinator");
  await cluster.startAll();
  await untilRepaired();
  await db.write(["new"]);

  expect(await http.read("/_all_dbs")).toEqual(["db", "deleted"]);
  expect(idsOf((await db.changes({ since: early.last_seq })).results)).toEqual([...AFTER, "new"]);
  const told = await http.read("/db/_changes", { since: late.last_seq });
  expect(Object.keys(told.rollback)).toHaveLength(4);
  expect(idsOf(told.results)).toContain("new");
});

test("a node replaced at a new address is rebuilt, and can then serve everything alone", async () => {
  const { cluster, db, untilRepaired } = await setUp();
  const { last_seq } = await db.changes();
  await cluster.wipe("node2");
  await db.write(AFTER);

  const [port] = await usePorts(1);
  const args = ["node", "--name", "node2", "--dir", useDir(), "--port", port];
  await useProcess(shardfeed(args, { env: { SHARDFEED_SECRET: cluster.secret } })).printed(/is listening on/);
  await cluster.kill(COORDINATOR, "SIGTERM");
  await cluster.start(COORDINATOR, { connected: false, ports: { node2: port } });
  await untilRepaired();

  await Promise.all([cluster.kill("node1"), cluster.kill("node3")]);
  expect(idsOf((await db.changes({ since: last_seq })).results)).toEqual(AFTER);
  expect(idsOf((await db.changes()).results)).toEqual([...AFTER, ...BEFORE]);
});

test("with most disks lost, empty nodes copy what the survivor holds", async () => {
  const { cluster, db, untilRepaired } = await setUp();
  const early = await db.changes();
  await cluster.kill("node3");
  await db.write(makeIds("lost", 40));
  const late = await db.changes();

  await Promise.all([cluster.wipe("node1"), cluster.wipe("node2")]);
  await cluster.startAll();
  await untilRepaired();
  await db.write(AFTER);

  expect(idsOf((await db.changes()).results)).toEqual([...AFTER, ...BEFORE]);
  expect(idsOf((await db.changes({ since: early.last_seq })).results)).toEqual(AFTER);
  const told = await cluster.http.read("/db/_changes", { since: late.last_seq });
  expect(Object.keys(told.rollback)).toHaveLength(4);
  expect(idsOf(told.results)).toEqual(expect.arrayContaining(AFTER));
});
