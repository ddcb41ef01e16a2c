// The simulation's command line.
//
//   npm run simulate -- [COUNT] [--from SEED] [--jobs N]    runs many seeds
//   npm run simulate -- --seed SEED                         runs one seed, and prints all that happens in it
//
// Both take --kinds A,B, which gives every seed those kinds of fault in place of its own mix, and --with A,B, which adds
// them to that mix.
//
// The fingerprint of many seeds covers what the clients did and saw, and when, and every byte sent or stored.
// It does not depend on --jobs, so a refactoring can show that it changed nothing by leaving it the same.
import { createHash } from "node:crypto";
import { once } from "node:events";
import { availableParallelism } from "node:os";
import { parseArgs } from "node:util";
import { isMainThread, parentPort, Worker, workerData } from "node:worker_threads";
import { Violation } from "./errors.js";
import { simulate } from "./run.js";
import { KINDS } from "./shape.js";

/** @import { Kind } from "./shape.js" */

/** @typedef {Awaited<ReturnType<typeof runShare>>} Outcomes */

const SEEDS_SHOWN = 8;

/**
 * Runs one worker's share of the seeds.
 * @param {{ from: number, count: number, job: number, jobs: number, kinds?: Kind[], added?: Kind[] }} share
 */
async function runShare({ from, count, job, jobs, kinds, added }) {
  // Every refused request makes an Error, and stack traces are expensive. Replaying a single seed gives them.
  Error.stackTraceLimit = 0;
  const outcomes = [];
  for (let seed = from + job; seed < from + count; seed += jobs) {
    const { failures, checksum, counts, peaks } = await simulate(seed, { kinds, added });
    const checks = failures.map((failure) => (failure instanceof Violation ? failure.check : failure.message));
    outcomes.push({ seed, checks, checksum, counts, peaks });
    for (const { message } of failures) console.error(`seed ${seed}: ${message}`);
    // A run never leaves the microtask queue, so output would otherwise wait for the end.
    await new Promise(setImmediate);
  }
  return outcomes;
}

/**
 * Prints a summary, and returns the number of seeds that failed.
 * @param {Outcomes} outcomes
 */
function report(outcomes) {
  /** @type {Record<string, number>} */
  const totals = {};
  /** The seeds that failed each check. @type {Map<string, number[]>} */
  const failures = new Map();
  const fingerprint = createHash("sha256");
  for (const { seed, checks, checksum, counts, peaks } of outcomes.sort((a, b) => a.seed - b.seed)) {
    fingerprint.update(`${seed} ${checksum}\n`);
    for (const [name, count] of Object.entries(counts)) totals[name] = (totals[name] ?? 0) + count;
    for (const [name, peak] of Object.entries(peaks))
      totals[`most ${name}`] = Math.max(totals[`most ${name}`] ?? 0, peak);
    for (const check of checks) failures.set(check, [...(failures.get(check) ?? []), seed]);
  }
  for (const [name, total] of Object.entries(totals).sort()) console.log(`${String(total).padStart(9)}  ${name}`);
  for (const [check, seeds] of failures)
    console.log(`FAILED ${check}: ${seeds.length} seeds, such as ${seeds.slice(0, SEEDS_SHOWN)}`);
  console.log(`fingerprint ${fingerprint.digest("hex").slice(0, 16)}`);
  const failed = outcomes.filter(({ checks }) => checks.length > 0).length;
  console.log(`${outcomes.length - failed} passed, ${failed} failed`);
  return failed;
}

/**
 * @param {string} text
 * @param {string} what
 */
function parseWholeNumber(text, what) {
  if (/^[1-9]\d*$/.test(text)) return Number(text);
  console.error(`${what} must be a whole number above 0, not "${text}"`);
  process.exit(2);
}

/** @param {string} text */
function parseKinds(text) {
  return text.split(",").map((name) => {
    const kind = KINDS.find((each) => each === name);
    if (kind) return kind;
    console.error(`--kinds and --with take some of ${KINDS}, not "${name}"`);
    return process.exit(2);
  });
}

async function main() {
  const options = /** @type {const} */ ({
    seed: { type: "string" },
    from: { type: "string" },
    jobs: { type: "string" },
    kinds: { type: "string" },
    with: { type: "string" },
  });
  const { values, positionals } = parseArgs({ options, allowPositionals: true });
  const kinds = values.kinds === undefined ? undefined : parseKinds(values.kinds);
  const added = values.with === undefined ? undefined : parseKinds(values.with);
  if (values.seed) {
    const { failures, fingerprint } = await simulate(parseWholeNumber(values.seed, "--seed"), {
      print: console.log,
      kinds,
      added,
    });
    for (const failure of failures) console.log(failure);
    if (failures.length === 0) console.log(`passed, with fingerprint ${fingerprint}`);
    return failures.length;
  }
  const count = parseWholeNumber(positionals[0] ?? "1000", "the count");
  const from = parseWholeNumber(values.from ?? "1", "--from");
  const jobs = parseWholeNumber(values.jobs ?? String(availableParallelism()), "--jobs");
  const shares = Array.from({ length: jobs }, async (_, job) => {
    const [outcomes] = await once(
      new Worker(new URL(import.meta.url), {
        workerData: { from, count, job, jobs, kinds, added },
        resourceLimits: { maxYoungGenerationSizeMb: 192 },
      }),
      "message",
    );
    return /** @type {Outcomes} */ (outcomes);
  });
  return report((await Promise.all(shares)).flat());
}

if (isMainThread) process.exitCode = (await main()) ? 1 : 0;
else parentPort?.postMessage(await runShare(workerData));
