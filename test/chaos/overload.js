// Heavy clients beside a bystander, who has the same credentials and address. In each scenario no node may be lost,
// no process may pass 512 MiB, and the bystander's writes must all be 201, with a median within ten times that of idle.
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { request } from "node:http";
import { finished } from "node:stream/promises";
import { setTimeout as sleep } from "node:timers/promises";
import { createDatabase, makeIds } from "../support/database.js";

const MIB = 1024 * 1024;
const RSS_MIB_MAX = 512;
const SLOWDOWN_MAX = 10;
const SMALL_READ_MS_MAX = 5000;
const IDLE_MS = 1000;
/** A new process is slow, so an idle figure taken without a warm-up would make the ratio look too good. */
const WARM_UP_WRITES = 2000;
const WRITE_INTERVAL_MS = 10;
const READ_INTERVAL_MS = 250;
const READERS = 300;
const JSON_BODY = { "content-type": "application/json" };

const median = (numbers) => numbers.toSorted((a, b) => a - b)[numbers.length >> 1];
const channelsOf = (prefix) => makeIds(`${prefix}-`, 1000);

/** The most that the process has ever had in memory. NaN without Linux's /proc. */
function peakMibOf({ pid }) {
  try {
    return Number(/^VmHWM:\s*(\d+)/m.exec(readFileSync(`/proc/${pid}/status`, "latin1"))[1]) / 1024;
  } catch {
    return Number.NaN;
  }
}

/** Repeats `request` until `work` has settled, and gives the status and duration of each. */
async function timeDuring(work, intervalMs, request) {
  let done = false;
  const finish = () => {
    done = true;
  };
  work.then(finish, finish);
  const answers = [];
  do {
    const began = performance.now();
    const { status } = await request(answers.length).catch((error) => ({ status: error.message }));
    answers.push({ status, ms: performance.now() - began });
    await sleep(intervalMs);
  } while (!done);
  return answers;
}

/** Runs `load` on the database `heavy` beside the bystander, and checks the bounds above. */
async function beside({ trial, cities }, heavy, load) {
  const { cluster } = trial;
  const { http } = cluster;
  await heavy.untilReplicated();
  const quiet = await createDatabase(http, "bystander");
  await quiet.write(["first"]);
  const write = () => http.post(quiet.path, { at: Date.now() });
  const smallReads = [
    `${quiet.path}/first`,
    `${quiet.path}/_changes?limit=10&include_docs=true`,
    `${quiet.path}/_all_docs?limit=10&include_docs=true`,
    `${heavy.path}/_changes?limit=10`,
  ];
  // The cities are paused for the idle figure only. Under the load, the bystander competes with them too.
  cities.paused = true;
  for (let count = 0; count < WARM_UP_WRITES; count += 8) await Promise.all(Array.from({ length: 8 }, write));
  const idleMs = median((await timeDuring(sleep(IDLE_MS), WRITE_INTERVAL_MS, write)).map(({ ms }) => ms));
  cities.paused = false;

  const losses = () => cluster.output().split("lost a node").length;
  const lostBefore = losses();
  const work = load();
  const [outcome, writes, reads] = await Promise.all([
    work,
    timeDuring(work, WRITE_INTERVAL_MS, write),
    timeDuring(work, READ_INTERVAL_MS, (count) => http.get(smallReads[count % smallReads.length])),
  ]);
  const loadedMs = median(writes.map(({ ms }) => ms));
  const slowest = (answers) => Math.round(Math.max(...answers.map(({ ms }) => ms)));
  const peaks = cluster.names.map((name) => Math.round(peakMibOf(cluster.processOf(name))));
  const failure = writes.find(({ status }) => status !== 201) ?? reads.find(({ status }) => status !== 200);
  trial.expect(losses() === lostBefore, "a node was dropped");
  trial.expect(!failure, `the bystander got ${failure?.status}`);
  trial.expect(loadedMs <= SLOWDOWN_MAX * idleMs, `the bystander's writes took ${loadedMs} ms, and ${idleMs} ms idle`);
  trial.expect(slowest(reads) <= SMALL_READ_MS_MAX, `a small read took ${slowest(reads)} ms`);
  trial.expect(!peaks.some((peak) => peak > RSS_MIB_MAX), `the processes reached ${peaks.join(", ")} MiB`);
  trial.note?.(
    `writes ${loadedMs.toFixed(1)} ms (idle ${idleMs.toFixed(1)}, slowest ${slowest(writes)}), ` +
      `slowest read ${slowest(reads)} ms, peaks ${peaks.join("/")} MiB; ${outcome}`,
  );
}

/** `count` clients repeat a request for `durationMs`, and then hang up. Unless `read` is set, they read only headers. */
async function crowd(trial, { count = READERS, method = "GET", path, body, headers, read, durationMs }) {
  const { url, auth } = trial.cluster.http;
  const statuses = new Set();
  const requests = new Set();
  let [bytes, over] = [0, false];
  const ask = async () => {
    const outgoing = request(url + path, { method, auth, agent: false, headers: { ...JSON_BODY, ...headers } });
    requests.add(outgoing.on("error", () => {}).end(body && JSON.stringify(body)));
    const [response] = await once(outgoing, "response");
    statuses.add(response.statusCode);
    if (read) response.on("data", (chunk) => (bytes += chunk.length));
    await finished(response);
    requests.delete(outgoing);
  };
  const client = async () => {
    while (!over) await ask();
  };
  // They are not awaited, since a whole answer that nobody reads never finishes.
  for (let left = count; left > 0; left--) client().catch((error) => over || statuses.add(error.message));
  await sleep(durationMs);
  over = true;
  for (const outgoing of requests) outgoing.destroy();
  const answers = [...statuses].join(" and ");
  trial.expect(
    statuses.has(200) && [...statuses].every((status) => status === 200 || status === 429),
    `the heavy clients got ${answers}`,
  );
  return `${count} clients got ${answers}${read ? `, ${Math.round((bytes / MIB / durationMs) * 1000)} MiB/s` : ""}`;
}

async function fill(trial, { count, bytes, q = 8 }) {
  const db = await createDatabase(trial.cluster.http, "heavy", { q, n: 3 });
  const ids = makeIds("doc", count);
  const step = Math.ceil((2 * MIB) / bytes);
  for (let from = 0; from < count; from += step)
    await db.write(ids.slice(from, from + step).map((_id) => ({ _id, text: randomBytes(bytes / 2).toString("hex") })));
  return { db, ids };
}

const SMALL_DOCUMENTS = { count: 10_000, bytes: 1024 };
const LARGE_DOCUMENTS = { count: 8, bytes: 7 * MIB };
const durationOf = (short) => (short ? 3000 : 12_000);

/** A crowd that sends the request that `requestOf` makes of the documents' ids. */
function reading(documents, requestOf) {
  return async ({ trial, cities, short }) => {
    const { db, ids } = await fill(trial, { ...documents, count: documents.count / (short ? 2 : 1) });
    const { path, ...rest } = requestOf(ids);
    await beside({ trial, cities }, db, () =>
      crowd(trial, { ...rest, path: db.path + path, durationMs: durationOf(short) }),
    );
  };
}

function attachments(path, read) {
  return async ({ trial, cities, short }) => {
    const db = await createDatabase(trial.cluster.http, "heavy", { q: 8, n: 3 });
    for (const id of makeIds("doc", short ? 2 : 6)) {
      const { status } = await db.http.put(`${db.path}/${id}/data`, randomBytes(16 * MIB));
      trial.expect(status === 201, `storing an attachment answered ${status}`);
    }
    const query = "?include_docs=true&attachments=true";
    await beside({ trial, cities }, db, () =>
      crowd(trial, { count: 40, path: db.path + path + query, read, durationMs: durationOf(short) }),
    );
  };
}

/** The documents enter their channels, leave them and come back, and then a trim deletes the removal markers. */
async function wideDocuments({ trial, cities, short }) {
  const db = await createDatabase(trial.cluster.http, "heavy", { q: 8, n: 3 });
  const ids = makeIds("doc", short ? 10 : 200);
  await beside({ trial, cities }, db, async () => {
    const seconds = [];
    let revs = [];
    for (const isIn of [true, false, true, false]) {
      const began = performance.now();
      const docs = ids.map((_id, at) => ({ _id, _rev: revs[at]?.rev, channels: isIn ? channelsOf(_id) : [] }));
      // The harness's client gives up on a silent request, and this request is meant to wait for longer.
      const options = { method: "POST", headers: JSON_BODY, body: JSON.stringify({ docs }) };
      const answer = await fetch(`${db.http.url}${db.path}/_bulk_docs`, options);
      revs = await answer.json();
      trial.expect(answer.status === 201 && revs.every(({ ok }) => ok), `the wide write answered ${answer.status}`);
      seconds.push(((performance.now() - began) / 1000).toFixed(1));
    }
    await db.trim();
    return `${ids.length} documents took ${seconds.join(", ")} s`;
  });
}

async function wideFeed({ trial, cities, short }) {
  const db = await createDatabase(trial.cluster.http, "heavy", { q: 256, n: 3 });
  const channels = channelsOf("c");
  const count = short ? 1000 : 10_000;
  const docs = makeIds("doc", count).map((_id, at) => ({ _id, channels: [channels[at % channels.length]] }));
  for (let from = 0; from < count; from += 500) await db.write(docs.slice(from, from + 500));
  const query = { channels: channels.join() };
  await beside({ trial, cities }, db, async () => {
    const began = performance.now();
    const live = await db.http.open("GET", `${db.path}/_changes`, { query: { ...query, feed: "continuous" } });
    live.on("error", () => {}).resume();
    const { results } = await db.changes({ ...query, seq_interval: 100 });
    live.destroy();
    trial.expect(results.length === count, `the feed had ${results.length} of ${count} rows`);
    return `two feeds took ${((performance.now() - began) / 1000).toFixed(1)} s`;
  });
}

const FEED = "/_changes?include_docs=true";
const LISTING = "/_all_docs?include_docs=true";
const GZIP = { "accept-encoding": "gzip" };
const bulkGet = (ids) => ({
  method: "POST",
  path: "/_bulk_get",
  body: { docs: ids.slice(0, 2000).map((id) => ({ id })) },
});

export const OVERLOAD_SCENARIOS = Object.entries({
  feeds: reading(SMALL_DOCUMENTS, () => ({ path: FEED, read: true })),
  "feeds-unread": reading(SMALL_DOCUMENTS, () => ({ path: `${FEED}&feed=continuous` })),
  "all-docs": reading(SMALL_DOCUMENTS, () => ({ path: "/_all_docs", read: true })),
  "all-docs-full": reading(SMALL_DOCUMENTS, () => ({ path: LISTING, read: true })),
  "all-docs-unread": reading(SMALL_DOCUMENTS, () => ({ path: LISTING, headers: GZIP })),
  "bulk-get": reading(SMALL_DOCUMENTS, (ids) => ({ ...bulkGet(ids), read: true })),
  "large-feeds": reading(LARGE_DOCUMENTS, () => ({ path: FEED, read: true })),
  "large-unread": reading(LARGE_DOCUMENTS, () => ({ path: LISTING })),
  "large-gets": reading(LARGE_DOCUMENTS, ([id]) => ({ path: `/${id}` })),
  attachments: attachments("/_changes", true),
  "attachments-unread": attachments("/_changes", false),
  "wide-documents": wideDocuments,
  "wide-feed": wideFeed,
}).map(([name, play]) => ({ name, play, long: true }));
