// Measures how long a store's commits take while it also reads, clears or compacts.
//
//   node test/bench/parts/commits.js [CHECKOUT]
//
// CHECKOUT is another built copy of the project, whose store is measured alternately with this one's.
import { randomBytes } from "node:crypto";
import { join, resolve } from "node:path";
import { makeTempDir, ROOT, removeTempDir } from "../../support/processes.js";
import { quantile } from "../measure.js";

const ROUNDS = 5;
const KEYS = 100_000;
const READ_MS = 700;
const READERS = 8;
const OLD = { gte: "old.", lt: "old/" };
const randomBatch = (prefix, first, count) =>
  new Map(Array.from({ length: count }, (_, index) => [prefix + (first + index), randomBytes(200).toString("hex")]));

async function repeat(action) {
  const end = performance.now() + READ_MS;
  const reader = async () => {
    while (performance.now() < end) await action();
  };
  await Promise.all(Array.from({ length: READERS }, reader));
}

const LOADS = {
  nothing: () => new Promise((done) => setTimeout(done, READ_MS)),
  scans: (store) => repeat(() => store.values({ ...OLD, limit: 200, bytesMax: 2 ** 20 })),
  "look-ups": (store) => repeat(() => store.getBytes("old.5")),
  compact: (store) => store.compact(OLD),
  clear: (store) => store.clear(OLD),
};

async function measure(checkout, samples) {
  const { openLevelStore } = await import(resolve(checkout, "packages/node/dist/storage/level-store.js"));
  const dir = makeTempDir();
  const store = await openLevelStore(join(dir, "store"));
  try {
    for (let first = 0; first < KEYS; first += 5000) await store.write(randomBatch("old.", first, 5000));
    for (const [name, load] of Object.entries(LOADS)) {
      samples[name] ??= { commits: [], loads: [] };
      const { commits, loads } = samples[name];
      const loadBegan = performance.now();
      let running = true;
      const loading = load(store).finally(() => (running = false));
      while (running) {
        const batch = randomBatch("new.", commits.length * 5, 5);
        const began = performance.now();
        await store.write(batch);
        commits.push(performance.now() - began);
      }
      await loading;
      loads.push(performance.now() - loadBegan);
    }
  } finally {
    await store.close();
    removeTempDir(dir);
  }
}

const checkouts = new Map([ROOT, ...process.argv.slice(2)].map((checkout) => [checkout, {}]));
for (let round = 0; round < ROUNDS; round++) for (const each of checkouts) await measure(...each);
for (const [checkout, samples] of checkouts) {
  console.log(checkout);
  const ms = (times, fraction) => Number(quantile(times, fraction).toFixed(2));
  console.table(
    Object.entries(samples).map(([beside, { commits, loads }]) => ({
      beside,
      "median ms": ms(commits, 0.5),
      "p99 ms": ms(commits, 0.99),
      "load ms": ms(loads, 0.5),
    })),
  );
}
