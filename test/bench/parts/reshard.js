// Measures a split beside a node's rebuild, and writes during a split. It exits with 1 if a target is missed.
//
//   node test/bench/parts/reshard.js [--documents 1000000]
import assert from "node:assert/strict";
import { loadavg } from "node:os";
import { parseArgs } from "node:util";
import { filledDatabase } from "../backups.js";
import { show, table } from "../report.js";
import { measureReshard, measureSplit } from "../reshard.js";
import { withShardfeed } from "../servers.js";

const RATIO_MAX = 2;
const WRITE_MS_LIMIT = 1000;

const { values } = parseArgs({ options: { documents: { type: "string", default: "1000000" } } });
const documents = Number(values.documents);
assert(Number.isInteger(documents) && documents > 0, "--documents takes a whole number above 0.");

const { rebuild, split, writes } = await withShardfeed({}, async (server) =>
  measureReshard(await filledDatabase(server, documents)),
);

// A rebuild keeps one node busy and a split all three, so with few cores their ratio also measures the lack of them.
const alone = await withShardfeed({ nodeCount: 1 }, async (server) =>
  measureSplit(await filledDatabase(server, documents)),
);

const costRow = (title, figure, target = "", cost = split) => {
  const [rebuilt, divided] = [rebuild[figure], cost[figure]];
  return [title, show(rebuilt, "s"), show(divided, "s"), show(divided / rebuilt, "×"), target];
};
const writeRow = (title, { count, medianMs, longestMs }) => [
  title,
  show(count),
  show(medianMs, "ms"),
  show(longestMs, "ms"),
  `under ${show(WRITE_MS_LIMIT, "ms")}`,
];
const { before, peak, after } = split.disk;
const tables = [
  table(
    [`${show(documents)} documents`, "A node's rebuild", "Split to q=8", "Ratio", "Target"],
    [
      costRow("Time", "seconds", `at most ${RATIO_MAX}×`),
      costRow("CPU of all processes", "cpu"),
      costRow("Time until quiet", "secondsUntilQuiet"),
      costRow("CPU until quiet", "cpuUntilQuiet"),
      costRow("Time, if one node splits alone", "seconds", "", alone),
    ],
  ),
  table(
    ["Split to q=8", "Before", "At the peak", "After"],
    [["Disk of all nodes", ...[before, peak, after].map((bytes) => show(bytes / 1e6, "MB"))]],
  ),
  table(
    ["Writes during a split to q=16", "Count", "Median", "Longest", "Target"],
    [writeRow("All", writes.all), writeRow("Within a second of the flip", writes.nearFlip)],
  ),
];
const misses = [
  split.seconds > RATIO_MAX * rebuild.seconds && `The split takes more than ${RATIO_MAX}× as long as the rebuild.`,
  writes.all.longestMs >= WRITE_MS_LIMIT && `A write took ${WRITE_MS_LIMIT} ms or more.`,
  writes.failures.length > 0 && `The first write that failed got ${writes.failures[0]}`,
].filter(Boolean);

console.log(`${tables.join("\n\n")}\n\nFailed requests: ${writes.failures.length}.`);
console.log(`The load average over the last minute was ${show(loadavg()[0])}.\n`);
console.log(misses.length === 0 ? "Every target was met." : misses.join("\n"));
process.exitCode = misses.length === 0 ? 0 : 1;
