// The numbered rules of docs/architecture.md that are pure functions, as tables.
import {
  areEntriesLost,
  BEGINNING,
  checkBatchAge,
  checkReaderAge,
  emptyReplica,
  FailoverLog,
  isPlaceLost,
  isRebuilt,
  mayAnswerPull,
  mayContinueBranch,
  mayServe,
  maySkip,
  newBranch,
  rollBack,
} from "@shardfeed/core";
import { expect, test } from "vitest";

// Branch b took over from a at seq 5. Branch c was opened on the other side of a partition, at seq 3.
const B = { uuid: "b", node: "node2", first: 6, base: { a: 5 } };
const log = new FailoverLog();
log.add({ uuid: "a", node: "node1", first: 1, base: {} });
log.add(B);
log.add({ uuid: "c", node: "node3", first: 4, base: { a: 3 } });

const copyAt = (clock, fields) => ({ ...emptyReplica(log, false), applied: clock, synced: clock, ...fields });
const placeAt = (clock, fields) => ({ ...BEGINNING, clock, ...fields });

test("rule 2: a new branch is based on all that the copy holds, and begins above it", () => {
  expect(newBranch(copyAt({ b: 7, c: 9 }), "d", "node1")).toEqual({
    uuid: "d",
    node: "node1",
    first: 10,
    base: { b: 7, c: 9 },
  });
});

// biome-ignore format: one case a line
test.each([
  ["for a while after another copy's entries", {}, [["a", 4]], 999, true],
  ["not a second after it opened", {}, [], 1000, false],
  ["not for a document whose head it does not imply", {}, [["c", 4]], 0, false],
  ["not after a trim that it does not imply", { trimmed: { c: 4 } }, [], 0, false],
])("rule 2: a branch goes on %s", (_, fields, heads, now, expected) => {
  const open = { branch: B, openedAt: 0, coversAll: undefined };
  expect(mayContinueBranch(copyAt({ b: 7, c: 4 }, fields), open, heads, now)).toBe(expected);
});

test("rule 2: a branch goes on for ever while no other copy writes", () => {
  const copy = copyAt({ b: 7 });
  expect(mayContinueBranch(copy, { branch: B, openedAt: 0, coversAll: copy.applied }, [], 1e9)).toBe(true);
});

// biome-ignore format: one case a line
test.each([
  ["a durable successor", [["b", 6]], { b: 6 }, true],
  ["a successor on a minority", [["b", 6]], { a: 5 }, false],
  ["a durable entry that is concurrent", [["c", 4]], { a: 5, c: 4 }, false],
  ["only itself", [["a", 4]], { a: 5 }, false],
])("rule 4: skipping a:4 when its document has %s", (_, others, durable, expected) => {
  expect(maySkip({ log, durable }, ["a", 4], others)).toBe(expected);
});

// biome-ignore format: one case a line
test.each([
  ["that it holds", copyAt({ b: 7 }), placeAt({ a: 4 }), true],
  ["that is ahead of it", copyAt({ a: 3 }), placeAt({ a: 5 }), true],
  ["while it is not current", copyAt({ a: 5 }, { durable: { b: 6 } }), placeAt({ a: 4 }), false],
  ["whose folded branch it lacks", copyAt({ a: 5 }), placeAt({ b: 6 }, { folded: ["b"] }), false],
  ["whose snapshot end it lacks", copyAt({ a: 5 }), placeAt({ a: 2 }, { end: { b: 6 } }), false],
  ["whose start it lacks", copyAt({ a: 5 }), placeAt({ a: 2 }, { start: { b: 6 } }), false],
])("rule 7: a copy serving a place %s", (_, copy, place, expected) => {
  expect(mayServe(copy, place)).toBe(expected);
});

test("rule 8: nothing is lost until every copy has answered without it", () => {
  const copy = copyAt({ a: 3 });
  expect(isPlaceLost(copy, placeAt({ a: 5 }), false)).toBe(false);
  expect(isPlaceLost(copy, placeAt({ a: 5 }), true)).toBe(true);
  expect(isPlaceLost(copy, placeAt({ a: 3 }), true)).toBe(false);
  expect(areEntriesLost(copy, { a: 5 }, { allAnswered: false, exists: { a: 3 } })).toBe(false);
  expect(areEntriesLost(copy, { a: 5 }, { allAnswered: true, exists: { b: 6 } })).toBe(false);
  expect(areEntriesLost(copy, { a: 5 }, { allAnswered: true, exists: { a: 4 } })).toBe(true);
});

test("rule 8: a reader goes back to what exists, or to the beginning if its snapshot is lost", () => {
  expect(rollBack(copyAt({ a: 3 }), placeAt({ a: 5 }))).toEqual(placeAt({ a: 3 }));
  expect(rollBack(copyAt({ a: 3 }), placeAt({ a: 2 }, { end: { a: 5 } }))).toBe(BEGINNING);
});

// Up to a:5 is trimmed. The one tombstone in that was at a:5, of a document that was created at a:3.
const TRIMMED = { durable: { b: 7 }, trimmed: { a: 5 }, purged: { a: 5 }, trimHistory: [{ clock: { a: 5 }, born: 3 }] };

// biome-ignore format: one case a line
test.each([
  ["that is new", {}, {}, {}, { start: { b: 7 } }],
  ["that is past the trim", { clock: { b: 6 } }, {}, {}, { start: {} }],
  ["that began after the trim", { clock: { a: 1 }, start: { b: 6 } }, {}, {}, { start: { b: 6 } }],
  ["that had caught up before the trim", { clock: { a: 2 } }, {}, {}, "tooOld"],
  ["that accepts a gap", { clock: { a: 4 } }, { acceptsGap: true }, {}, { start: { a: 5 } }],
  ["of a channel that lost nothing", { clock: { a: 4 } }, { relevantTrim: () => ({}) }, {}, { start: {} }],
  ["that is paging and has not met the document", { clock: { a: 2 } }, { isPaging: true }, {}, { start: { a: 5 } }],
  ["that is paging and may have met it", { clock: { a: 3 } }, { isPaging: true }, {}, "tooOld"],
  ["that is paging during the purge", { clock: { a: 2 } }, { isPaging: true }, { purged: { a: 1 } }, "purging"],
  ["that is paging on a rebuilt copy", { clock: { a: 2 } }, { isPaging: true }, { inheritedTrim: { a: 5 } }, "unknown"],
])("rule 9: a reader %s", (_, reader, intent, fields, expected) => {
  const copy = copyAt({ b: 7 }, { ...TRIMMED, ...fields });
  const whole = { clock: {}, start: {}, end: {}, ...reader };
  expect(checkReaderAge(copy, whole, { relevantTrim: () => copy.trimmed, ...intent })).toEqual(expected);
});

// biome-ignore format: one case a line
test.each([
  ["is past the trim", copyAt({ a: 5 }), "apply"],
  ["is empty", copyAt({}), "apply"],
  ["began empty after the trim", copyAt({ a: 2 }, { trimmed: { a: 5 } }), "apply"],
  ["is older than the trim", copyAt({ a: 4 }), "rebuild"],
  ["is older, but alone has some writes", copyAt({ c: 4 }), "wait"],
])("rule 10: a copy that pulls and %s", (_, copy, expected) => {
  expect(checkBatchAge(copy, { trimmed: { a: 5 }, held: { a: 5, b: 7 } })).toBe(expected);
});

test("rule 10: a copy that is catching up gets nothing from one that is older than its trim", () => {
  const asker = { clock: { a: 2 }, trimmed: { a: 5 } };
  expect(mayAnswerPull(copyAt({ a: 4 }), asker)).toBe(false);
  expect(mayAnswerPull(copyAt({ b: 6 }), asker)).toBe(true);
  expect(mayAnswerPull(copyAt({ a: 4 }), { ...asker, clock: { a: 5 } })).toBe(true);
});

const report = (seq, rebuilding) => ({ clock: { a: seq }, rebuilding });

// biome-ignore format: one case a line
test.each([
  ["it has matched a whole peer", {}, [report(3, false)], true],
  ["it is behind the only whole peer", {}, [report(4, false), report(3, true)], false],
  ["it has matched one of two peers, which is rebuilding too", {}, [report(3, true)], false],
  ["every copy began empty", {}, [report(3, true), report(2, true)], true],
  ["it still awaits durable entries", { durable: { a: 5 } }, [report(3, false)], false],
])("rule 10: a rebuild ending when %s", (_, fields, reports, expected) => {
  expect(isRebuilt(copyAt({ a: 3 }, { rebuilding: true, ...fields }), reports, 2)).toBe(expected);
});
