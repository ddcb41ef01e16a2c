// Compares a consumer's workers with plain readers of the feed, and exits with 1 if they miss a target.
//
//   node test/bench/parts/consumers.js [DOCUMENTS] [ROUNDS]
import assert from "node:assert/strict";
import { loadavg } from "node:os";
import { compareConsumers } from "../consumers.js";
import { withShardfeed } from "../servers.js";

const WRITES_PER_ROUND = 20;
const [documents = 20_000, rounds = 9] = process.argv.slice(2).map(Number);
assert(documents > 0 && rounds > 0, "Give a number of documents, and a number of rounds.");

await withShardfeed({}, async (server) => {
  console.log("| Workload | Plain reader | Consumer | Ratio | Target |\n| --- | --: | --: | --: | --: |");
  const size = { documents, rounds, writes: rounds * WRITES_PER_ROUND };
  for await (const { title, unit, plain, consumer, ratio, atLeast, atMost } of compareConsumers(server, size)) {
    const show = (figure) => `${figure.toLocaleString("en", { maximumFractionDigits: unit === "ms" ? 1 : 0 })} ${unit}`;
    const target = atLeast ? `at least ${atLeast}×` : `at most ${atMost}×`;
    console.log(`| ${title} | ${show(plain)} | ${show(consumer)} | ${ratio.toFixed(2)}× | ${target} |`);
    if (ratio < atLeast || ratio > atMost) process.exitCode = 1;
  }
  console.log(`\nThe load average over the last minute was ${loadavg()[0].toFixed(1)}.`);
});
