// Trims, compactions and deletions give disk space back.
import { expect, test } from "vitest";
import { CASES, measure } from "../bench/parts/disk.js";

// So few documents all fit in LevelDB's write buffer, where space is hardest to get back.
test.each(Object.keys(CASES))("disk space comes back: %s", async (name) => {
  const { before, after } = await measure(name, 600);
  expect(before).toBeGreaterThan(600_000);
  expect(after).toBeLessThan(before / 2);
});
