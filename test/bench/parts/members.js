// Measures what members of a database with `channel_access` cost as it grows, and as more of them listen. It exits with
// 1 if a target is missed.
//
//   node test/bench/parts/members.js [--sizes 10000,1000000] [--listeners 10,5000] [--rounds 30] [--writes 200]
import assert from "node:assert/strict";
import { pbkdf2Sync, randomUUID } from "node:crypto";
import { once } from "node:events";
import { loadavg } from "node:os";
import { parseArgs } from "node:util";
import { Client, startCluster, until } from "../../support/cluster.js";
import { Database } from "../../support/database.js";
import { urlOf } from "../../support/devices.js";
import { PouchDB } from "../../support/pouchdb.js";
import { createTeamDatabase, setRoles } from "../../support/teams.js";
import { inParallel } from "../http.js";
import { median, quantile } from "../measure.js";
import { cpuSecondsOf, memoryOf } from "../proc.js";
import { show, table } from "../report.js";

const OWN_DOCUMENTS = 100;
const RATIO_MAX = 2;
/** Other listeners may add this many scans to a write, on average, before they count as woken. */
const EXTRA_SCANS_MAX = 0.5;
const BATCH = 2000;
const OPENING_AT_ONCE = 32;
const SHAPE = { q: 4, n: 1 };
/** A hash of one iteration, so that signing in thousands of users takes no time. The password is "pw". */
const CHEAP_HASH = {
  password_scheme: "pbkdf2",
  pbkdf2_prf: "sha256",
  iterations: 1,
  salt: "salt",
  derived_key: pbkdf2Sync("pw", "salt", 1, 32, "sha256").toString("hex"),
};

const defaults = { sizes: "10000,1000000", listeners: "10,5000", rounds: "30", writes: "200" };
const { values } = parseArgs({
  options: Object.fromEntries(
    Object.entries(defaults).map(([name, text]) => [name, { type: "string", default: text }]),
  ),
});
function numbersOf(name, count, least) {
  const numbers = values[name].split(",").map(Number);
  const isValid = numbers.every((number, at) => Number.isInteger(number) && number >= (numbers[at - 1] ?? least));
  const kind = count === 1 ? "a whole number" : `${count} whole numbers, smallest first,`;
  assert(isValid && numbers.length === count, `--${name} takes ${kind} of at least ${least}.`);
  return numbers;
}
const [sizes, listenerCounts] = [numbersOf("sizes", 2, OWN_DOCUMENTS), numbersOf("listeners", 2, 1)];
const [[rounds], [writes]] = [numbersOf("rounds", 1, 1), numbersOf("writes", 1, 1)];

const cluster = await startCluster({ nodes: 1, admin: "admin:secret" });
const pids = cluster.names.map((name) => cluster.processOf(name).pid);
const as = (name, { path }) => new Database(new Client(cluster.url, { auth: `${name}:pw` }), path);

async function msOf(action) {
  const start = performance.now();
  await action();
  return performance.now() - start;
}

/** Ann's documents are spread evenly through the log, which is the worst case. Every other user has as many. */
async function fill(size) {
  const db = await createTeamDatabase(cluster.http, `of${size}-${randomUUID()}`, SHAPE);
  const users = Math.floor(size / OWN_DOCUMENTS);
  const ownerOf = (n) => (n % users === 0 && n < users * OWN_DOCUMENTS ? "ann" : `other${n % users}`);
  const docAt = (n) => ({ _id: `todo${1e9 + n}`, title: `To-do ${n}`, done: false, channels: [`user:${ownerOf(n)}`] });
  await inParallel({ count: Math.ceil(size / BATCH), width: 2 }, (batch) =>
    db.write(Array.from({ length: Math.min(BATCH, size - batch * BATCH) }, (_, n) => docAt(batch * BATCH + n))),
  );
  return as("ann", db);
}

const READS = {
  async "PouchDB's pull from zero"(db) {
    const device = new PouchDB(randomUUID(), { adapter: "memory" });
    const ms = await msOf(() => device.replicate.from(urlOf(db)));
    assert.equal((await device.info()).doc_count, OWN_DOCUMENTS);
    await device.destroy();
    return ms;
  },
  "The feed from zero": (db) => msOf(async () => assert.equal((await db.changes()).results.length, OWN_DOCUMENTS)),
};

/** The databases take turns, so that both meet the same noise. As many rounds again come first, to warm up. */
async function measureReads() {
  const databases = [await fill(sizes[0]), await fill(sizes[1])];
  const results = [];
  for (const [title, read] of Object.entries(READS)) {
    const times = [[], []];
    for (let round = 0; round < 2 * rounds; round++)
      for (const [index, db] of databases.entries()) times[index].push(await read(db));
    const [small, large] = times.map((each) => median(each.slice(rounds)));
    results.push({ title, small, large });
  }
  return results;
}

async function scanCount() {
  const { text } = await cluster.httpOf("node1").get("/_metrics");
  const counts = [...text.matchAll(/^shardfeed_node_requests_total\{[^}]*method="scan"[^}]*\} (\d+)/gm)];
  return counts.reduce((sum, [, count]) => sum + Number(count), 0);
}

async function untilNoScans() {
  let last = { count: -1, at: 0 };
  await until(async () => {
    const count = await scanCount();
    if (count !== last.count) last = { count, at: performance.now() };
    return performance.now() - last.at > 500;
  });
}

async function listen(db, name) {
  const query = { feed: "continuous", since: "now", revocations: true, heartbeat: 30_000 };
  const response = await as(name, db).http.open("GET", `${db.path}/_changes`, { query });
  assert.equal(response.statusCode, 200);
  const listener = { name, response, text: "", expected: [] };
  response.setEncoding("utf8").on("data", (text) => {
    listener.text += text;
  });
  return listener;
}

/** Writes one document at a time, each for a random listener, and waits for its row. */
async function timeWrites(db, listeners) {
  const times = [];
  for (let n = 0; n < writes; n++) {
    const listener = listeners[Math.floor(Math.random() * listeners.length)];
    const _id = randomUUID();
    listener.expected.push(_id);
    const hear = async () => {
      while (!listener.text.includes(_id)) await once(listener.response, "data");
    };
    const [ms] = await Promise.all([msOf(hear), db.write([{ _id, channels: [`user:${listener.name}`] }])]);
    times.push(ms);
  }
  return times;
}

async function measureListeners() {
  const db = await createTeamDatabase(cluster.http, "live", SHAPE);
  const names = Array.from({ length: listenerCounts[1] }, (_, n) => `user${n}`);
  const userOf = (name) => ({ _id: `org.couchdb.user:${name}`, type: "user", name, roles: ["app"], ...CHEAP_HASH });
  await setRoles(db, "ann", []);
  await new Database(cluster.http, "/_users").load(names.map(userOf));
  const [listeners, results] = [[], []];
  for (const count of listenerCounts) {
    const joining = names.slice(listeners.length, count);
    const openMs = await msOf(async () => {
      const open = async (n) => listeners.push(await listen(db, joining[n]));
      if (joining.length > 0) await inParallel({ count: joining.length, width: OPENING_AT_ONCE }, open);
    });
    await timeWrites(db, listeners);
    await untilNoScans();
    const [scans, cpu] = [await scanCount(), cpuSecondsOf(pids)];
    const times = await timeWrites(db, listeners);
    const cpuMs = ((cpuSecondsOf(pids) - cpu) * 1000) / writes;
    results.push({
      scans: ((await scanCount()) - scans) / writes,
      cpuMs,
      times,
      openMs,
      rss: memoryOf(pids.slice(0, 1)).rss,
    });
  }
  for (const { response, text, expected } of listeners) {
    const heard = text.split("\n").flatMap((line) => (line ? [JSON.parse(line).id] : []));
    assert.deepEqual(heard, expected, "A listener must hear its own documents, and no others.");
    response.destroy();
  }
  return results;
}

try {
  // Listeners come first, so that the compaction of the large database does not count as their cost.
  const [few, many] = await measureListeners();
  const reads = await measureReads();
  const readRow = ({ title, small, large }) => [
    title,
    ...[small, large].map((ms) => show(ms, "ms")),
    show(large / small, "×"),
    `at most ${RATIO_MAX}×`,
  ];
  const readHead = [`${OWN_DOCUMENTS} documents`, ...sizes.map((size) => `Among ${show(size)}`), "Ratio", "Target"];
  console.log(`${table(readHead, reads.map(readRow))}\n`);

  const row = (title, figure, unit, target = "") => [title, show(figure(few), unit), show(figure(many), unit), target];
  const rows = [
    row("Scans for each write", ({ scans }) => scans, "", `at most ${EXTRA_SCANS_MAX} more`),
    row("Write to row, median", ({ times }) => median(times), "ms"),
    row("Write to row, 99th percentile", ({ times }) => quantile(times, 0.99), "ms"),
    row("Servers' CPU for each write", ({ cpuMs }) => cpuMs, "ms"),
    row("Opening the feeds", ({ openMs }) => openMs / 1000, "s"),
    row("The coordinator's memory", ({ rss }) => rss, "MiB"),
  ];
  console.log(table(["Live feeds", ...listenerCounts.map((count) => `${show(count)} users`), "Target"], rows));
  console.log(`\nLoad average: ${show(loadavg()[0])}`);
  const isSlow = reads.some(({ small, large }) => large > RATIO_MAX * small);
  if (isSlow || !(few.scans > 0 && many.scans <= few.scans + EXTRA_SCANS_MAX)) process.exitCode = 1;
} finally {
  await cluster.stop();
}
