// The command behind `npm run bench`. docs/measurements.md describes its workloads and results.
import { writeFileSync } from "node:fs";
import { availableParallelism, cpus, loadavg, totalmem } from "node:os";
import { parseArgs } from "node:util";
import { compare } from "./compare.js";
import { GROWTH_NAMES, growth } from "./growth.js";
import { planAt } from "./measure.js";
import { show } from "./report.js";
import { reachCouchdb } from "./servers.js";
import { WORKLOADS } from "./workloads.js";

const SCALE_MAX = 10;
const RUNS_MAX = 100;
const MODES = ["cold", "warm"];
const USAGE = `Usage: npm run bench -- [--couchdb URL [--couchdb-pids PID,…]] [--runs 3] [--mode cold|warm] [OPTION…]
       npm run bench -- --growth [OPTION…]
Options: --only NAME,…  --scale 1  --json FILE  --profile DIR
Workloads: ${Object.keys(WORKLOADS).join(", ")}
Growth: ${GROWTH_NAMES.join(", ")}`;

function demand(condition, complaint) {
  if (!condition) throw new Error(complaint);
}

async function readOptions() {
  const texts = ["couchdb", "couchdb-pids", "runs", "mode", "only", "scale", "json", "profile"];
  const { values } = parseArgs({
    options: { growth: { type: "boolean" }, ...Object.fromEntries(texts.map((name) => [name, { type: "string" }])) },
  });
  const known = values.growth ? GROWTH_NAMES : Object.keys(WORKLOADS);
  const only = values.only?.split(",") ?? known;
  const [scale, runs] = [Number(values.scale ?? 1), Number(values.runs ?? 3)];
  const pids = values["couchdb-pids"]?.split(",").map(Number);
  const url = values.couchdb;
  for (const name of only) demand(known.includes(name), `--only does not know '${name}'`);
  demand(scale > 0 && scale <= SCALE_MAX, `--scale must be above 0 and at most ${SCALE_MAX}`);
  demand(Number.isInteger(runs) && runs >= 1 && runs <= RUNS_MAX, `--runs must be from 1 to ${RUNS_MAX}`);
  const modes = MODES.filter((mode) => mode === (values.mode ?? mode));
  demand(modes.length > 0, `--mode must be ${MODES.join(" or ")}`);
  const comparing = url ?? values.runs ?? values.mode;
  demand(!values.growth || comparing === undefined, "--growth runs once and warm, against Shardfeed alone");
  demand(url === undefined || (URL.canParse(url) && url.startsWith("http://")), "--couchdb must be an http:// URL");
  demand(!pids || (url && pids.every((pid) => pid > 0)), "--couchdb-pids takes process ids, and needs --couchdb");
  const couchdb =
    url && (await reachCouchdb(url, pids).catch((error) => demand(false, `Cannot use CouchDB: ${error.message}`)));
  const names = known.filter((name) => only.includes(name));
  return { ...values, names, scale, runs, modes, plan: planAt(scale), couchdb };
}

const options = await readOptions().catch((error) => {
  console.error(`${error.message}\n${USAGE}`);
  process.exit(2);
});
const setting = [
  `${availableParallelism()} cores of ${cpus()[0]?.model}`,
  show(totalmem() / 2 ** 30, "GiB"),
  `load ${show(loadavg()[0])}`,
  `Node ${process.versions.node}`,
  ...(options.couchdb ? [`CouchDB ${options.couchdb.version} (${options.couchdb.pids().length} processes found)`] : []),
  `scale ${options.scale}`,
].join(", ");
console.log(setting);

const failures = [];
function fail(what, error) {
  failures.push(`${what}: ${error.message}`);
  console.error(`  FAILED ${failures.at(-1)}`);
}

const report = await (options.growth ? growth : compare)({ ...options, fail });
console.log(failures.length === 0 ? "\nEvery answer was checked." : `\nFailed:\n${failures.join("\n")}`);
if (options.json) writeFileSync(options.json, `${JSON.stringify({ setting, failures, ...report }, null, 2)}\n`);
process.exitCode = failures.length > 0 || report.lines?.some(({ holds }) => holds === false) ? 1 : 0;
