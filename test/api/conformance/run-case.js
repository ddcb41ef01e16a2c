// Runs one case against a server, explains its failure, and removes what it has created.
import { randomBytes } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { Connection } from "./connection.js";
import { show } from "./patterns.js";
import { runSteps } from "./steps.js";

/** This only ends a case that hangs, so it is far longer than a case takes on a slow machine. */
export const CASE_TIMEOUT_MS = 90_000;

/** Rejects with an error that names the failed step, the mismatch, and the latest request with its answer. */
export async function runCase(url, steps) {
  const uniqueName = () => `conformance_${randomBytes(6).toString("hex")}`;
  const context = {
    connection: new Connection(url),
    kept: { db: uniqueName(), spare: uniqueName() },
    uniqueName,
    /** The paths of the databases and accounts that the case has created. */
    created: { databases: new Set(), accounts: [] },
    /** The step that is running. */
    step: undefined,
    /** By database, its number of copies. */
    copies: {},
    /** The `FeedReader` of the latest `open` step, and when that step began. */
    feed: undefined,
    openedAt: 0,
    /** Whether the request whose `meanwhile` steps are running has been answered. */
    isAnswered: false,
  };
  const [{ q }, ...rest] = Object.keys(steps[0]).join() === "q" ? steps : [{ q: 2 }, ...steps];
  try {
    await withTimeout(runSteps([{ create: "{db}", q }, ...rest], context));
  } catch (error) {
    throw new Error(describeFailure(error, context));
  } finally {
    context.connection.close();
    const connection = new Connection(url);
    // A failure to clean up must not hide the outcome of the case.
    await withTimeout(cleanUp(connection, context.created)).catch(() => {});
    connection.close();
  }
}

async function withTimeout(work) {
  const finished = new AbortController();
  const expired = sleep(CASE_TIMEOUT_MS, undefined, { signal: finished.signal }).then(() => {
    throw new Error(`no end after ${CASE_TIMEOUT_MS} ms`);
  });
  await Promise.race([work, expired]).finally(() => finished.abort());
}

function describeFailure(error, { step, connection }) {
  const { request, payload, response } = connection.latest;
  return [
    error.message,
    `  step:     ${show(step)}`,
    `  request:  ${request} ${payload === undefined ? "" : show(payload)}`,
    ...(response ? [`  response: ${response.status} ${show(response.json ?? response.text)}`] : []),
  ].join("\n");
}

async function cleanUp(connection, { databases, accounts }) {
  for (const path of databases) await connection.send("DELETE", path);
  for (const path of accounts) {
    const { json } = await connection.send("GET", path);
    await connection.send("DELETE", `${path}?rev=${json._rev}`);
  }
}
