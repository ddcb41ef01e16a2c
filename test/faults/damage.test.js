import { cpSync, renameSync, rmSync } from "node:fs";
import { expect, test } from "vitest";
import { COORDINATOR, until } from "../support/cluster.js";
import { damage, damageCases, filler } from "../support/damage.js";
import { createDatabase, makeIds } from "../support/database.js";
import { useCluster } from "../support/fixtures.js";

const ROUNDS = Number(process.env.DAMAGE_ROUNDS ?? 1);
const TIMEOUT_MS = 60_000 * ROUNDS;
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

async function keepBackup(cluster) {
  const dir = cluster.dirOf("node1");
  await cluster.kill("node1");
  cpSync(dir, `${dir}.good`, { recursive: true });
  return async () => {
    await cluster.wipe("node1");
    await cluster.untilLive();
    cpSync(`${dir}.good`, dir, { recursive: true });
  };
}

test("a lone node that was damaged while stopped serves the right data, or says what to do", {
  timeout: TIMEOUT_MS,
}, async () => {
  const cluster = await useCluster({ nodes: 1 });
  const db = await fill(cluster, { q: 2, n: 1 });
  const content = await contentOf(db);
  const restore = await keepBackup(cluster);
  for (const each of damageCases(ROUNDS)) {
    await restore();
    const what = damage(cluster.dirOf("node1"), each);
    await cluster.start("node1").catch(() => undefined);
    if (cluster.isRunning("node1")) expect(await contentOf(db), what).toEqual(content);
    else expectAdvice(cluster, what);
  }
});

test("while a running node is damaged every answer is right, and the advice mends it", {
  timeout: TIMEOUT_MS,
}, async () => {
  const cluster = await useCluster();
  const db = await fill(cluster, { q: 3, n: 3 });
  const dir = cluster.dirOf("node1");
  let stopped = 0;
  for (const each of damageCases(ROUNDS, ["table", "log", "manifest"])) {
    await db.write([`round${each.seed}`]);
    await db.untilReplicated();
    const content = await contentOf(db);
    const what = damage(dir, each);
    expect(await contentOf(db), what).toEqual(content);
    if (each.kind === "table" && each.harm !== "delete") {
      await cluster.processOf("node1").ended();
      stopped++;
    } else {
      // The node has all this in memory, so only its next start can tell.
      await cluster.restart("node1").catch(() => undefined);
    }
    expect(await contentOf(db), what).toEqual(content);
    if (cluster.isRunning("node1")) continue;
    expectAdvice(cluster, what);
    rmSync(dir, { recursive: true });
    await cluster.start("node1");
    await db.untilReplicated();
    await cluster.restart("node1");
  }
  expect(stopped).toBe(3 * ROUNDS);
  await db.untilReplicated();
  const content = await contentOf(db);
  await Promise.all([cluster.kill("node2"), cluster.kill("node3")]);
  expect(await contentOf(db)).toEqual(content);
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
