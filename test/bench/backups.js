// `shardfeed backup` and `shardfeed restore` as commands: beside couchbackup's, as the data grows, and after few changes.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { BIN, makeTempDir, ROOT, removeTempDir, run } from "../support/processes.js";
import { checkFeed, jsonOf, wrong } from "./checks.js";
import { bytesIn } from "./files.js";
import { cpuSecondsOf, withPeak } from "./proc.js";
import { BULK, load } from "./workloads.js";

const COMMAND_MS_MAX = 30 * 60_000;
const SETTLE_MS_MAX = 10_000;
/** `load` prepares all its requests first, so a large database is loaded in steps. */
const LOAD_STEP = 100_000;
const CHANGED_ONE_IN = 100;
/** Updates leave LevelDB with compactions that any later read may set off, so one run says little of a backup's cost. */
const INCREMENTAL_RUNS = 5;
const COUCHBACKUP = join(ROOT, "node_modules/@cloudant/couchbackup/bin");

/** Each tool gives the command lines that save a database in `dir`, and restore it from there under another name. */
const TOOLS = {
  shardfeed: {
    backup: (url, name, dir) => [BIN, "backup", name, dir, "--url", url],
    restore: (url, name, dir) => [BIN, "restore", dir, "--as", name, "--url", url],
  },
  couchbackup: {
    backup: (url, name, dir) => couchTool("couchbackup", url, name, ">", dir),
    restore: (url, name, dir) => couchTool("couchrestore", url, name, "<", dir),
    needsDatabase: true,
  },
};

function couchTool(tool, url, name, redirection, dir) {
  const command = [process.execPath, join(COUCHBACKUP, `${tool}.bin.js`), "--quiet", "--url", url, "--db", name];
  return ["sh", "-c", `exec "$@" ${redirection} "$0"`, join(dir, "backup.txt"), ...command];
}

async function withDir(work) {
  const dir = makeTempDir();
  try {
    return await work(dir);
  } finally {
    removeTempDir(dir);
  }
}

/**
 * `cpu` is the seconds of the command and the server together until the server is quiet again, and `cpuAtExit` until the
 * command has ended. Peaks are in MiB.
 */
function timeCommand(server, [command, ...args]) {
  return withDir(async (dir) => {
    const env = {
      BENCH_USAGE_FILE: join(dir, "usage.json"),
      NODE_OPTIONS: `--require ${JSON.stringify(join(ROOT, "test/bench/report-usage.cjs"))}`,
      NODE_EXTRA_CA_CERTS: undefined,
    };
    await server.settle(SETTLE_MS_MAX);
    const cpuBefore = cpuSecondsOf(server.pids());
    const { seconds, peak } = await withPeak(server.pids, async () => {
      const began = performance.now();
      await run(command, args, { env, timeoutMs: COMMAND_MS_MAX });
      return { seconds: (performance.now() - began) / 1000 };
    });
    const serverCpu = cpuSecondsOf(server.pids()) - cpuBefore;
    // Work that the server has put off, such as LevelDB's compactions, is part of the cost.
    await server.settle(SETTLE_MS_MAX);
    const own = JSON.parse(readFileSync(env.BENCH_USAGE_FILE, "utf8"));
    const cpu = own.cpu + cpuSecondsOf(server.pids()) - cpuBefore;
    return {
      seconds,
      cpu,
      cpuAtExit: own.cpu + serverCpu,
      commandCpu: own.cpu,
      commandPeak: own.peak,
      serverPeak: peak,
    };
  });
}

/** `bytes` is what the run added to `dir`. */
async function timeBackup(tool, { server, path }, dir) {
  const before = bytesIn(dir);
  const cost = await timeCommand(server, tool.backup(server.url, path.slice(1), dir));
  return { ...cost, bytes: bytesIn(dir) - before };
}

/** Checks every restored document against what was written, and then deletes the restored database. */
async function timeRestore(tool, { server, path, ledger }, dir) {
  const restored = tool.needsDatabase ? (await server.createDatabase()).path : `${path}-restored`;
  const cost = await timeCommand(server, tool.restore(server.url, restored.slice(1), dir));
  const feed = await server.http.send(server.http.prepare("GET", `${restored}/_changes?include_docs=true`));
  checkFeed(ledger, [feed], { docs: true });
  await server.ask("DELETE", restored);
  return cost;
}

export async function filledDatabase(server, documents) {
  const db = await server.createDatabase();
  for (let from = 0; from < documents; from += LOAD_STEP) await load(db, from, Math.min(from + LOAD_STEP, documents));
  return db;
}

/** The changed documents are spread evenly over the log, from the number `first` on. */
async function changeFew({ server, path, ledger }, first) {
  const length = Math.ceil((ledger.count - first) / CHANGED_ONE_IN);
  const numbers = Array.from({ length }, (_, at) => first + at * CHANGED_ONE_IN);
  for (let at = 0; at < numbers.length; at += BULK.size) {
    const batch = numbers.slice(at, at + BULK.size);
    const body = `{"docs":[${batch.map((number) => ledger.next(number))}]}`;
    const rows = jsonOf(await server.http.send(server.http.prepare("POST", `${path}/_bulk_docs`, body)), 201);
    for (const [index, number] of batch.entries()) {
      if (!rows[index]?.ok) wrong(`Document ${number} was not changed`, rows[index]);
      ledger.record(number, rows[index].rev);
    }
  }
}

/** The costs of a full backup, of several runs that each follow a change to 1% of it, and of restoring them all. */
export function measureChain(db) {
  return withDir(async (dir) => {
    const full = await timeBackup(TOOLS.shardfeed, db, dir);
    const incrementals = [];
    for (let run = 0; run < INCREMENTAL_RUNS; run++) {
      await changeFew(db, run);
      incrementals.push(await timeBackup(TOOLS.shardfeed, db, dir));
    }
    return { full, incrementals, restore: await timeRestore(TOOLS.shardfeed, db, dir) };
  });
}

/** Under each tool's name, the costs of a backup and a restore in each round. The tools take turns to go first. */
export async function compareTools(db, rounds) {
  const names = Object.keys(TOOLS);
  const costs = Object.fromEntries(names.map((name) => [name, []]));
  for (let round = 0; round < rounds; round++) {
    for (const name of round % 2 ? names.toReversed() : names) {
      await withDir(async (dir) => {
        const backup = await timeBackup(TOOLS[name], db, dir);
        costs[name].push({ backup, restore: await timeRestore(TOOLS[name], db, dir) });
      });
    }
  }
  return costs;
}
