// The state machine of a copy, as a table: a state, an event, and what changes or which invariant refuses it.
import { emptyReplica, FailoverLog, isCurrent, step } from "@shardfeed/core";
import { describe, expect, test } from "vitest";

// Branch b took over from a at seq 5. Branch c was opened on the other side of a partition, at seq 3.
const A = { uuid: "a", node: "node1", first: 1, base: {} };
const B = { uuid: "b", node: "node2", first: 6, base: { a: 5 } };
const C = { uuid: "c", node: "node3", first: 4, base: { a: 3 } };
const log = new FailoverLog();
for (const branch of [A, B, C]) log.add(branch);

const stateWith = (fields) => ({ ...emptyReplica(log, false), ...fields });
const holding = (clock, fields) => ({ applied: clock, synced: clock, ...fields });
const batch = (fields) => ({ kind: "batch", reached: {}, durable: {}, trimmed: {}, newestPurgedAt: 0, ...fields });

// biome-ignore format: one case a line
const TRANSITIONS = {
  append: [
    ["the first entry", {}, { branch: A, seq: 1 }, { applied: { a: 1 } }],
    ["is not synced yet", holding({ a: 2 }), { branch: A, seq: 3 }, { applied: { a: 3 } }],
    ["on a new branch folds its base away", holding({ a: 5 }), { branch: B, seq: 6 }, { applied: { b: 6 } }],
    ["keeps a concurrent position", holding({ a: 5, c: 4 }), { branch: B, seq: 6 }, { applied: { b: 6, c: 4 } }],
    ["may not use a seq twice", holding({ a: 2 }), { branch: A, seq: 2 }, /each seq once/],
    ["may not skip a seq", holding({ a: 2 }), { branch: A, seq: 4 }, /each seq once/],
  ],
  push: [
    ["that follows on", holding({ a: 2 }), { branch: A, after: 2, last: 4 }, { applied: { a: 4 } }],
    ["that overlaps", holding({ a: 3 }), { branch: A, after: 1, last: 4 }, { applied: { a: 4 } }],
    ["that opens a branch", holding({ a: 5 }), { branch: B, after: 5, last: 7 }, { applied: { b: 7 } }],
    ["may not leave a gap", holding({ a: 2 }), { branch: A, after: 3, last: 4 }, /holds every entry/],
    ["needs the branch's base", holding({ a: 4 }), { branch: B, after: 5, last: 6 }, /holds every entry/],
  ],
  branches: [
    ["fold the clocks that named them", holding({ a: 5 }, { durable: { a: 5, b: 6 } }), {}, { durable: { b: 6 } }],
  ],
  batch: [
    ["brings entries", holding({ a: 2 }), batch({ reached: { a: 4 }, durable: { a: 4 } }), { applied: { a: 4 }, durable: { a: 4 } }],
    ["brings a durable clock that is ahead", {}, batch({ reached: { a: 2 }, durable: { b: 9 } }), { applied: { a: 2 }, durable: { b: 9 } }],
    ["that is old changes nothing", holding({ b: 7 }, { durable: { b: 7 } }), batch({ reached: { a: 2 }, durable: { a: 2 } }), {}],
    ["brings a trim of entries that the copy has", holding({ a: 5 }), batch({ trimmed: { a: 3 }, newestPurgedAt: 9 }), { trimmed: { a: 3 }, durable: { a: 3 } }],
    ["brings a trim of entries that it never saw", {}, batch({ trimmed: { a: 3 }, newestPurgedAt: 9 }), { trimmed: { a: 3 }, durable: { a: 3 }, inheritedTrim: { a: 3 }, newestPurgedAt: 9 }],
  ],
  report: [
    ["makes entries durable", holding({ a: 5 }), { durable: { a: 4 } }, { durable: { a: 4 } }],
    ["counts only as far as the copy has synced", { applied: { a: 5 }, synced: { a: 3 } }, { durable: { b: 9 } }, { durable: { a: 3 } }],
    ["that is old changes nothing", holding({ a: 5 }, { durable: { a: 4 } }), { durable: { a: 2 } }, {}],
    ["of a trim makes it durable too", holding({ a: 5 }), { trimmed: { a: 3 } }, { trimmed: { a: 3 }, durable: { a: 3 } }],
    ["of a trim beyond the copy is ignored", holding({ a: 2 }), { trimmed: { a: 3 } }, {}],
  ],
  sync: [
    ["reaches what the commit held", { applied: { a: 5 } }, { clock: { a: 3 } }, { synced: { a: 3 } }],
    ["may not go back", holding({ a: 5 }), { clock: { a: 3 } }, /never forgets/],
    ["may not pass what is applied", { applied: { a: 2 } }, { clock: { a: 3 } }, /only what it has applied/],
  ],
  sweep: [
    ["of what a durable entry replaced", holding({ b: 7 }, { durable: { b: 6 } }), { clock: { a: 5 } }, { sweptFor: { a: 5 } }],
    ["must wait for the replacement", holding({ b: 7 }, { durable: { b: 6 } }), { clock: { b: 7 } }, /replacement is durable/],
  ],
  purgeEntry: [
    ["is noted", { trimmed: { a: 5 } }, { position: ["a", 4], born: 2, time: 9 }, { trimHistory: [{ clock: { a: 4 }, born: 2 }], newestPurgedAt: 9 }],
    ["must be trimmed", { trimmed: { a: 3 } }, { position: ["a", 4], born: 2, time: 9 }, /has been trimmed/],
  ],
  purge: [
    ["advances within the trim", { trimmed: { b: 7 } }, { position: ["a", 5] }, { purged: { a: 5 }, sweptFor: { b: 7 } }],
    ["may not pass the trim", { trimmed: { a: 3 } }, { position: ["a", 5] }, /within the trim/],
  ],
  loss: [
    ["takes back the lost part of a trim", holding({ a: 3 }, { durable: { b: 9 }, trimmed: { b: 7 }, inheritedTrim: { b: 7 } }), { exists: { a: 4 } }, { trimmed: { a: 4 }, inheritedTrim: { a: 4 } }],
  ],
  refill: [
    ["takes back what was durable and is lost", holding({ a: 4 }, { durable: { b: 9 } }), { expected: { b: 9 } }, { durable: { a: 4 } }],
    ["keeps what became durable meanwhile", holding({ a: 4 }, { durable: { b: 9, c: 5 } }), { expected: { b: 9 } }, { durable: { a: 4, c: 5 } }],
  ],
  rebuilt: [
    ["once it has caught up", holding({ a: 5 }, { durable: { a: 5 }, rebuilding: true }), {}, { rebuilding: false }],
    ["not while it lacks durable entries", holding({ a: 4 }, { durable: { a: 5 }, rebuilding: true }), {}, /every entry/],
  ],
  recoverEntries: [
    ["adds them to the clock", holding({ a: 4 }), { clock: { a: 5 } }, { applied: { a: 5 } }],
  ],
  forgetTrimHistory: [
    ["treats the whole trim as inherited", { trimmed: { a: 4 } }, { time: 9 }, { inheritedTrim: { a: 4 }, newestPurgedAt: 9 }],
  ],
};

describe.each(Object.entries(TRANSITIONS))("%s", (kind, cases) => {
  test.each(cases)("%s", (_, fields, event, expected) => {
    const before = Object.freeze(stateWith(fields));
    const run = () => step(before, { kind, ...event });
    if (expected instanceof RegExp) expect(run).toThrow(expected);
    else expect(run()).toEqual({ ...before, ...expected });
  });
});

test("a report that changes nothing returns the same state, so that nobody is woken for it", () => {
  const state = stateWith(holding({ a: 5 }, { durable: { a: 5 }, trimmed: { a: 2 } }));
  expect(step(state, { kind: "report", durable: { a: 5 }, trimmed: { a: 1 } })).toBe(state);
});

test("a copy that was spared entries is not current until it has synced their replacements, or knows them lost", () => {
  const play = (events) => events.reduce(step, stateWith({}));
  const spared = [batch({ reached: { a: 3 }, durable: { b: 6 } }), { kind: "sync", clock: { a: 3 } }];
  const arrived = [...spared, batch({ reached: { b: 6 } })];
  const lost = [...spared, { kind: "loss", exists: { a: 3 } }];
  expect([spared, arrived, lost].map((events) => isCurrent(play(events)))).toEqual([false, false, false]);
  expect(isCurrent(play([...arrived, { kind: "sync", clock: { b: 6 } }]))).toBe(true);
  expect(isCurrent(play([...lost, { kind: "refill", expected: { b: 6 } }]))).toBe(true);
});
