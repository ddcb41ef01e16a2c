// Which copy is wrong when copies disagree, and when it may be rebuilt.
import { findWrongCopies, obstacleToRepair } from "@shardfeed/core";
import { expect, test } from "vitest";

test.each([
  [{ a: "x", b: "x", c: "y" }, "", ["c"]],
  [{ a: "x", b: "x", c: "" }, "a", ["c"]],
  [{ a: "x", b: "y" }, "", undefined],
  [{ a: "x", b: "y" }, "b", ["b"]],
  [{ a: "x", b: "y" }, "ab", undefined],
  [{ a: "x", b: "y", c: "z" }, "", undefined],
  [{ a: "x", b: "y", c: "z" }, "a", undefined],
  [{ a: "", b: "", c: "x" }, "ab", ["a", "b"]],
  [{ a: "x", b: "x", c: "y", d: "y" }, "d", ["c", "d"]],
])("of %j, with the unsound copies %j, the wrong ones are %j", (hashes, unsound, wrong) => {
  expect(findWrongCopies(new Map(Object.entries(hashes)), new Set(unsound))).toEqual(wrong);
});

test.each([
  [{ a: "damaged", b: "ok", c: "ok" }, undefined],
  [{ a: "damaged" }, "it is the only copy"],
  [{ a: "damaged", b: "ok", c: "unchecked" }, "the copy on c is unchecked"],
  [{ a: "damaged", b: "damaged", c: "ok" }, "the copy on b is damaged"],
])("among %j, what keeps a from being rebuilt is %j", (verdicts, obstacle) => {
  expect(obstacleToRepair("a", new Map(Object.entries(verdicts)))).toBe(obstacle);
});
