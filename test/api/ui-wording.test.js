// The page's verdicts for the states that are hard to hold still on real processes.
import { expect, test } from "vitest";
import { consumerFigures, consumerState } from "../../packages/http/ui/consumer-state.js";
import { summarize } from "../../packages/http/ui/describe.js";
import { describeToken } from "../../packages/http/ui/verdict.js";

const UP = { live: true, current: true, low: 1, high: 6 };
const DOWN = { live: false, low: null, high: null };
const STALLED = { ...UP, stalled: true };

function rangesOf(copies) {
  const placement = Object.keys(copies).filter((node) => !copies[node].moving);
  return { r: { owner: "a", placement, durable: 5, failover_log: [{ uuid: "x" }], copies } };
}

test.for([
  ["one of three is down", { a: UP, b: UP, c: DOWN }, "warn"],
  ["one of two is down", { a: UP, b: DOWN }, "bad"],
  ["one is down and one is stalled", { a: UP, b: STALLED, c: DOWN }, "bad"],
  ["the only copy is stalled", { a: STALLED }, "bad"],
  ["a joining copy is the second one up", { a: UP, b: DOWN, c: DOWN, d: { ...UP, moving: "joining" } }, "bad"],
])("the majority counts only voters that can write: %s", ([, copies, tone]) => {
  expect(summarize(rangesOf(copies)).tone).toBe(tone);
});

test.for([
  ["at the end", { branch: "x", seq: 5 }, 0, "It is caught up."],
  ["at the highest seq, with a row on another branch", { branch: "x", seq: 5 }, 1, "It has 1 row to read."],
  ["on a branch that only a dead copy may have", { branch: "y", seq: 5 }, 0, "How far it is behind is unknown."],
  ["beyond every live copy", { branch: "x", seq: 7 }, 0, "How far it is behind is unknown."],
])("a token %s", ([, position, pending, verdict]) => {
  const token = { consistent: true, ranges: [{ range: "r", node: "a", seq: position.seq, positions: [position] }] };
  expect(describeToken(token, { pending }, rangesOf({ a: UP, b: UP, c: DOWN }))).toContain(verdict);
});

test.for([
  [3, "It has 2 rows to read."],
  [5, "It is 2 writes behind, in 2 ranges."],
])("writes from before a split are not counted once for each child: a token at %i", ([seq, verdict]) => {
  const childOn = (uuid) => {
    const failover_log = [
      { uuid, seq: 5 },
      { uuid: "x", seq: 0 },
    ];
    return { ...rangesOf({ a: { ...UP, high: 7 } }).r, durable: 6, failover_log };
  };
  const ranges = ["r", "s"].map((range) => ({ range, node: "a", seq, positions: [{ branch: "x", seq }] }));
  const children = { r: childOn("y"), s: childOn("z") };
  expect(describeToken({ consistent: true, ranges }, { pending: 2 }, children)).toContain(verdict);
});

const WAITING = { lease: 30, pending: 3, parked: 0, leased: 0, idle_seconds: 1, ranges: [{ pending: 3, attempts: 0 }] };

test.for([
  [{}, "Rows are waiting for a worker."],
  [{ idle_seconds: 600 }, "▲ Rows are waiting, and no worker has come for 10 min."],
  [{ idle_seconds: 600, pending: 0 }, "✓ It is caught up."],
  [{ ranges: [{ pending: 3, attempts: 2 }] }, "▲ A batch has failed in 1 range."],
  [{ pending: null, ranges: [{ pending: null }] }, "▲ Its lag is unknown in 1 range, where too few copies answer."],
])("a consumer with %j", ([differences, text]) => {
  expect(consumerState({ ...WAITING, ...differences }).text).toBe(text);
});

test("the pending rows of a consumer with a selector are an upper bound", () => {
  expect(consumerFigures({ ...WAITING, selector: {} }).Pending).toBe("at most 3");
});
