// Enough simulated runs for every kind of fault, and every kind of answer, to occur.
import { expect, test } from "vitest";
import { runSimulation } from "./command.js";

test("the guarantees hold in 220 simulated runs, which between them meet every kind of trouble", {
  timeout: 900_000,
}, async () => {
  const { stdout } = await runSimulation("220", "--jobs", "1");
  expect(stdout).toContain("220 passed, 0 failed");
  const events = ["201", "202", "410", "removals", "moves", "rollbacks", "substitutions", "failed requests"];
  const halfAlive = ["bad disks", "orderly stops", "catalogs learned late"];
  const consumers = [
    "batches",
    "lost batches",
    "consumer resets",
    "trims held back",
    "consumers that end with parked rows",
  ];
  const backups = [
    "backups",
    "restores",
    "readers of a restore that ended",
    "readers of a restore that were rolled back",
  ];
  const members = ["revocations", "changes of channels during a backfill", "forbidden writes of members"];
  const reshards = ["first splits", "splits after a split", "rises of n", "falls of n", "tokens carried over a split"];
  const trials = [
    "one bad disk",
    "all disks slow",
    "a paused coordinator",
    "coordinators that disagree",
    "a skewed clock",
  ];
  for (const event of [
    ...events,
    ...halfAlive,
    ...consumers,
    ...backups,
    ...members,
    ...reshards,
    ...trials.map((name) => `trials of ${name}`),
  ]) {
    expect(stdout).toMatch(new RegExp(`[1-9]\\d*  ${event}\n`));
  }
});
