import { addToTrimHistory, FailoverLog, mayHaveMissed } from "@shardfeed/core";
import fc from "fast-check";
import { expect, test } from "vitest";

const log = new FailoverLog();

test("a purged tombstone concerns a reader that may have the document and has not passed its deletion", () => {
  const history = addToTrimHistory([], ["x", 20], 10);
  expect([9, 10, 19, 20].map((seq) => mayHaveMissed(log, history, { x: seq }, {}))).toEqual([false, true, true, false]);
  expect(mayHaveMissed(log, history, { x: 10 }, { x: 20 })).toBe(false);
  expect(mayHaveMissed(log, history, { x: 5, y: 30 }, {})).toBe(true);
});

test("the summary stays short, and never hides a deletion that a reader needs", () => {
  const seq = fc.integer({ min: 1, max: 300 });
  const deletions = fc.array(fc.tuple(fc.constantFrom("x", "y"), seq, seq), { maxLength: 80, size: "max" });
  const clock = fc.record({ x: seq, y: seq });
  fc.assert(
    fc.property(deletions, fc.boolean(), clock, (all, inOrder, reader) => {
      if (inOrder) all.sort((a, b) => a[1] - b[1]);
      const history = all.reduce((list, [branch, born, age]) => addToTrimHistory(list, [branch, born + age], born), []);
      const missed = all.some(
        ([branch, born, age]) => born <= Math.max(reader.x, reader.y) && reader[branch] < born + age,
      );
      expect(history.length).toBeLessThanOrEqual(16);
      expect(mayHaveMissed(log, history, reader, {}) || !missed).toBe(true);
    }),
  );
});

test("a removal that is noted again, as by the child of a split, leaves the history as it was", () => {
  const history = addToTrimHistory(addToTrimHistory([], ["x", 4], 1), ["x", 6], 5);
  expect(addToTrimHistory(history, ["x", 4], 2)).toEqual(history);
});
