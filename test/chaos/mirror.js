// Mirrors a CouchDB cluster under writes, while one of its nodes is replaced and the mirror and a Shardfeed node are
// killed. A reader follows each side's feed. Shardfeed's must get every final state, and no row twice.
//
//   COUCHDB_URL=http://admin:secret@127.0.0.1:5984 node test/chaos/mirror.js COMMAND [ARGUMENT…]
//
// COMMAND must kill one of CouchDB's nodes, delete its data, start it, and return once it has joined the cluster.
import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { randomBytes, randomInt } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";
import { Client, startCluster, until } from "../support/cluster.js";
import { shardfeed } from "../support/processes.js";

const DOCUMENTS = 5000;
const BATCH = 20;
const PHASE_MS = 4000;
const PAUSE_MS = 50;
const ADMIN = "admin:secret";

const [command, ...commandArgs] = process.argv.slice(2);
const couchUrl = process.env.COUCHDB_URL?.replace(/\/$/, "");
assert(couchUrl && command, "Set COUCHDB_URL, and give the command that replaces one of CouchDB's nodes.");
const { origin, username, password } = new URL(couchUrl);
const couch = new Client(origin, { auth: decodeURIComponent(`${username}:${password}`) });
const path = `/chaos-${randomBytes(4).toString("hex")}`;
const leavesOf = ({ changes }) => changes.map(({ rev }) => rev).toSorted();
let isWriting = true;
let isReading = true;

/** Follows a feed as an indexer would: page by page, and after an error from the last page's token. */
class Reader {
  rows = 0;
  /** Rows that had no revision that was new to the reader. */
  repeated = 0;
  /** The leaves in each document's latest row. */
  latest = new Map();
  #seen = new Set();

  async follow(http) {
    for (let since = "0"; isReading; ) {
      const query = { since, style: "all_docs", feed: "longpoll", timeout: 1000, limit: 500 };
      const page = await http.read(`${path}/_changes`, query).catch(() => undefined);
      if (!page?.last_seq) await sleep(PAUSE_MS);
      else {
        for (const row of page.results) this.#take(row);
        since = page.last_seq;
      }
    }
  }

  #take(row) {
    const before = this.#seen.size;
    for (const rev of leavesOf(row)) this.#seen.add(`${row.id} ${rev}`);
    this.rows++;
    if (this.#seen.size === before) this.repeated++;
    this.latest.set(row.id, leavesOf(row).join());
  }
}

/** Updates a batch of documents and deletes a tenth of them. One more gets a conflict. */
async function writeOnce() {
  const first = randomInt(DOCUMENTS - BATCH);
  const keys = Array.from({ length: BATCH }, (_, index) => `d${first + index}`);
  const { rows } = (await couch.post(`${path}/_all_docs`, { keys })).body;
  const docs = rows.map(({ key, value }) =>
    value && !value.deleted ? { _id: key, _rev: value.rev, _deleted: randomInt(10) === 0, first } : { _id: key, first },
  );
  await couch.post(`${path}/_bulk_docs`, { docs });
  const conflict = { _id: `d${randomInt(DOCUMENTS)}`, _rev: `1-${randomBytes(16).toString("hex")}` };
  await couch.post(`${path}/_bulk_docs`, { docs: [conflict], new_edits: false });
}

/** A write may fail during the replacement. What counts is what the source holds in the end. */
async function write() {
  while (isWriting) await Promise.allSettled([writeOnce(), sleep(PAUSE_MS)]);
}

/** How many documents' leaves on the source are not those that the reader last heard of. */
async function countMissed(reader) {
  const { results } = await couch.read(`${path}/_changes`, { style: "all_docs", seq_interval: DOCUMENTS });
  const final = new Map(results.map((row) => [row.id, leavesOf(row).join()]));
  const ids = new Set([...final.keys(), ...reader.latest.keys()]);
  return [...ids].filter((id) => final.get(id) !== reader.latest.get(id)).length;
}

const cluster = await startCluster({ admin: ADMIN });
const urls = [couchUrl + path, cluster.url.replace("//", `//${ADMIN}@`) + path];
const [theirs, ours] = [new Reader(), new Reader()];
const mirrors = [];
const startMirror = () => mirrors.push(shardfeed(["mirror", ...urls, "--follow"]));

async function step(what, action) {
  await action();
  await sleep(PHASE_MS);
  console.log(`${what}. Repeated so far: CouchDB ${theirs.repeated}, Shardfeed ${ours.repeated}.`);
}

try {
  assert.equal((await couch.put(path, undefined, { q: 8, n: 3 })).status, 201);
  await couch.post(`${path}/_bulk_docs`, { docs: Array.from({ length: DOCUMENTS }, (_, n) => ({ _id: `d${n}` })) });
  startMirror();
  const reading = [theirs.follow(couch), ours.follow(cluster.http)];
  const writing = write();
  await step("Copied", () => until(() => ours.latest.size === DOCUMENTS));
  await step("Replaced a node of CouchDB", () => promisify(execFile)(command, commandArgs));
  await step("Killed the mirror", () => mirrors.at(-1).destroy());
  await step("Started the mirror", startMirror);
  await step("Killed a node of Shardfeed", () => cluster.kill("node2"));
  await step("Started that node", () => cluster.start("node2"));
  isWriting = false;
  await step("Stopped writing", () => writing);
  // A timeout is reported below, with the number of documents that are missing.
  await until(async () => (await countMissed(ours)) === 0).catch(() => {});
  isReading = false;
  await Promise.all(reading);

  console.log("\n| Feed | Rows | Repeated rows | Final states missed |\n| --- | --: | --: | --: |");
  const missed = await countMissed(ours);
  console.log(`| CouchDB | ${theirs.rows} | ${theirs.repeated} | ${await countMissed(theirs)} |`);
  console.log(`| Shardfeed | ${ours.rows} | ${ours.repeated} | ${missed} |\n`);
  const verified = await shardfeed(["mirror", ...urls, "--verify"]).ended();
  console.log(verified.stdout);
  assert.equal(missed, 0, "Shardfeed's reader missed final states.");
  assert.equal(ours.repeated, 0, "Shardfeed's reader got rows twice.");
  assert.equal(verified.code, 0, "The target differs from the source.");
  assert(theirs.repeated > 0, "CouchDB's feed did not replay, so the run shows nothing. Replace another node.");
} finally {
  isWriting = isReading = false;
  for (const mirror of mirrors) {
    await mirror.destroy();
    console.error(mirror.stderr);
  }
  await cluster.stop();
  await couch.delete(path);
}
