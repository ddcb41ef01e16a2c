// The rules of a backup's names, times and streams, which need no server.
import { expect, test } from "vitest";
import { inChunks } from "../dist/backup/store/batches.js";
import { databaseFolder, nextRunName } from "../dist/backup/store/layout.js";
import { pointInTime } from "../dist/restore/time.js";

test.each([
  "2026-03-01T14:30Z",
  "2026-03-01T14:30:00.000Z",
  "2026-03-01 14:30:00 UTC",
  "2026-03-01T15:30+01:00",
  "2026-03-01 09:00:00 -0530",
  "2026-03-01 16:30:00,000000000+02",
])("--at reads %s", (text) => {
  expect(pointInTime(text)).toBe(Date.UTC(2026, 2, 1, 14, 30));
});

test.each(["2026-03-01T14:30", "2026-03-01", "2026-02-30T14:30Z", "2026-03-01T25:00Z", "01/03/2026", "1", ""])(
  "--at refuses %j",
  (text) => expect(() => pointInTime(text)).toThrow("with its zone"),
);

test("a run sorts after the one before, even if the clock was set back", () => {
  const first = nextRunName(Date.UTC(2026, 2, 1, 14, 30), undefined);
  expect([first, nextRunName(0, first)]).toEqual(["20260301T143000.000Z", "20260301T143000.001Z"]);
});

test("each database gets a short and safe folder of its own", () => {
  const long = "a".repeat(237);
  const folders = ["a_b", "a/b", "a$b", "a/../b", "..", `${long}a`, `${long}b`].map(databaseFolder);
  expect(new Set(folders).size).toBe(7);
  for (const folder of folders) expect(folder).toMatch(/^[\w-]{1,100}(\.\w{16})?$/);
});

test.each([
  [[], [""]],
  [
    ["a", "bcdefg", "h"],
    ["abc", "def", "gh"],
  ],
  [
    ["ab", "c"],
    ["abc", ""],
  ],
])("the pieces %j are cut into %j", async (pieces, expected) => {
  const chunks = [];
  for await (const chunk of inChunks(
    pieces.map((piece) => Buffer.from(piece)),
    3,
  ))
    chunks.push(String(chunk));
  expect(chunks).toEqual(expected);
});
