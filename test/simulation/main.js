// npm run simulate -- [COUNT] [--from SEED] [--jobs N]     many seeds
// npm run simulate -- --seed SEED                          one seed, with all that happens in it
// Either takes --kinds A,B, which gives every seed those kinds of fault in place of its own mix.
import { once } from "node:events";
import { availableParallelism } from "node:os";
import { parseArgs } from "node:util";
import { isMainThread, parentPort, Worker, workerData } from "node:worker_threads";
import { simulate } from "./run.js";
import { KINDS } from "./shape.js";

const SEEDS_SHOWN = 8;

async function runShare({ from, count, job, jobs, kinds }) {
  // Every refusal is an error, and its stack is dear. A seed that is replayed alone has them.
  Error.stackTraceLimit = 0;
  const outcomes = [];
  for (let seed = from + job; seed < from + count; seed += jobs) {
    const { failures, counts, peaks } = await simulate(seed, { kinds });
    outcomes.push({ seed, checks: failures.map(({ check, message }) => check ?? message), counts, peaks });
    for (const { message } of failures) console.error(`seed ${seed}: ${message}`);
    // A run never leaves the microtask queue, so output would otherwise wait for the end.
    await new Promise(setImmediate);
  }
  return outcomes;
}

function report(outcomes) {
  const [totals, failures] = [{}, new Map()];
  for (const { seed, checks, counts, peaks } of outcomes.sort((a, b) => a.seed - b.seed)) {
    for (const [name, count] of Object.entries(counts)) totals[name] = (totals[name] ?? 0) + count;
    for (const [name, peak] of Object.entries(peaks))
      totals[`most ${name}`] = Math.max(totals[`most ${name}`] ?? 0, peak);
    for (const check of checks) failures.set(check, [...(failures.get(check) ?? []), seed]);
  }
  for (const [name, total] of Object.entries(totals).sort()) console.log(`${String(total).padStart(9)}  ${name}`);
  for (const [check, seeds] of failures)
    console.log(`FAILED ${check}: ${seeds.length} seeds, such as ${seeds.slice(0, SEEDS_SHOWN)}`);
  const failed = outcomes.filter(({ checks }) => checks.length > 0).length;
  console.log(`${outcomes.length - failed} passed, ${failed} failed`);
  return failed;
}

function wholeNumber(text, what) {
  if (/^[1-9]\d*$/.test(text)) return Number(text);
  console.error(`${what} must be a whole number above 0, not "${text}"`);
  process.exit(2);
}

function kindsIn(text) {
  const kinds = text.split(",");
  const unknown = kinds.find((kind) => !KINDS.includes(kind));
  if (unknown === undefined) return kinds;
  console.error(`--kinds takes some of ${KINDS}, not "${unknown}"`);
  process.exit(2);
}

async function main() {
  const options = {
    seed: { type: "string" },
    from: { type: "string" },
    jobs: { type: "string" },
    kinds: { type: "string" },
  };
  const { values, positionals } = parseArgs({ options, allowPositionals: true });
  const kinds = values.kinds === undefined ? undefined : kindsIn(values.kinds);
  if (values.seed) {
    const { failures, fingerprint } = await simulate(wholeNumber(values.seed, "--seed"), { print: console.log, kinds });
    for (const failure of failures) console.log(failure);
    if (failures.length === 0) console.log(`passed, with fingerprint ${fingerprint}`);
    return failures.length;
  }
  const count = wholeNumber(positionals[0] ?? "1000", "the count");
  const from = wholeNumber(values.from ?? "1", "--from");
  const jobs = wholeNumber(values.jobs ?? String(availableParallelism()), "--jobs");
  const shares = Array.from({ length: jobs }, async (_, job) => {
    const [outcomes] = await once(
      new Worker(new URL(import.meta.url), {
        workerData: { from, count, job, jobs, kinds },
        resourceLimits: { maxYoungGenerationSizeMb: 192 },
      }),
      "message",
    );
    return outcomes;
  });
  return report((await Promise.all(shares)).flat());
}

if (isMainThread) process.exitCode = (await main()) ? 1 : 0;
else parentPort.postMessage(await runShare(workerData));
