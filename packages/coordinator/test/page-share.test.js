// A page of a database with many ranges passes most of them by, and must not always pass the same ones.
import { expect, test } from "vitest";
import { firstRange, rowsPerRange, runMin } from "../dist/feed/page-share.js";

test("a page takes runs only where an even share would be shorter", () => {
  expect([runMin(100, 4), runMin(100, 64), runMin(40, 16), runMin(1, 64), runMin(Infinity, 64)]).toEqual([
    1, 25, 10, 1, 1,
  ]);
});

test("a page without rows asks no range for any", () => {
  expect([rowsPerRange(0, 3), rowsPerRange(1, 3), rowsPerRange(100, 64)]).toEqual([0, 1, 25]);
});

test.each([16, 64])("at q=%i every range soon has a turn, however many writes each page passes", (ranges) => {
  for (let passed = 100; passed <= 6400; passed += 100) {
    const visited = new Set();
    for (let page = 0; page < 4 * ranges; page++)
      for (let run = 0; run < 4; run++) visited.add((firstRange(page * passed, 100, ranges) + run) % ranges);
    expect(visited.size, `${passed} writes a page`).toBe(ranges);
  }
});
