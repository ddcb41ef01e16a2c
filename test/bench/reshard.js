// A split beside a node's rebuild, which copies the same entries, and then what a split does to writes.
import { setTimeout as sleep } from "node:timers/promises";
import { until } from "../support/until.js";
import { checkFeed, checkWritten, wrong } from "./checks.js";
import { median, quantile } from "./measure.js";
import { cpuSecondsOf } from "./proc.js";
import { attempt, beginRebuild } from "./stress.js";
import { preparePut } from "./workloads.js";

const SPLIT_MS_MAX = 20 * 60_000;
const SETTLE_MS_MAX = 120_000;
const SPACE_MS_MAX = 10 * 60_000;
const POLL_MS = 100;
const DISK_POLL_MS = 250;
/** The parents' space counts as back once the nodes take no more than this many times what they took before. */
const SPACE_BACK = 1.25;
const WRITERS = 4;
const WRITE_GAP_MS = 40;
const NEAR_FLIP_MS = 1000;
/** Generous for one of the benchmark's documents on three nodes, with its keys and LevelDB's log. */
const BYTES_PER_WRITE = 4096;

/** `cpu` is the seconds of all the server's processes until `work` ends. `cpuUntilQuiet` adds what they had put off. */
async function costOf(server, work, putOff = async () => {}) {
  const [began, cpuBefore] = [performance.now(), cpuSecondsOf(server.pids())];
  const cpuSoFar = () => cpuSecondsOf(server.pids()) - cpuBefore;
  await work();
  const cost = { seconds: (performance.now() - began) / 1000, cpu: cpuSoFar() };
  await putOff();
  await server.settle(SETTLE_MS_MAX);
  return { ...cost, cpuUntilQuiet: cpuSoFar(), secondsUntilQuiet: (performance.now() - began) / 1000 };
}

/** Resolves when the split is done, with two times between which the flip fell. */
async function split({ server, path }, q) {
  const flip = { from: performance.now(), to: undefined };
  await server.ask("POST", `${path}/_reshard`, { body: { q }, status: 202 });
  const isDone = async () => {
    await sleep(POLL_MS);
    const sentAt = performance.now();
    const status = await server.ask("GET", `${path}/_reshard`);
    if (status.q === q) flip.to ??= performance.now();
    else if (status.busy) flip.from = sentAt;
    else wrong(`The split to q=${q} was given up`, status);
    return !status.busy;
  };
  await until(isDone, { timeoutMs: SPLIT_MS_MAX, what: `the split to q=${q}` });
  return flip;
}

function untilSpaceIsBack(server, bytesExpected) {
  const isBack = () => sleep(DISK_POLL_MS).then(() => server.diskBytes() <= SPACE_BACK * bytesExpected());
  return until(isBack, { timeoutMs: SPACE_MS_MAX, what: "the parents' space to come back" });
}

async function timeSplit(db, q) {
  const { server } = db;
  const before = server.diskBytes();
  let peak = before;
  const sampling = setInterval(() => {
    peak = Math.max(peak, server.diskBytes());
  }, DISK_POLL_MS);
  try {
    const spaceBack = () => untilSpaceIsBack(server, () => before);
    const cost = await costOf(server, () => split(db, q), spaceBack);
    return { ...cost, disk: { before, peak, after: server.diskBytes() } };
  } finally {
    clearInterval(sampling);
  }
}

/** New documents are written from shortly before the split until the parents are deleted, which competes for the disk. */
async function timeWrites(db, q) {
  const { server, ledger } = db;
  const [writes, failures] = [[], []];
  let [next, isOver] = [ledger.count, false];
  const writer = async () => {
    for (; !isOver; await sleep(WRITE_GAP_MS)) {
      const [number, sentAt] = [next++, performance.now()];
      const { response, ms } = await attempt(server, preparePut(db, number));
      writes.push({ sentAt, ms });
      if (response.status === 201) checkWritten(ledger, response, number);
      else failures.push(`${response.status ?? "No answer"}: ${response.text ?? "the connection broke"}`);
    }
  };
  const work = async () => {
    const before = server.diskBytes();
    await sleep(NEAR_FLIP_MS);
    const flip = await split(db, q);
    await sleep(NEAR_FLIP_MS);
    await untilSpaceIsBack(server, () => before + writes.length * BYTES_PER_WRITE);
    return flip;
  };
  const working = work().finally(() => {
    isOver = true;
  });
  const [flip] = await Promise.all([working, ...Array.from({ length: WRITERS }, writer)]);
  const isNearFlip = ({ sentAt, ms }) => sentAt + ms >= flip.from - NEAR_FLIP_MS && sentAt <= flip.to + NEAR_FLIP_MS;
  return { all: summarise(writes), nearFlip: summarise(writes.filter(isNearFlip)), failures };
}

function summarise(writes) {
  const times = writes.map(({ ms }) => ms);
  return { count: times.length, medianMs: median(times), longestMs: quantile(times, 1) };
}

async function checkWhole({ server, path, ledger }) {
  checkFeed(ledger, [await server.http.send(server.http.prepare("GET", `${path}/_changes`))]);
}

/** The split alone, of a `db` with q=4. */
export async function measureSplit(db) {
  await db.server.settle(SETTLE_MS_MAX);
  const cost = await timeSplit(db, 8);
  await checkWhole(db);
  return cost;
}

/** `db` has q=4. The feed is checked at the end, unless a write has failed and so left its document in doubt. */
export async function measureReshard(db) {
  const { server } = db;
  await server.settle(SETTLE_MS_MAX);
  const rebuild = await costOf(server, await beginRebuild(db));
  const quietSplit = await timeSplit(db, 8);
  const writes = await timeWrites(db, 16);
  if (writes.failures.length === 0) await checkWhole(db);
  return { rebuild, split: quietSplit, writes };
}
