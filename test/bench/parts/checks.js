// What the store's checks cost, beside the same calls on a bare LevelDB.
//
//   node test/bench/parts/checks.js
import { randomBytes } from "node:crypto";
import { readdirSync, rmSync, statSync } from "node:fs";
import { join } from "node:path";
import { openLevelStore } from "@shardfeed/node";
import { Level } from "level";
import { makeTempDir, removeTempDir } from "../../support/processes.js";
import { quantile } from "../measure.js";

const BATCHES = 300;
const BATCH_VALUES = 1000;
const keyOf = (batch, index) => `${String(batch).padStart(4, "0")}.${String(index).padStart(4, "0")}`;
const keysOf = (batch) => Array.from({ length: BATCH_VALUES }, (_, index) => keyOf(batch, index));

async function openBare(dir) {
  const db = new Level(dir);
  await db.open();
  return {
    get: (key) => db.getSync(key),
    values: ({ gte, lt, bytesMax }) => db.values({ gte, lt, highWaterMarkBytes: bytesMax }).all(),
    write(changes) {
      const batch = db.batch();
      for (const [key, value] of changes) batch.put(key, value);
      return batch.write({ sync: true });
    },
    close: () => db.close(),
  };
}

/** The tenth percentile of the process's CPU time for one value, which leaves out the batches that met a compaction. */
async function microsecondsOf(prepare) {
  const times = [];
  for (let batch = 0; batch < BATCHES; batch++) {
    const step = prepare(batch);
    const before = process.cpuUsage();
    await step();
    const { user, system } = process.cpuUsage(before);
    times.push((user + system) / BATCH_VALUES);
  }
  return `${quantile(times, 0.1).toFixed(1)} µs`;
}

async function measure(open, dir) {
  const store = await open(dir);
  const writing = await microsecondsOf((batch) => {
    const changes = new Map(keysOf(batch).map((key) => [key, randomBytes(200).toString("hex")]));
    return () => store.write(changes);
  });
  const scanning = await microsecondsOf((batch) => {
    const range = { gte: keyOf(batch, 0), lt: keyOf(batch + 1, 0), limit: BATCH_VALUES + 1, bytesMax: 2 ** 24 };
    return () => store.values(range);
  });
  const lookingUp = await microsecondsOf((batch) => {
    const keys = keysOf(batch);
    return () => keys.map((key) => store.get(key));
  });
  await store.close();
  const bytes = readdirSync(dir).reduce((sum, name) => sum + statSync(join(dir, name)).size, 0);
  const reopen = async () => {
    const began = performance.now();
    const reopened = await open(dir);
    const took = `${Math.round(performance.now() - began)} ms for ${Math.round(bytes / 1e6)} MB`;
    await reopened.close();
    return took;
  };
  const opening = await reopen();
  // Without this file the store checks the order of versions, as it does after release 0.1.0 has opened it.
  rmSync(join(dir, "ORDERED"), { force: true });
  return { writing, scanning, lookingUp, opening, openingUnmarked: await reopen() };
}

const dir = makeTempDir();
try {
  console.table({
    without: await measure(openBare, join(dir, "bare")),
    with: await measure(openLevelStore, join(dir, "checked")),
  });
} finally {
  removeTempDir(dir);
}
