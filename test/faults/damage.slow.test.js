// Damaged files never cause a wrong answer: a process serves the right data, or stops and says what to do.
// Each case of damage restarts a node up to three times, so each is a test with a time limit of its own.
import { cpSync, renameSync, rmSync } from "node:fs";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { COORDINATOR, startCluster, until } from "../support/cluster.js";
import { damage, damageCases, filler } from "../support/damage.js";
import { createDatabase, makeIds } from "../support/database.js";
import { useCluster } from "../support/fixtures.js";

const ROUNDS = Number(process.env.DAMAGE_ROUNDS ?? 1);
const CASE = "$harm in a $kind file, seed $seed";
const docsOf = (prefix) => makeIds(prefix, 200).map((id) => ({ _id: id, text: filler(id, 400) }));

/** Leaves node1 with data in a table and in its log. */
async function fill(cluster, shape) {
  const db = await createDatabase(cluster.http, "db", shape);
  await db.write(docsOf("a"));
  await db.untilReplicated();
  await cluster.restart("node1");
  for (const prefix of "bc") await db.write(docsOf(prefix));
  await db.untilReplicated();
  return db;
}

/** Every document, by way of the feed and of the index of ids. */
async function contentOf(db) {
  const { results } = await db.changes({ include_docs: true });
  const { rows } = await db.http.read(`${db.path}/_all_docs`, { include_docs: true });
  return { feed: results.map((row) => row.doc).sort((a, b) => (a._id < b._id ? -1 : 1)), rows };
}

function expectAdvice(cluster, what) {
  const { exit, stderr } = cluster.processOf("node1");
  expect(exit, what).toEqual({ code: 1, signal: null });
  expect(stderr, what).toContain(`the data in ${cluster.dirOf("node1")} is damaged`);
  expect(stderr, what).toContain("move the directory away and start the node empty under the same name");
}

describe("a lone node that was damaged while stopped serves the right data, or says what to do", () => {
  let cluster, db, content, dir;
  beforeAll(async () => {
    cluster = await startCluster({ nodes: 1 });
    db = await fill(cluster, { q: 2, n: 1 });
    content = await contentOf(db);
    dir = cluster.dirOf("node1");
    await cluster.kill("node1");
    cpSync(dir, `${dir}.good`, { recursive: true });
  });
  afterAll(() => cluster?.stop());

  test.each(damageCases(ROUNDS))(CASE, async (each) => {
    await cluster.wipe("node1");
    await cluster.untilLive();
    cpSync(`${dir}.good`, dir, { recursive: true });
    const what = damage(dir, each);
    await cluster.start("node1").catch(() => undefined);
    if (cluster.isRunning("node1")) expect(await contentOf(db), what).toEqual(content);
    else expectAdvice(cluster, what);
  });
});

describe("while a running node is damaged every answer is right, and the advice mends it", () => {
  let cluster, db, dir;
  beforeAll(async () => {
    cluster = await startCluster();
    db = await fill(cluster, { q: 3, n: 3 });
    dir = cluster.dirOf("node1");
  });
  afterAll(() => cluster?.stop());

  test.each(damageCases(ROUNDS, ["table", "log", "manifest"]))(CASE, async (each) => {
    await db.write([`round${each.seed}`]);
    await db.untilReplicated();
    const content = await contentOf(db);
    const what = damage(dir, each);
    expect(await contentOf(db), what).toEqual(content);
    if (each.kind === "table" && each.harm !== "delete") {
      // The node must find this by itself, and stop.
      await cluster.processOf("node1").ended();
    } else {
      // The node has all this in memory, so only its next start can tell.
      await cluster.restart("node1").catch(() => undefined);
    }
    expect(await contentOf(db), what).toEqual(content);
    if (cluster.isRunning("node1")) return;
    expectAdvice(cluster, what);
    rmSync(dir, { recursive: true });
    await cluster.start("node1");
    await db.untilReplicated();
    // A start moves the log into a table, which the next case may need.
    await cluster.restart("node1");
  });

  test("afterwards, that node can serve everything alone", async () => {
    await db.untilReplicated();
    const content = await contentOf(db);
    await Promise.all([cluster.kill("node2"), cluster.kill("node3")]);
    expect(await contentOf(db)).toEqual(content);
  });
});

test("a damaged catalog says what to do, and that brings the databases back", async () => {
  const cluster = await useCluster({ nodes: 1 });
  const db = await createDatabase(cluster.http, "db", { q: 1, n: 1 });
  await db.write(docsOf("a"));
  const content = await contentOf(db);
  const dir = cluster.dirOf(COORDINATOR);
  await cluster.kill(COORDINATOR);
  damage(dir, { kind: "log", harm: "flip", seed: 1 });
  await expect(cluster.start(COORDINATOR)).rejects.toThrow(`shardfeed: the catalog in ${dir} is damaged`);
  renameSync(dir, `${dir}.damaged`);
  await cluster.start(COORDINATOR);
  await until(async () => (await cluster.http.get("/db")).status === 200);
  expect(await contentOf(db)).toEqual(content);
});
