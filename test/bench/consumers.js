// A consumer's workers beside plain readers of the feed: how fast they drain a database, and how soon they hear a write.
import { checkFeed, checkRows, checkStatus, jsonOf, wrong } from "./checks.js";
import { inParallel } from "./http.js";
import { Listeners } from "./listeners.js";
import { median, Stopwatch } from "./measure.js";
import { hearingPass, lastSeqOf, load } from "./workloads.js";

const WORKERS = 4;
const BATCH_ROWS = 500;
const HEAD_BYTES = 100;

async function createConsumer({ server, path }, name, settings) {
  await server.ask("PUT", `${path}/_consumers/${name}`, { body: settings, status: 201 });
  const post = (route, body) =>
    server.http.send(server.http.prepare("POST", `${path}/_consumers/${name}/${route}`, JSON.stringify(body)));
  return { post, path: `${path}/_consumers/${name}` };
}

/** Like the paging reader, a worker parses only what it needs for its next request while the clock runs. */
function batchOf(response) {
  const head = Buffer.concat(checkStatus(response, 200).parts, HEAD_BYTES).toString();
  return /"batch":"([^"]+)"/.exec(head)?.[1];
}

function pagingPass({ server, path, ledger }, docs) {
  return async ({ time }) => {
    let since = 0;
    const [ms, responses] = await time(() =>
      inParallel({ count: Math.ceil(ledger.count / BATCH_ROWS), width: 1 }, async () => {
        const query = `limit=${BATCH_ROWS}&include_docs=${docs}&since=${since}`;
        const response = await server.http.send(server.http.prepare("GET", `${path}/_changes?${query}`));
        since = lastSeqOf(response);
        return response;
      }),
    );
    checkFeed(ledger, responses, { docs });
    return (ledger.count / ms) * 1000;
  };
}

/** The clock stops when the last batch is acked and every worker has been told that there is no more. */
function workingPass(db, docs) {
  const { server, ledger } = db;
  return async ({ time }) => {
    const { post, path } = await createConsumer(db, "drain", { since: 0, include_docs: docs });
    const responses = [];
    const work = async () => {
      let ack;
      do {
        const response = await post("_take", { limit: BATCH_ROWS, ack });
        responses.push(response);
        ack = batchOf(response);
      } while (ack);
    };
    const [ms] = await time(() => inParallel({ count: WORKERS, width: WORKERS }, work));
    const rows = responses.flatMap((response) => jsonOf(response).results);
    checkRows(ledger, rows, { docs });
    const status = await server.ask("GET", path);
    if (status.pending !== 0) wrong("Rows are pending after the last ack", status);
    await server.ask("DELETE", path);
    return (ledger.count / ms) * 1000;
  };
}

/** Stands in for `Listeners` with one worker, whose take is sent in the pause before the write. */
async function waitingPass(db) {
  const { post } = await createConsumer(db, "wait", { since: "now" });
  let taking;
  let heard;
  const pass = hearingPass(db, {
    nextRow: () =>
      taking.then((response) => {
        heard = response;
        return performance.now();
      }),
    // The documents before this one have been acked.
    check: (number) => checkRows(db.ledger, jsonOf(heard).results, { rows: 1, from: number }),
  });
  return async (timing) => {
    taking = post("_take", { wait: "60s" });
    const { ms } = await pass(timing);
    checkStatus(await post("_ack", { batch: batchOf(heard) }), 200);
    return ms;
  };
}

/** The sides take turns, so that a busy moment of the machine slows both. The first third of the rounds warms up. */
async function alternate(server, rounds, plain, consumer) {
  const timing = { time: new Stopwatch(server).time };
  const pairs = [];
  for (let round = -Math.ceil(rounds / 2); round < rounds; round++) {
    const pair = { plain: await plain(timing), consumer: await consumer(timing) };
    if (round >= 0) pairs.push(pair);
  }
  return {
    plain: median(pairs.map((pair) => pair.plain)),
    consumer: median(pairs.map((pair) => pair.consumer)),
    ratio: median(pairs.map((pair) => pair.consumer / pair.plain)),
  };
}

/** Yields each comparison, with the bound on the ratio of the consumer's figure to the plain reader's. */
export async function* compareConsumers(server, { documents, rounds, writes }) {
  const db = await server.createDatabase();
  await load(db, 0, documents);
  await server.settle(3000);
  for (const docs of [false, true]) {
    const figures = await alternate(server, rounds, pagingPass(db, docs), workingPass(db, docs));
    const title = docs ? "The same with `include_docs`" : `Batches or pages of ${BATCH_ROWS}`;
    yield { title, unit: "rows/s", atLeast: 0.5, ...figures };
  }
  // With a database each, neither side's write also wakes the other.
  const [followed, consumed] = [await server.createDatabase(), await server.createDatabase()];
  const hearing = hearingPass(followed, await new Listeners(followed).open(1));
  const feedPass = async (timing) => (await hearing(timing)).ms;
  const figures = await alternate(server, writes, feedPass, await waitingPass(consumed));
  yield { title: "From a write to its row", unit: "ms", atMost: 3, ...figures };
}
