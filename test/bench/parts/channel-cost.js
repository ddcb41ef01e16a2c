// The CPU that a node and a coordinator spend on a channel's readers, as the rest of the database grows.
//
//   node test/bench/parts/channel-cost.js
import { once } from "node:events";
import { fileURLToPath } from "node:url";
import { startCluster, until } from "../../support/cluster.js";
import { createDatabase } from "../../support/database.js";

const [MEMBERS, READS, LISTENERS, WRITES, BATCH] = [200, 100, 200, 100, 5000];
const NODE_OPTIONS = `--require ${JSON.stringify(fileURLToPath(new URL("report-cpu.cjs", import.meta.url)))}`;
const cluster = await startCluster({ nodes: 1, env: { NODE_OPTIONS } });
const { http } = cluster;

async function cpuMs() {
  let total = 0;
  for (const name of cluster.names) {
    const reports = () => [...cluster.processOf(name).stdout.matchAll(/^cpu (\d+)\n/gm)];
    const { length } = reports();
    cluster.processOf(name).signal("SIGUSR2");
    total += (await until(() => reports()[length]))[1] / 1000;
  }
  return total;
}

/** After as many runs to warm up. */
async function report(what, times, action) {
  for (let n = 0; n < times; n++) await action();
  const before = await cpuMs();
  for (let n = 0; n < times; n++) await action();
  console.log(`| ${what} | ${(((await cpuMs()) - before) / times).toFixed(1)} ms |`);
}

async function measureReads(count) {
  const db = await createDatabase(http, `of${count}`, { q: 1, n: 1 });
  const channelsAt = (n) => (n % (count / MEMBERS) === 0 ? "few" : n % 2 ? "half" : "other");
  for (let at = 0; at < count; at += BATCH)
    await db.write(
      Array.from({ length: BATCH }, (_, n) => ({ _id: `d${1e6 + at + n}`, channels: channelsAt(at + n) })),
    );
  const read = (query, rows) => async () => {
    const { length } = (await db.changes(query)).results;
    if (length !== rows) throw new Error(`Expected ${rows} rows, and got ${length}`);
  };
  await report(`A channel of ${MEMBERS} among ${count} documents`, READS, read({ channels: "few" }, MEMBERS));
  const page = read({ channels: "half", limit: MEMBERS }, MEMBERS);
  await report(`The first ${MEMBERS} of a channel that has half of ${count}`, READS, page);
}

async function measureWakes() {
  const db = await createDatabase(http, "live", { q: 1, n: 1 });
  const write = (channels) => () => db.write([{ channels }]);
  const names = Array.from({ length: LISTENERS }, (_, n) => `c${n}`);
  const follow = (channels) =>
    http.open("GET", "/live/_changes", { query: { feed: "continuous", since: "now", channels } });
  const listeners = [await follow(names[0])];
  const writeAndHear = (channels, hearers) => () =>
    Promise.all([write(channels)(), ...hearers.map((one) => once(one, "data"))]);
  await report("A write to a channel with the only listener", WRITES * 2, writeAndHear(names[0], [listeners[0]]));
  for (const name of names.slice(1)) listeners.push(await follow(name));
  await report(
    `The same, with ${LISTENERS - 1} listeners on other channels`,
    WRITES * 2,
    writeAndHear(names[0], [listeners[0]]),
  );
  await report(`A write to all ${LISTENERS} of those channels`, WRITES / 10, writeAndHear(names, listeners));
  for (const listener of listeners) listener.destroy();
}

try {
  for (const count of [10_000, 100_000]) await measureReads(count);
  await measureWakes();
} finally {
  await cluster.stop();
}
