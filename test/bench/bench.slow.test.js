// A small run of the whole benchmark, so that it keeps working.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { useDir } from "../support/fixtures.js";
import { ROOT, run } from "../support/processes.js";
import { compareTools, filledDatabase, measureChain } from "./backups.js";
import { compareConsumers } from "./consumers.js";
import { measureReshard } from "./reshard.js";
import { withShardfeed } from "./servers.js";
import { WORKLOADS } from "./workloads.js";

test("the benchmark runs every workload against Shardfeed, and finds every answer right", async () => {
  const file = join(useDir(), "bench.json");
  const args = [join(ROOT, "test/bench/run.js"), "--scale", "0.01", "--runs", "1", "--json", file];
  expect(await run(process.execPath, args, { timeoutMs: 240_000 })).toContain("Every answer was checked.");
  const { failures, runs } = JSON.parse(readFileSync(file, "utf8"));
  expect(failures).toEqual([]);
  for (const { Shardfeed } of [runs.cold, runs.warm])
    expect(Object.keys(Shardfeed[0].results).sort()).toEqual(Object.keys(WORKLOADS).sort());
});

test("the consumers' benchmark makes each comparison, and finds every answer right", async () => {
  const units = [];
  await withShardfeed({}, async (server) => {
    for await (const { unit } of compareConsumers(server, { documents: 600, rounds: 1, writes: 2 })) units.push(unit);
  });
  expect(units).toEqual(["rows/s", "rows/s", "ms"]);
});

test("the backups' benchmark runs each command, and finds every restored document right", async () => {
  await withShardfeed({}, async (server) => {
    const db = await filledDatabase(server, 300);
    const { shardfeed, couchbackup } = await compareTools(db, 1);
    expect([shardfeed.length, couchbackup.length]).toEqual([1, 1]);
    const { full, incrementals } = await measureChain(db);
    for (const { bytes } of incrementals) expect(bytes).toBeLessThan(full.bytes);
  });
});

test("the reshard's benchmark rebuilds a node and splits twice, and finds every document right", async () => {
  await withShardfeed({}, async (server) => {
    const { writes } = await measureReshard(await filledDatabase(server, 500));
    expect(writes.failures).toEqual([]);
    expect(writes.nearFlip.count).toBeGreaterThan(0);
  });
});
