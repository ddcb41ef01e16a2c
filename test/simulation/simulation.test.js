import { execFile } from "node:child_process";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { expect, test } from "vitest";

const MAIN = fileURLToPath(new URL("main.js", import.meta.url));
const simulate = (...args) => promisify(execFile)(process.execPath, [MAIN, ...args], { maxBuffer: 2 ** 26 });

test("the promise holds in 300 simulated runs, which between them meet every kind of trouble", {
  timeout: 300_000,
}, async () => {
  const { stdout } = await simulate("300", "--jobs", "1");
  expect(stdout).toContain("300 passed, 0 failed");
  const events = ["201", "202", "410", "removals", "moves", "rollbacks", "substitutions", "failed requests"];
  const halfAlive = ["bad disks", "orderly stops", "catalogs learned late"];
  const trials = [
    "one bad disk",
    "all disks slow",
    "a paused coordinator",
    "coordinators that disagree",
    "a skewed clock",
  ];
  for (const event of [...events, ...halfAlive, ...trials.map((name) => `trials of ${name}`)]) {
    expect(stdout).toMatch(new RegExp(`[1-9]\\d*  ${event}\n`));
  }
});

test("--kinds gives every seed those faults and no others, and refuses one that it does not know", async () => {
  const { stdout } = await simulate("--seed", "1", "--kinds", "crash,trim");
  expect(stdout).toContain('"kinds":["crash","trim"]');
  await expect(simulate("1", "--kinds", "crash,flood")).rejects.toMatchObject({
    code: 2,
    stderr: expect.stringContaining('not "flood"'),
  });
});

test("a seed replays exactly, and another seed does not", async () => {
  const [first, again, other] = await Promise.all(["7", "7", "8"].map((seed) => simulate("--seed", seed)));
  expect(again.stdout).toBe(first.stdout);
  expect(other.stdout).not.toBe(first.stdout);
});

test("a coordinator that hears late of a deletion takes the database back from a node that was wiped", async () => {
  const { stdout } = await simulate("--seed", "7431");
  expect(stdout).toMatch(/c1 hears nothing from the catalog.*is deleted.*n3 is wiped.*passed/s);
});

test("a range stays with an owner that was rebuilt after a trim, when that sends an old reader to another copy", async () => {
  const { stdout } = await simulate("--seed", "7928");
  expect(stdout).toMatch(/is wiped.*all syncs take.*passed/s);
});
