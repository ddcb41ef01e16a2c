// What the children of a split inherit of a consumer's progress, and which version of it wins after a partition.
import {
  DEFAULT_CONSUMER,
  HANDED_OVER,
  inheritProgress,
  mergeDocuments,
  Progress,
  rangeOf,
  sealOf,
} from "@shardfeed/core";
import { expect, test } from "vitest";

const CONSUMER = { ...DEFAULT_CONSUMER, epoch: 1 };
const NOW = 1000;
const IDS = Array.from({ length: 20 }, (_, index) => `doc${index}`);
const [LEFT, RIGHT] = [0, 1].map((range) => IDS.find((id) => rangeOf(id, 2) === range));
const at = (passed) => Progress.inEpoch(undefined, CONSUMER, { passed });
const childrenOf = (parent) => [0, 1].map((range) => inheritProgress(parent, range, 2));

function grant(progress, id, ids, { isRetry = false, date = NOW } = {}) {
  const rows = ids.map((each) => ({ id: each, rev: "1-a" }));
  return Progress.grant(progress, CONSUMER, { id, rows, to: { passed: 9 }, isRetry }, date);
}

test("a batch that is out holds each child, and its ack moves each", () => {
  for (const child of childrenOf(grant(at(3), "out", IDS))) {
    expect([Progress.isLeased(child), child.checkpoint.passed]).toEqual([true, 3]);
    const acked = Progress.ack(child, "out", [], NOW);
    expect([Progress.isLeased(acked), acked.checkpoint.passed]).toEqual([false, 9]);
  }
});

test("a child's fence rises above its parent's, even if the clock has stepped back", () => {
  const parent = Progress.ack(grant(at(0), "old", IDS), "old", [], NOW);
  for (const child of childrenOf(parent)) expect(grant(child, "new", IDS, { date: 1 }).fence).toBe(NOW + 1);
});

test("the parent's last ack can be repeated in each child", () => {
  const parent = Progress.ack(grant(at(0), "old", IDS), "old", [], NOW);
  for (const child of childrenOf(parent)) expect(Progress.ack(child, "old", [], NOW)).toBe(child);
});

test("a child names no document of its sibling", () => {
  const parked = [LEFT, RIGHT].map((id) => ({ id, reason: "no", retry: true }));
  const suspect = { id: LEFT, rev: "1-a", failures: 2 };
  const parent = grant({ ...at(0), parked, suspect }, "again", [LEFT], { isRetry: true });
  const [left, right] = childrenOf(parent);
  expect(left).toEqual({ ...parent, parked: [parked[0]] });
  expect(right.parked).toEqual([parked[1]]);
  expect(JSON.stringify(right)).not.toContain(`"${LEFT}"`);
});

test("a row that fails alone across a split is parked in its own child only", () => {
  const strict = { ...CONSUMER, maxAttempts: 1 };
  const fail = (child) => Progress.release(child, strict, { id: "alone", failure: "boom" }, NOW);
  const children = childrenOf(grant(at(0), "alone", [RIGHT])).map(fail);
  expect(children.map(({ parked }) => parked)).toEqual([[], [{ id: RIGHT, reason: "boom" }]]);
});

test.each([
  ["no version", [], undefined],
  ["no seal", [at(1), at(2)], at(2)],
  ["a minority's seal of nothing", [sealOf(undefined), at(2)], sealOf(at(2))],
  ["a seal behind in fence", [sealOf(at(2)), { ...at(1), fence: 7 }], sealOf({ ...at(2), fence: 7 })],
  ["a finished handover", [at(5), sealOf(at(2)), HANDED_OVER], HANDED_OVER],
])("conflicting versions with %s", (_, versions, merged) => {
  expect(mergeDocuments(versions)).toEqual(merged);
  expect(mergeDocuments(versions.toReversed())).toEqual(merged);
});
