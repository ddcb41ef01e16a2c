// Times a first copy of one CouchDB database into Shardfeed, by `shardfeed mirror` and by CouchDB's replicator.
//
//   COUCHDB_URL=http://admin:secret@127.0.0.1:5984 node test/bench/parts/mirror-copy.js [DOCUMENTS] [ROUNDS]
import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { Client, startCluster } from "../../support/cluster.js";
import { BIN, run } from "../../support/processes.js";
import { bodyOf, idOf } from "../documents.js";
import { inParallel } from "../http.js";

const BATCH = 500;
const COPY_MS_MAX = 30 * 60_000;
const ADMIN = "admin:secret";
const [documents = 100_000, rounds = 2] = process.argv.slice(2).map(Number);
const couchUrl = process.env.COUCHDB_URL?.replace(/\/$/, "");
assert(couchUrl, "Set COUCHDB_URL to an admin's URL for a CouchDB on this machine.");
assert(documents % BATCH === 0 && rounds > 0, `Give a multiple of ${BATCH} documents, and a number of rounds.`);

const { origin, username, password } = new URL(couchUrl);
const couch = new Client(origin, { auth: decodeURIComponent(`${username}:${password}`) });
const path = `/bench-${randomBytes(4).toString("hex")}`;

const COPIERS = {
  "`shardfeed mirror`": (source, target) => run(BIN, ["mirror", source, target], { timeoutMs: COPY_MS_MAX }),
  // The answer comes only at the end, which may be later than the tests' client would wait.
  "CouchDB's replicator": async (source, target) => {
    const authorization = `Basic ${Buffer.from(couch.auth).toString("base64")}`;
    const headers = { authorization, "content-type": "application/json" };
    const body = JSON.stringify({ source, target });
    const response = await fetch(`${origin}/_replicate`, { method: "POST", headers, body });
    assert(response.ok, await response.text());
  },
};

async function fillSource() {
  assert.equal((await couch.put(path, undefined, { q: 4 })).status, 201);
  await inParallel({ count: documents / BATCH, width: 4 }, async (batch) => {
    const numbers = Array.from({ length: BATCH }, (_, index) => batch * BATCH + index);
    const docs = numbers.map((number) => ({ _id: idOf(number), ...bodyOf(number, 1) }));
    await couch.post(`${path}/_bulk_docs`, { docs });
  });
  // CouchDB compacts a new database for minutes, which would slow whichever copy came first.
  const isCompacting = async () => (await couch.read("/_active_tasks")).some((task) => task.database?.includes(path));
  while (await isCompacting()) await sleep(1000);
}

/** Each copy gets a new cluster, so that none profits from code that V8 optimised for the one before. */
async function timeCopy(copy) {
  const cluster = await startCluster({ admin: ADMIN });
  try {
    await cluster.http.put(path, undefined, { q: 4, n: 3 });
    const began = performance.now();
    await copy(couchUrl + path, cluster.url.replace("//", `//${ADMIN}@`) + path);
    const seconds = (performance.now() - began) / 1000;
    assert.equal((await cluster.http.read(path)).doc_count, documents);
    return seconds;
  } finally {
    await cluster.stop();
  }
}

try {
  await fillSource();
  for (let round = 1; round <= rounds; round++) {
    const copiers = Object.entries(COPIERS);
    for (const [name, copy] of round % 2 ? copiers : copiers.toReversed()) {
      console.log(`| Round ${round} | ${name} | ${(await timeCopy(copy)).toFixed(1)} s |`);
    }
  }
} finally {
  await couch.delete(path);
}
