// The disk space that comes back after a trim, a compaction and the deletion of a database.
//
//   node test/bench/parts/disk.js [DOCUMENTS]
import { readdirSync, statSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { startCluster, until } from "../../support/cluster.js";
import { createDatabase, makeIds } from "../../support/database.js";
import { noise } from "../../support/revisions.js";

const BATCH = 1000;
const REVISIONS = 4;

/** Each makes garbage, and returns the step that should free it. */
export const CASES = {
  async "90% deleted, then `_trim`"(db, ids) {
    await fill(db, ids, 0);
    await db.remove(ids.slice(ids.length / 10));
    return () => db.trim();
  },
  async "Written four times, then `_compact`"(db, ids) {
    for (let round = 0; round < REVISIONS; round++) await fill(db, ids, round);
    return () => db.http.post(`${db.path}/_compact`, {});
  },
  async "The database deleted"(db, ids) {
    await fill(db, ids, 0);
    return () => db.http.delete(db.path);
  },
};

/** Bodies of 1 KB that do not compress. */
async function fill(db, ids, round) {
  for (let at = 0; at < ids.length; at += BATCH) {
    const { rows } = (await db.http.post(`${db.path}/_all_docs`, { keys: ids.slice(at, at + BATCH) })).body;
    const textOf = (id) => noise(id + round, 750).toString("base64");
    await db.write(rows.map(({ key, value }) => ({ _id: key, _rev: value?.rev, channels: "a", text: textOf(key) })));
  }
}

function bytesIn(dir) {
  const sizeOf = (name) => statSync(join(dir, name), { throwIfNoEntry: false })?.size ?? 0;
  return readdirSync(dir, { recursive: true }).reduce((sum, name) => sum + sizeOf(name), 0);
}

/** The bytes in a node's directory before and after a case's step. Waits until they have halved, or gives up. */
export async function measure(name, count) {
  const cluster = await startCluster({ nodes: 1 });
  try {
    const db = await createDatabase(cluster.http, "db", { q: 4, n: 1 });
    const free = await CASES[name](db, makeIds("doc", count));
    const bytes = () => bytesIn(cluster.dirOf("node1"));
    const before = bytes();
    await free();
    await until(async () => !(await cluster.http.get(db.path)).body.compact_running);
    let [after, steady] = [before, 0];
    const isSettled = () => {
      const now = bytes();
      steady = now === after ? steady + 1 : 0;
      after = now;
      return after < before / 2 && steady >= 25;
    };
    await until(isSettled, { timeoutMs: 15_000 }).catch(() => undefined);
    return { before, after };
  } finally {
    await cluster.stop();
  }
}

if (process.argv[1] === fileURLToPath(import.meta.url)) {
  const megabytes = (bytes) => `${(bytes / 1e6).toFixed(2)} MB`;
  for (const name of Object.keys(CASES)) {
    const { before, after } = await measure(name, Number(process.argv[2] ?? 20_000));
    console.log(`| ${name} | ${megabytes(before)} | ${megabytes(after)} |`);
  }
}
