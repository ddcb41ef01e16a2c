// A small run of the whole benchmark, so that it keeps working.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { useDir } from "../support/fixtures.js";
import { ROOT, run } from "../support/processes.js";
import { WORKLOADS } from "./workloads.js";

test("the benchmark runs every workload against Shardfeed, and finds every answer right", async () => {
  const file = join(useDir(), "bench.json");
  const args = [join(ROOT, "test/bench/run.js"), "--scale", "0.01", "--runs", "1", "--json", file];
  expect(await run(process.execPath, args, { timeoutMs: 240_000 })).toContain("Every answer was checked.");
  const { failures, runs } = JSON.parse(readFileSync(file, "utf8"));
  expect(failures).toEqual([]);
  expect(Object.keys(runs.Shardfeed[0].results)).toEqual(Object.keys(WORKLOADS));
});
