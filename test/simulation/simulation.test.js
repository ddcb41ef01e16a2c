// A few simulated runs, the simulation's command line, and the seeds that once found a bug.
import { expect, test, vi } from "vitest";
import { runSimulation } from "./command.js";

// These tests only compute, so on a busy machine they take as many times longer as it has other work.
vi.setConfig({ testTimeout: 600_000 });

test("the guarantees hold in 12 simulated runs", async () => {
  const { stdout } = await runSimulation("12", "--jobs", "1");
  expect(stdout).toContain("12 passed, 0 failed");
});

test("the fingerprint depends on what happens in the seeds, and not on the number of jobs", async () => {
  /** @param {...string} args */
  const fingerprint = async (...args) => (await runSimulation("2", ...args)).stdout.match(/^fingerprint (\w+)$/m)?.[1];
  const alone = await fingerprint("--jobs", "1");
  expect(await fingerprint("--jobs", "2")).toBe(alone);
  expect(await fingerprint("--jobs", "1", "--kinds", "crash")).not.toBe(alone);
});

test("--kinds gives every seed those faults and no others, and refuses one that it does not know", async () => {
  const { stdout } = await runSimulation("--seed", "1", "--kinds", "crash,trim");
  expect(stdout).toContain('"kinds":["crash","trim"]');
  await expect(runSimulation("1", "--kinds", "crash,flood")).rejects.toMatchObject({
    code: 2,
    stderr: expect.stringContaining('not "flood"'),
  });
});

test("a seed replays exactly, and another seed does not", async () => {
  const [first, again, other] = await Promise.all(["7", "7", "8"].map((seed) => runSimulation("--seed", seed)));
  expect(again.stdout).toBe(first.stdout);
  expect(other.stdout).not.toBe(first.stdout);
});

test("a coordinator that hears late of a deletion takes the database back from a node that was wiped", async () => {
  const { stdout } = await runSimulation("--seed", "176", "--kinds", "disk,recreate,stale");
  expect(stdout).toMatch(/c1 hears nothing from the catalog.*is deleted.*n4 is wiped.*passed/s);
});

test("a range stays with an owner that was rebuilt after a trim, when that sends an old reader to another copy", async () => {
  const { stdout } = await runSimulation("--seed", "7928");
  expect(stdout).toMatch(/is wiped.*all syncs take.*passed/s);
});

test("a child works out its channels' clocks after a crash in the middle of its filling", async () => {
  const { stdout } = await runSimulation("--seed", "318", "--kinds", "crash,reshard");
  expect(stdout).toMatch(/reshard to \{"q".*crash.*passed/s);
});
