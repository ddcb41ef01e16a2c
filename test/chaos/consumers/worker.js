// A consumer's worker on plain HTTP, which copies rows to a fenced table. On SIGTERM it finishes its batch and ends.
//
//   node worker.js COORDINATOR_URL CONSUMER_PATH TABLE_URL BATCH_ROWS
import { setTimeout as sleep } from "node:timers/promises";
import { Client } from "../../support/client.js";

const RETRY_PAUSE_MS = 100;

const [coordinatorUrl, path, tableUrl, batchRows] = process.argv.slice(2);
const TAKE = { limit: Number(batchRows), wait: "500ms" };
const [coordinator, table] = [new Client(coordinatorUrl), new Client(tableUrl)];
let isStopping = false;

/** Repeats a request through an outage. Resolves with undefined if the batch that it names was lost. */
async function ask(route, request) {
  for (;;) {
    const sentAt = Date.now();
    const { status, body, text } = await coordinator
      .post(`${path}/${route}`, request)
      .catch((error) => ({ status: "nothing", text: error.message }));
    if (status === 200) return body;
    await table.post("/failure", { route, status, text, batch: request.ack ?? request.batch, sentAt });
    if (status === 409 && body.error === "conflict") return undefined;
    if (!["nothing", 503, 429].includes(status)) throw new Error(`${route} answered ${status}: ${text}`);
    await sleep(RETRY_PAUSE_MS);
  }
}

/** Resolves with the batch if it is to be acked. The worker does not say which row is poison, so the server must find it. */
async function handle({ batch, range, fence, results }) {
  if (results.some(({ doc }) => doc?.poison)) {
    await ask("_release", { batch, reason: "A row is poison." });
    return undefined;
  }
  const about = { pid: process.pid, batch, range, fence };
  await table.post("/begin", about);
  const { status } = await table.post("/commit", { ...about, rows: results });
  return status === 200 ? batch : undefined;
}

process.on("SIGTERM", () => {
  isStopping = true;
});
console.log("ready");
let ack;
while (!isStopping) {
  const taken = await ask("_take", { ...TAKE, ack });
  ack = taken?.batch ? await handle(taken) : undefined;
}
if (ack) await ask("_ack", { batch: ack });
