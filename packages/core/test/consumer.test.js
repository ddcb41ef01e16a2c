// The rules of a consumer: its definition, and the transitions of its progress in one range.
import {
  checkConsumerName,
  DEFAULT_CONSUMER,
  LIMITS,
  Progress,
  parseDurationMs,
  withConsumer,
  withoutConsumer,
  withReset,
} from "@shardfeed/core";
import { describe, expect, test } from "vitest";

const CONSUMER = { ...DEFAULT_CONSUMER, name: "c", id: "1", epoch: 1, since: "0", sinceDate: 0, maxAttempts: 2 };
const NOW = 1000;
const END = NOW + CONSUMER.leaseMs;
const at = (passed) => ({ passed });
const FRESH = Progress.inEpoch(undefined, CONSUMER, at(0));
const codeOf = (act) => {
  try {
    act();
  } catch (error) {
    return error.code;
  }
};

// Each step is a function of the progress. A batch is named by its rows, which are one letter each.
const take =
  (ids, { rev = "1-a", isRetry = false, date = NOW } = {}) =>
  (progress) => {
    const to = at(progress.checkpoint.passed + (isRetry ? 0 : ids.length));
    return Progress.grant(
      progress,
      CONSUMER,
      { id: ids, rows: [...ids].map((id) => ({ id, rev })), to, isRetry },
      date,
    );
  };
const ack =
  (id, failed = "") =>
  (progress) =>
    Progress.ack(
      progress,
      id,
      [...failed].map((row) => ({ id: row, reason: "no" })),
      NOW,
    );
const fail = (id) => (progress) => Progress.release(progress, CONSUMER, { id, failure: "boom" }, NOW);
const giveBack = (id) => (progress) => Progress.release(progress, CONSUMER, { id, failure: undefined }, NOW);
const extend = (id) => (progress) => Progress.extend(progress, CONSUMER, id, END - 1);
const wait = (date) => (progress) => Progress.atDate(progress, CONSUMER, date);
const retry = (ids) => (progress) => Progress.retry(progress, ids && new Set(ids));
const reset = (progress) => Progress.inEpoch(progress, { ...CONSUMER, epoch: 2 }, at(0));
const failing = (ids, options) => [take(ids, options), fail(ids)];
const play = (steps, from = FRESH) => steps.reduce((progress, step) => step(progress), from);

const IDLE = { passed: 0, leased: false, attempts: 0, rowsMax: undefined, parked: "" };
const summarize = (progress) => ({
  passed: progress.checkpoint.passed,
  leased: Progress.isLeased(progress),
  attempts: progress.attempts,
  rowsMax: progress.search?.rowsMax,
  parked: progress.parked.map(({ id, retry }) => (retry ? id.toUpperCase() : id)).join(""),
});

describe("progress", () => {
  const parkAB = [take("ab"), ack("ab", "ab")];
  const poisonA = [...failing("a"), ...failing("a")];

  // In `parked`, a capital is a row that awaits its retry.
  test.each([
    ["a take moves nothing", [take("ab")], { leased: true }],
    ["an ack moves the checkpoint, once", [take("ab"), ack("ab"), ack("ab", "a")], { passed: 2 }],
    ["an ack repeats beside the next batch", [take("a"), ack("a"), take("b"), ack("a")], { passed: 1, leased: true }],
    ["a lease holds until its end", [take("ab"), wait(END - 1)], { leased: true }],
    ["a lease that runs out fails once", [take("ab"), wait(END), wait(END + 1), fail("ab")], { attempts: 1 }],
    ["an extension outlasts the first end", [take("ab"), extend("ab"), wait(END)], { leased: true }],
    ["a late ack counts", [take("ab"), wait(END), ack("ab")], { passed: 2 }],
    ["giving back is no failure", [take("a"), giveBack("a"), take("a"), giveBack("a"), wait(END)], {}],
    ["a second failure halves", [...failing("abcde"), ...failing("abcde")], { attempts: 2, rowsMax: 3 }],
    [
      "batches stay small while the poison is ahead",
      [...failing("abcd"), ...failing("abcd"), take("ab"), ack("ab")],
      { passed: 2, rowsMax: 2 },
    ],
    [
      "batches grow once it is past",
      [...failing("ab"), ...failing("ab"), take("a"), ack("a"), take("b"), ack("b")],
      { passed: 2 },
    ],
    ["a row that fails alone is parked", poisonA, { passed: 1, parked: "a" }],
    ["a new revision starts afresh", [...failing("a"), ...failing("a", { rev: "2-a" })], { attempts: 2, rowsMax: 1 }],
    ["a late ack unparks", [...poisonA, ack("a")], { passed: 1 }],
    ["`failed` parks", parkAB, { passed: 2, parked: "ab" }],
    ["a later change unparks", [...parkAB, take("b")], { passed: 2, leased: true, parked: "a" }],
    ["a retry marks the chosen rows", [...parkAB, retry("bz")], { passed: 2, parked: "aB" }],
    [
      "a retried row stays until it is acked",
      [...parkAB, retry(), take("ba", { isRetry: true }), giveBack("ba")],
      { passed: 2, parked: "AB" },
    ],
    [
      "a retried row can be parked again",
      [...parkAB, retry(), take("ba", { isRetry: true }), ack("ba", "b")],
      { passed: 2, parked: "b" },
    ],
    ["a reset keeps the parked rows", [...parkAB, take("c"), reset], { parked: "ab" }],
  ])("%s", (_, steps, expected) => {
    expect(summarize(play(steps))).toEqual({ ...IDLE, ...expected });
  });

  test.each([
    ["an ack of a replaced batch", [take("ab"), wait(END), take("a"), ack("ab")], "conflict"],
    ["an ack across a reset", [take("a"), reset, ack("a")], "conflict"],
    ["an ack from before a retry", [...poisonA, retry(), ack("a")], "conflict"],
    ["an extension after a release", [take("a"), giveBack("a"), extend("a")], "conflict"],
    ["a release after an ack", [take("a"), ack("a"), fail("a")], "conflict"],
    ["a failed row from elsewhere", [take("ab"), ack("ab", "z")], "bad_request"],
  ])("%s is refused", (_, steps, code) => {
    expect(codeOf(() => play(steps))).toBe(code);
  });

  test.each([
    ["starts from the clock", [take("a")], NOW],
    ["rises while the clock stands", [take("a"), take("a")], NOW + 1],
    ["rises through a reset, and when the clock goes back", [take("a"), reset, take("a", { date: 1 })], NOW + 1],
  ])("the fence %s", (_, steps, fence) => {
    expect(play(steps).fence).toBe(fence);
  });

  test.each([
    ["rows", LIMITS.parkedRowsMax, ""],
    ["bytes", 1, "x".repeat(LIMITS.parkedBytesMax)],
  ])("with too many parked %s, a failing row holds its range up", (_, length, prefix) => {
    const full = { ...FRESH, parked: Array.from({ length }, (_, index) => ({ id: prefix + index, reason: "" })) };
    expect(codeOf(() => play([take("a"), ack("a", "a")], full))).toBe("too_large");
    expect(summarize(play(poisonA, full))).toMatchObject({ passed: 0, attempts: 2 });
  });

  test("a long reason is cut, to valid text", () => {
    const { parked } = Progress.ack(play([take("a")]), "a", [{ id: "a", reason: `x${"😀".repeat(500)}` }], NOW);
    expect([parked[0].reason.length, parked[0].reason.isWellFormed()]).toEqual([LIMITS.parkedReasonLengthMax, true]);
  });

  test.each([
    ["the later epoch", { epoch: 2 }, { checkpoint: at(9) }],
    ["the further checkpoint", { checkpoint: at(2) }, { checkpoint: at(1), lease: { id: "a" } }],
    ["the one with a lease", { lease: { id: "a" } }, { activeAt: 9 }],
    ["the more recent", { activeAt: 2 }, { activeAt: 1 }],
  ])("a merge keeps %s, with the highest fence", (_, winner, loser) => {
    const versions = [
      { ...FRESH, ...winner },
      { ...FRESH, ...loser, fence: 7 },
    ];
    for (const order of [versions, versions.toReversed()])
      expect(Progress.mergeProgress(order)).toEqual({ ...versions[0], fence: 7 });
  });

  test.each([
    [{ holdMs: 100 }, [0], 99, true],
    [{ holdMs: 100 }, [0], 100, false],
    [{ holdMs: 100 }, [0, 50], 149, true],
    [{ holdMs: 0 }, [50], 50, false],
    [{ holdMs: 0 }, [51], 50, false],
  ])("with %j and activity at %j, trims at %i are held: %s", (settings, seen, date, holds) => {
    const ranges = seen.map((activeAt) => ({ ...FRESH, activeAt }));
    expect(Progress.holdsTrims({ ...CONSUMER, ...settings }, ranges, date)).toBe(holds);
  });
});

describe("definitions", () => {
  test("a known name gets the new settings, and keeps its identity and start", () => {
    const again = { ...CONSUMER, id: "2", since: "9", leaseMs: 5 };
    expect(withConsumer([CONSUMER], again)).toEqual([{ ...CONSUMER, leaseMs: 5 }]);
  });

  test.each([
    [{ channels: ["a", "b"] }, { channels: ["b", "a"] }, undefined],
    [{ selector: '{"a":1}' }, { selector: '{ "\\u0061": 1.0 }' }, undefined],
    [{ channels: ["a"] }, { channels: ["a", "b"] }, "conflict"],
    [{ selector: '{"a":1}' }, {}, "conflict"],
  ])("the filter %j, put again as %j, gives %s", (first, second, code) => {
    expect(codeOf(() => withConsumer([{ ...CONSUMER, ...first }], { ...CONSUMER, ...second }))).toBe(code);
  });

  test("a reset begins an epoch, and only of a consumer that exists", () => {
    expect(withReset([CONSUMER], "c", "5", 7)).toEqual([{ ...CONSUMER, epoch: 7, since: "5", sinceDate: 7 }]);
    expect(withReset([CONSUMER], "c", "5", 0)).toMatchObject([{ epoch: 2 }]);
    expect(codeOf(() => withReset([CONSUMER], "d", "5", 7))).toBe("not_found");
    expect(codeOf(() => withoutConsumer([CONSUMER], "d"))).toBe("not_found");
  });

  test("their number and size are bounded", () => {
    const full = Array.from({ length: LIMITS.consumersMax }, (_, index) => ({ ...CONSUMER, name: `c${index}` }));
    expect(codeOf(() => withConsumer(full, CONSUMER))).toBe("too_large");
    expect(withConsumer(full, full[0])).toEqual(full);
    expect(codeOf(() => withReset([CONSUMER], "c", "x".repeat(LIMITS.consumersBytesMax), 0))).toBe("too_large");
  });

  test.each([
    ...["a", "9", "Search_v2.eu-1", "x".repeat(64)].map((name) => [name, undefined]),
    ...["", "_a", ".", "a/b", "a\n", "é", "x".repeat(65)].map((name) => [name, "bad_request"]),
  ])("the name %j gives %s", (name, code) => {
    expect(codeOf(() => checkConsumerName(name))).toBe(code);
  });

  test.each([
    [0.25, 250],
    ["0s", 0],
    ["500ms", 500],
    ["5m", 300_000],
    ["7d", 604_800_000],
    ["soon", undefined],
    [true, undefined],
  ])("the duration %j is %s ms", (value, ms) => {
    expect(parseDurationMs(value)).toBe(ms);
  });
});

test("progress of a later epoch than the catalog knows still counts", () => {
  const later = Progress.inEpoch(undefined, { ...CONSUMER, epoch: 2 }, at(9));
  expect(Progress.inEpoch(later, CONSUMER, at(0))).toBe(later);
});

test.each([
  [1_000_000, false],
  [990_000, false],
  [900_000, true],
])("whether a lease from 1,000,000 has run out when the clock has stepped back to %i: %s", (date, expected) => {
  const offer = { id: "lease", rows: [{ id: "a", rev: "1-a" }], to: at(1), isRetry: false };
  const leased = Progress.grant(Progress.inEpoch(undefined, CONSUMER, at(0)), CONSUMER, offer, 1_000_000);
  expect(Progress.hasRunOut(leased, date)).toBe(expected);
});
