// Measures `shardfeed backup` and `shardfeed restore`, and exits with 1 if they miss a target.
//
//   node test/bench/parts/backups.js [--documents 100000] [--rounds 5]
//   node test/bench/parts/backups.js --growth [--sizes 100000,1000000]
import assert from "node:assert/strict";
import { loadavg } from "node:os";
import { parseArgs } from "node:util";
import { compareTools, filledDatabase, measureChain } from "../backups.js";
import { median } from "../measure.js";
import { growthTable, show, table } from "../report.js";
import { withShardfeed } from "../servers.js";

const SPEED_UP_MIN = 2;
const INCREMENTAL_PERCENT_MAX = 5;
/** Memory counts as flat if a command's peak at the last size is at most this many times that at the first. */
const MEMORY_GROWTH_MAX = 1.25;

const { values } = parseArgs({
  options: {
    growth: { type: "boolean" },
    documents: { type: "string", default: "100000" },
    rounds: { type: "string", default: "5" },
    sizes: { type: "string", default: "100000,1000000" },
  },
});
const [documents, rounds, ...sizes] = [values.documents, values.rounds, ...values.sizes.split(",")].map(Number);
const isCount = (number) => Number.isInteger(number) && number > 0;
assert([documents, rounds, ...sizes].every(isCount), "--documents, --rounds and --sizes take whole numbers above 0.");

const misses = [];
const withDatabase = (size, work) => withShardfeed({}, async (server) => work(await filledDatabase(server, size)));
const print = (text) => console.log(`${text}\n\nThe load average over the last minute was ${show(loadavg()[0])}.\n`);

async function compare() {
  const { shardfeed, couchbackup } = await withDatabase(documents, (db) => compareTools(db, rounds));
  const row = (title, step, figure, unit, scale = 1) => {
    const [ours, theirs] = [shardfeed, couchbackup].map((costs) => costs.map((cost) => cost[step][figure] * scale));
    const ratio = median(ours.map((own, round) => theirs[round] / own));
    if (figure === "seconds" && ratio < SPEED_UP_MIN) misses.push(`The ${step} is not ${SPEED_UP_MIN}× as fast.`);
    return [title, show(median(ours), unit), show(median(theirs), unit), show(ratio, "×")];
  };
  const rows = [
    row("Backup: time", "backup", "seconds", "s"),
    row("Backup: CPU of all processes", "backup", "cpu", "s"),
    row("Backup: size", "backup", "bytes", "MB", 1e-6),
    row("Restore: time", "restore", "seconds", "s"),
    row("Restore: CPU of all processes", "restore", "cpu", "s"),
  ];
  print(table([`${show(documents)} documents`, "Shardfeed", "couchbackup", "Ratio"], rows));
}

/** What each later run cost, in per cent of the full one. */
const percentsOf = ({ full, incrementals }, figure) => incrementals.map((cost) => (100 * cost[figure]) / full[figure]);

function figuresOf(chain) {
  const { full, restore } = chain;
  const common = (step, { seconds, cpu, commandPeak, serverPeak }) => ({
    [`${step}: time, s`]: seconds,
    [`${step}: CPU of all processes, s`]: cpu,
    [`${step}: command's peak RSS, MiB`]: commandPeak,
    [`${step}: server's peak RSS, MiB`]: serverPeak.rss,
    [`${step}: the same without mapped files`]: serverPeak.anonymous,
  });
  const percent = (figure) => median(percentsOf(chain, figure));
  return {
    ...common("Full backup", full),
    "Full backup: size, MB": full.bytes / 1e6,
    "After 1% changed: time, % of full": percent("seconds"),
    "After 1% changed: CPU while it runs, % of full": percent("cpuAtExit"),
    "After 1% changed: CPU until quiet, % of full": percent("cpu"),
    "After 1% changed: the same, at most": Math.max(...percentsOf(chain, "cpu")),
    "After 1% changed: size, % of full": percent("bytes"),
    ...common("Restore", restore),
  };
}

async function growth() {
  const chains = [];
  for (const size of sizes) chains.push(await withDatabase(size, measureChain));
  print(growthTable("Documents", Object.fromEntries(sizes.map((size, at) => [show(size), figuresOf(chains[at])]))));
  const [first, last] = [chains[0], chains.at(-1)];
  for (const [step, command] of Object.entries({ full: "backup", restore: "restore" })) {
    if (last[step].commandPeak <= MEMORY_GROWTH_MAX * first[step].commandPeak) continue;
    misses.push(`The memory of \`${command}\` grows by more than ${MEMORY_GROWTH_MAX}×.`);
  }
  // The CPU until quiet has no target here, because it includes compactions that the updates had left for any reader.
  for (const figure of ["seconds", "cpuAtExit", "bytes"]) {
    if (median(percentsOf(last, figure)) < INCREMENTAL_PERCENT_MAX) continue;
    misses.push(`At the last size, a later run is not under ${INCREMENTAL_PERCENT_MAX}% of the first in ${figure}.`);
  }
}

await (values.growth ? growth() : compare());
console.log(misses.length === 0 ? "Every target was met." : misses.join("\n"));
process.exitCode = misses.length === 0 ? 0 : 1;
