// The growth items in which requests may fail: their statuses are counted, and what succeeds is checked.
import { setTimeout as sleep } from "node:timers/promises";
import { until } from "../support/until.js";
import { checkDocument, checkFeed, jsonOf, wrong } from "./checks.js";
import { bodyOf, idOf } from "./documents.js";
import { inParallel } from "./http.js";
import { median, quantile } from "./measure.js";
import { withPeak } from "./proc.js";
import { BULK, PAGE_ROWS } from "./workloads.js";

const REBUILD_MS_MAX = 600_000;
const REBUILD_POLL_MS = 100;
const PROBE_GAP_MS = 20;
const REFUSED_GAP_MS = 100;
const FLOOD_REQUESTS_MAX = 20_000;
const FLOOD_WRITERS = [64, 512];

/** A broken connection is a response without a status. */
export async function attempt(server, request) {
  const start = performance.now();
  const response = await server.http.send(request).catch(() => ({}));
  return { response, ms: performance.now() - start };
}

/** For each kind of request: the status of a success, and a function that gives the next request and its check. */
async function probesOf({ server, path, ledger }) {
  const side = await server.createDatabase();
  let next = 0;
  const put = () => {
    const id = idOf(next++);
    const check = (response) => jsonOf(response, 201).id === id || wrong("A write has another id", response.text);
    return [server.http.prepare("PUT", `${side.path}/${id}`, JSON.stringify(bodyOf(next, 1))), check];
  };
  const get = () => {
    const number = Math.floor(Math.random() * ledger.count);
    const check = (response) => checkDocument(ledger, number, jsonOf(response));
    return [server.http.prepare("GET", `${path}/${idOf(number)}`), check];
  };
  const page = () => [
    server.http.prepare("GET", `${path}/_changes?limit=${PAGE_ROWS}`),
    (response) => checkFeed(ledger, [response], { rows: Math.min(PAGE_ROWS, ledger.count) }),
  ];
  return { PUT: [201, put], GET: [200, get], page: [200, page] };
}

/** Sends each kind of request, one after another, for as long as `work` takes. */
async function probeDuring(server, probes, work) {
  let isOver = false;
  const probe = async ([kind, [status, next]]) => {
    const times = [];
    let failures = 0;
    do {
      const [request, check] = next();
      const { response, ms } = await attempt(server, request);
      times.push(ms);
      // A 404 would be a wrong answer, not a failure to give one.
      if (response.status === status || response.status === 404) check(response);
      else failures++;
      await sleep(PROBE_GAP_MS);
    } while (!isOver);
    return {
      [`${kind}: sent`]: times.length,
      [`${kind}: not ${status}`]: failures,
      [`${kind}: median ms`]: median(times),
      [`${kind}: 99th percentile ms`]: quantile(times, 0.99),
      [`${kind}: slowest ms`]: quantile(times, 1),
    };
  };
  const { figures, peak } = await withPeak(server.pids, async () => {
    const working = work().finally(() => {
      isOver = true;
    });
    return { figures: await Promise.all([working, ...Object.entries(probes).map(probe)]) };
  });
  return Object.assign({}, ...figures, { "peak RSS, MiB": peak.rss });
}

/** Empties a node. Resolves once it listens again, with a function that waits until it has all that it had before. */
export async function beginRebuild({ server, path }) {
  const ranges = async () => Object.values((await server.ask("GET", `${path}/_ranges`)).ranges);
  const highs = (await ranges()).map(({ copies }) => Math.max(...Object.values(copies).map(({ high }) => high)));
  const node = await server.replaceNode();
  const isWhole = ({ copies: { [node]: copy } }, range) => copy.live && copy.current && copy.high >= highs[range];
  const isRebuilt = () => sleep(REBUILD_POLL_MS).then(async () => (await ranges()).every(isWhole));
  return () => until(isRebuilt, { timeoutMs: REBUILD_MS_MAX, what: `${node} to be rebuilt` });
}

export async function rebuild(db, plan) {
  const { server, ledger } = db;
  const probes = await probesOf(db);
  await server.settle(plan.settleMs);
  const before = await probeDuring(server, probes, () => sleep(plan.ms(3000)));
  const during = await probeDuring(server, probes, async () => {
    const untilRebuilt = await beginRebuild(db);
    const start = performance.now();
    await untilRebuilt();
    const seconds = (performance.now() - start) / 1000;
    return { documents: ledger.count, "rebuild, s": seconds, "rebuild, docs/s": ledger.count / seconds };
  });
  return { before, "from the kill until rebuilt": during };
}

/** The documents have no ids, so one request serves every writer. None of them heeds `Retry-After`. */
async function flood(server, width, plan) {
  const { path } = await server.createDatabase();
  const size = Math.min(BULK.size, plan.documents);
  const docs = Array.from({ length: size }, (_, number) => bodyOf(number, 1));
  const request = server.http.prepare("POST", `${path}/_bulk_docs`, JSON.stringify({ docs }));
  await server.settle(plan.settleMs);
  const start = performance.now();
  const { attempts, peak } = await withPeak(server.pids, async () => ({
    attempts: await inParallel({ count: FLOOD_REQUESTS_MAX, width, ms: plan.ms(4000) }, async () => {
      const outcome = await attempt(server, request);
      if (outcome.response.status !== 201) await sleep(REFUSED_GAP_MS);
      return outcome;
    }),
  }));
  const seconds = (performance.now() - start) / 1000;

  const answers = (...statuses) =>
    attempts.map(({ response }) => response).filter((it) => statuses.includes(it.status));
  const rows = answers(201, 202).flatMap((response) => JSON.parse(response.text));
  if (rows.length !== answers(201, 202).length * size) wrong("A `_bulk_docs` did not answer for every document");
  const written = rows.filter(({ ok }) => ok).length;
  const { doc_count: stored } = await server.ask("GET", path);
  if (!(stored >= written && stored <= attempts.length * size)) wrong(`${written} were written, and ${stored} stored`);
  server.http.close();
  const times = attempts.map(({ ms }) => ms);
  return {
    "written, docs/s": written / seconds,
    ...Object.fromEntries([201, 202, 429, 503].map((status) => [`answers ${status}`, answers(status).length])),
    "other answers": attempts.length - answers(201, 202, 429, 503, undefined).length,
    "broken connections": answers(undefined).length,
    "failed rows in a 201 or 202": rows.length - written,
    "429 or 503 without Retry-After": answers(429, 503).filter((response) => !response.header("retry-after")).length,
    "median answer, ms": median(times),
    "slowest answer, ms": quantile(times, 1),
    "peak RSS, MiB": peak.rss,
    "peak anonymous, MiB": peak.anonymous,
  };
}

export async function overload(server, plan) {
  const columns = {};
  for (const width of [BULK.width, ...FLOOD_WRITERS.map((more) => Math.max(plan.count(more), 2 * BULK.width))]) {
    columns[`${width} writers`] ??= await flood(server, width, plan);
  }
  return columns;
}
