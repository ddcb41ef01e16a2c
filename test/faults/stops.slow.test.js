// A node must never commit half of a change, and must mend the halves that release 0.1.0 could leave when it stopped.
import { openLevelStore } from "@shardfeed/node";
import { expect, test } from "vitest";
import { readAll } from "../../packages/node/dist/storage/store.js";
import { createDatabase, idsOf } from "../support/database.js";
import { useCluster } from "../support/fixtures.js";
import { BIN } from "../support/processes.js";

const OLD_IDENTITY = JSON.stringify({ version: 2, name: "node1" });
/** What a commit writes last: the copy's state, its bitmaps, its channels' clocks and its new sweeps. */
const WRITTEN_LAST = ["~copy.", "10.h", "10.k", "10.s"];

async function withStore(cluster, node, use) {
  const store = await openLevelStore(cluster.dirOf(node));
  return use(store).finally(() => store.close());
}

async function read(store, prefixes) {
  const found = new Map();
  for (const prefix of prefixes)
    for (const [name, text] of await readAll(store, prefix)) found.set(prefix + name, text);
  return found;
}

/** Runs `change` on a lone node, and then takes back what that wrote last. `edit` may alter the state that is left. */
async function tear(cluster, change, edit = () => {}) {
  await cluster.kill("node1", "SIGTERM");
  const before = await withStore(cluster, "node1", (store) => read(store, WRITTEN_LAST));
  await cluster.start("node1");
  await change();
  await cluster.kill("node1", "SIGTERM");
  await withStore(cluster, "node1", async (store) => {
    const after = await read(store, WRITTEN_LAST);
    const [key] = before.keys();
    const state = JSON.parse(before.get(key));
    edit(state, JSON.parse(after.get(key)));
    const cleared = [...after.keys()].map((each) => [each, undefined]);
    await store.write(new Map([...cleared, ...before, [key, JSON.stringify(state)], ["!identity", OLD_IDENTITY]]));
  });
  await cluster.start("node1");
}

async function useLoneNode() {
  const cluster = await useCluster({ nodes: 1 });
  const db = await createDatabase(cluster.http, "db", { q: 1, n: 1 });
  await db.write(["kept", "deleted"]);
  const { last_seq: since } = await db.changes();
  await db.remove(["deleted"]);
  return { cluster, db, since };
}

test("a sweep whose key was deleted without its count is passed over", async () => {
  const { cluster, db } = await useLoneNode();
  await db.trim();
  await tear(
    cluster,
    () => {},
    (state) => state.sweepFirst--,
  );
  await db.remove(["kept"]);
  await db.trim();
  expect((await db.changes()).results).toEqual([]);
  expect(cluster.output()).not.toContain('"level":"error"');
});

test("tombstones that were purged without their bitmap are forgotten, and an old reader is told", async () => {
  const { cluster, db, since } = await useLoneNode();
  await tear(
    cluster,
    () => db.trim(),
    (state, later) => Object.assign(state, { trimmed: later.trimmed }),
  );
  expect(idsOf((await db.changes()).results)).toEqual(["kept"]);
  expect(await cluster.http.read("/db")).toMatchObject({ doc_count: 1, doc_del_count: 0 });
  expect((await cluster.http.get("/db/_changes", { since })).status).toBe(410);
});

test("an entry that was stored without the copy's clock is taken in", async () => {
  const { cluster, db } = await useLoneNode();
  const { last_seq: since } = await db.changes();
  await tear(cluster, () => db.write([{ _id: "late", channels: ["red"] }]));
  expect(idsOf((await db.changes({ since })).results)).toEqual(["late"]);
  expect(idsOf((await db.changes({ channels: "red" })).results)).toEqual(["late"]);
  expect((await cluster.http.read("/db")).doc_count).toBe(2);
});

test.each(["node1", "node2"])("an exception in the middle of a change stops %s before its commit", async (node) => {
  const cluster = await useCluster();
  const db = await createDatabase(cluster.http, "db", { q: 1, n: 3 });
  await cluster.kill(node);
  // The preloaded script patches a built module, of which the bundle has its own copy.
  cluster.bin = BIN;
  await cluster.start(node, {
    env: { NODE_OPTIONS: `--import ${new URL("../support/break-append.js", import.meta.url)}` },
  });
  await db.write(["first"]);
  await db.untilReplicated();
  await db.write(["poison"]);

  const { code, stderr } = await cluster.processOf(node).ended();
  expect(code).toBe(1);
  expect(stderr).toContain("a planted fault");
  const entries = await withStore(cluster, node, (store) => read(store, ["10.e"]));
  expect([...entries.values()].map((text) => text.split("\t")[5])).toEqual(['"first"']);
  await cluster.start(node);
  await db.untilReplicated();
  expect(idsOf((await db.changes()).results)).toEqual(["first", "poison"]);
});
