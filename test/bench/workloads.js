// The workloads. Each prepares its requests, times sending them and taking the answers, and only then checks.
import { setTimeout as sleep } from "node:timers/promises";
import { checkDocument, checkFeed, checkStatus, checkWritten, wrong } from "./checks.js";
import { CHANNELS, GROUPS, idOf } from "./documents.js";
import { inParallel } from "./http.js";
import { Listeners } from "./listeners.js";
import { Stopwatch } from "./measure.js";

export const BULK = { size: 500, width: 4 };
export const PAGE_ROWS = 100;
const PUT_WIDTH = 32;
const PUTS_MS = 5000;
const PUTS_MAX = 50_000;
const WRITE_GAP_MS = 10;

function numbers(from, below) {
  return Array.from({ length: below - from }, (_, index) => from + index);
}

/** Writes the next version of the documents numbered from `from` to below `below`. */
export async function load({ server, path, ledger }, from, below, time = new Stopwatch(server).time) {
  const batches = [];
  for (let first = from; first < below; first += BULK.size) {
    const docs = numbers(first, Math.min(first + BULK.size, below)).map((number) => ledger.next(number));
    const request = server.http.prepare("POST", `${path}/_bulk_docs`, `{"docs":[${docs}]}`);
    batches.push({ first, count: docs.length, request });
  }
  const [ms, responses] = await time(() =>
    inParallel({ count: batches.length, width: BULK.width }, (index) => server.http.send(batches[index].request)),
  );
  for (const [index, { first, count }] of batches.entries()) checkWritten(ledger, responses[index], first, count);
  return { ms, count: below - from };
}

export function preparePut({ server, path, ledger }, number) {
  return server.http.prepare("PUT", `${path}/${idOf(number)}`, ledger.next(number));
}

/** A pass that sends one request for a feed. It counts the documents covered, not those that match. */
export function feedPass({ server, path, ledger }, query, { selector, ...expected } = {}) {
  const request = selector
    ? server.http.prepare("POST", `${path}/_changes?filter=_selector`, JSON.stringify({ selector }))
    : server.http.prepare("GET", `${path}/_changes${query}`);
  return async ({ time }) => {
    const [ms, response] = await time(() => server.http.send(request));
    checkFeed(ledger, [response], expected);
    return { ms, count: expected.rows ?? ledger.count };
  };
}

/** The last pass leaves its database in `db`, which saves loading one for the other workloads. */
function bulk(db, { documents }) {
  return async ({ time, isWarmUp }) => {
    Object.assign(db, await db.server.createDatabase(db.q));
    return load(db, 0, isWarmUp ? Math.ceil(documents / 10) : documents, time);
  };
}

/** A pass gives every document its next revision, in a database of its own. */
async function updates({ server, q }, { documents }) {
  const db = await server.createDatabase(q);
  await load(db, 0, documents);
  return ({ time, isWarmUp }) => load(db, 0, isWarmUp ? Math.ceil(documents / 10) : documents, time);
}

/** Leaves in `db.lastPage` the token from which one page remains. */
function feed(db) {
  const onRow = ({ seq }, index) => {
    if (index === db.ledger.count - PAGE_ROWS - 1) db.lastPage = seq;
  };
  return feedPass(db, "", { onRow });
}

export function lastSeqOf(response) {
  const body = Buffer.concat(checkStatus(response, 200).parts);
  return JSON.parse(`{${body.subarray(body.lastIndexOf('"last_seq"'))}`).last_seq;
}

function pages({ server, path, ledger }, { documents }) {
  const count = Math.ceil(documents / PAGE_ROWS);
  const rows = Math.min(count * PAGE_ROWS, ledger.count);
  return async ({ time }) => {
    let since = 0;
    const [ms, responses] = await time(() =>
      inParallel({ count, width: 1 }, async () => {
        const request = server.http.prepare("GET", `${path}/_changes?limit=${PAGE_ROWS}&since=${since}`);
        const response = await server.http.send(request);
        since = lastSeqOf(response);
        return response;
      }),
    );
    checkFeed(ledger, responses, { rows });
    return { ms, count: rows };
  };
}

function channel(db) {
  const selector = db.server.name === "CouchDB" ? { channels: ["c0"] } : undefined;
  return feedPass(db, "?filter=sync_gateway/bychannel&channels=c0", { selector, oneIn: CHANNELS });
}

async function readBack({ server, path, ledger }, written) {
  const { rows } = await server.ask("POST", `${path}/_all_docs?include_docs=true`, {
    body: { keys: written.map(idOf) },
  });
  if (rows.length !== written.length) wrong(`Read back ${rows.length} of ${written.length} documents`);
  for (const [index, number] of written.entries()) checkDocument(ledger, number, rows[index].doc);
}

function puts(db, plan) {
  const { server, ledger } = db;
  return async ({ time, isWarmUp }) => {
    const first = ledger.count;
    const requests = numbers(first, first + plan.count(PUTS_MAX)).map((number) => preparePut(db, number));
    const bounds = { count: requests.length, width: PUT_WIDTH, ms: isWarmUp ? plan.warmMs : plan.ms(PUTS_MS) };
    const [ms, responses] = await time(() => inParallel(bounds, (index) => server.http.send(requests[index])));
    for (const [index, response] of responses.entries()) checkWritten(ledger, response, first + index);
    await readBack(db, numbers(first, ledger.count));
    return { ms, count: responses.length };
  };
}

/** A pass that makes one write, and times it until the last of the listeners has its row. */
export function hearingPass(db, listeners) {
  return async ({ time }) => {
    await sleep(WRITE_GAP_MS);
    const number = db.ledger.count;
    const request = preparePut(db, number);
    let sentAt;
    const [, [heardAt, response]] = await time(() => {
      const heard = listeners.nextRow();
      sentAt = performance.now();
      return Promise.all([heard, db.server.http.send(request).then((answer) => checkStatus(answer, 201))]);
    });
    checkWritten(db.ledger, response, number);
    listeners.check(number);
    return { ms: heardAt - sentAt, count: 1 };
  };
}

async function hearing(db, count) {
  return hearingPass(db, await new Listeners(db).open(count));
}

const reading = (title, unit, atLeast, begin) => ({ title, unit, atLeast, coldPasses: 3, begin });

/** In the order in which they run: those that add documents come after those that read them all. */
export const WORKLOADS = {
  bulk: { title: "`_bulk_docs` of 500, 4 at a time", unit: "docs/s", atLeast: 5, begin: bulk },
  feed: reading("whole feed, a token on every row", "rows/s", 20, feed),
  docs: reading("whole feed with `include_docs`", "rows/s", 18, (db) =>
    feedPass(db, "?include_docs=true", { docs: true }),
  ),
  pages: reading("pages of 100, one after another", "rows/s", 8, pages),
  selector: reading("a selector that matches 1 in 100", "docs/s", 18, (db) =>
    feedPass(db, "", { selector: { group: 0 }, oneIn: GROUPS }),
  ),
  channel: reading("a channel with 1 in 1,000", "ms", 400, channel),
  updates: { title: "`_bulk_docs` that update", unit: "docs/s", atLeast: 5, begin: updates },
  puts: { title: "single PUTs, 32 at a time, for up to 5 s", unit: "docs/s", atLeast: 8, begin: puts },
  latency: {
    title: "a write to its row on a continuous feed",
    unit: "ms",
    atLeast: 5,
    passesMin: 21,
    begin: (db) => hearing(db, 1),
  },
  fanout: {
    title: "a write to the last of 500 listeners",
    unit: "ms",
    atLeast: 35,
    passesMin: 5,
    begin: (db, plan) => hearing(db, plan.count(500)),
  },
};
