// The chaos run's accounting must notice each kind of breach, or a passing run would prove nothing.
import { expect, test } from "vitest";
import { Ledger } from "./ledger.js";
import { breachesOf, measure } from "./verdict.js";

const state = (id, rev, deleted = false) => ({ id, rev, deleted });
const [A1, A2, B1, B2] = [state("a", "1-x"), state("a", "2-x"), state("b", "1-x"), state("b", "2-x", true)];
const IN_FLIGHT = { repeats: "in flight" };
/** The four writes are under way from 0 to 5, 10 to 15, 20 to 25 and 30 to 35. */
const killAt = (time) => [{ from: time, to: time + 1 }];

function judge({ rows = [A1, A2, B2], stored = [A2, B2], kills = [], keep = 4, readAt = 40, ...rest }, bounds) {
  const ledger = new Ledger();
  ledger.writes = [A1, A2, B1, B2].map((write, index) => ({
    ...write,
    sentAt: index * 10,
    answeredAt: index * 10 + 5,
  }));
  ledger.rows = rows.map((row) => ({ ...row, at: readAt }));
  ledger.kills = kills;
  ledger.keepOnly(keep);
  const trial = { ledger, failures: [], problems: [], slowestMs: 5, ...rest };
  return breachesOf(measure(trial, { rollbacks: 0, tailedFrom: 0, ...rest }, stored), bounds);
}

test.each([
  ["a feed that skips only replaced revisions", {}],
  ["a repeat of a write in flight", { rows: [A2, A2, B2], kills: killAt(12) }, IN_FLIGHT],
  ["a write in flight that turns up late, and its merge", { rows: [A1, A2, A1, A2, B2], kills: killAt(2) }, IN_FLIGHT],
  ["a 503 on a read with no majority", { failures: [{ what: "GET", excused: true }] }],
  ["a write that a restore took back", { rows: [A2, B1, B2], stored: [A2, B1], keep: 3 }],
])("in bounds: %s", (_, run, bounds) => {
  expect(judge(run, bounds)).toEqual([]);
});

test.each([
  ["1 missed: a 2-x", { rows: [A1, B2] }],
  ["1 missed: a 2-x", { rows: [A2, A1, B2] }],
  ["1 missed: b 2-x", { rows: [A2, state("b", "2-x")] }],
  ["1 lost: a 2-x", { stored: [A1, B2] }],
  ["1 lost: b 2-x", { stored: [A2] }],
  ["1 never acknowledged: c 1-x", { rows: [A2, B2, state("c", "1-x")] }],
  ["1 never acknowledged: c 1-x", { stored: [A2, B2, state("c", "1-x")] }],
  ["1 repeated: a 2-x", { rows: [A2, A2, B2], kills: killAt(12) }],
  ["1 repeated, not in flight: a 2-x", { rows: [A2, A2, B2], kills: killAt(17) }, IN_FLIGHT],
  ["1 repeated, not in flight: a 2-x", { rows: [A2, A2, B2], kills: killAt(22) }, IN_FLIGHT],
  ["1 repeated, not in flight: a 2-x", { rows: [A2, A2, A2, B2], kills: killAt(12) }, IN_FLIGHT],
  ["1 repeated, not in flight: a 1-x", { rows: [A1, A1, A2, B2], kills: killAt(12) }, IN_FLIGHT],
  ["1 failed: PUT", { failures: [{ what: "PUT", excused: false }] }],
  ["told of 1 rollbacks, not 0", { rollbacks: 1 }],
  ["told of 0 rollbacks, not 1", {}, { rollbacks: 1 }],
  ["a stall of 3001 ms, over 3000 ms", { readAt: 3001 }, { stallMs: 3000 }],
  ["a stall of 3001 ms, over 3000 ms", { slowestMs: 3001 }, { stallMs: 3000 }],
  ["a repair of 5001 ms, over 5000 ms", { repairMs: 5001 }, { repairMs: 5000 }],
  ["two won a race", { problems: ["two won a race"] }],
])("out of bounds %#: %s", (breach, run, bounds) => {
  expect(judge(run, bounds)).toEqual([breach]);
});
