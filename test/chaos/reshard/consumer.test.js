// The verdict on the consumer must notice each kind of breach, or a passing run would prove nothing.
import { expect, test } from "vitest";
import { judgeConsumer } from "./consumer.js";
import { ReshardTrial } from "./trial.js";

const WRITE = { id: "a", rev: "1-x", deleted: false };
const KILL = { from: 100_000, to: 101_000 };
const row = (batch, at) => ({ ...WRITE, batch, at });
const failure = (status, at) => ({ route: "_take", status, text: "", batch: "first", sentAt: at - 10, at });
const twice = (at) => [row("first", at), row("second", at + 11_000)];

function judge({ rows = [row("first", 0)], failures = [], counts = {} }) {
  const trial = new ReshardTrial({ nodes: [] });
  trial.ledger.writes.push(WRITE);
  trial.ledger.kills.push(KILL);
  trial.outages.push(KILL);
  return judgeConsumer({ rows, failures, counts }, trial).breaches.join("\n");
}

test.each([
  ["a row that comes once", {}],
  ["a repeat after a lease was lost with a kill", { rows: twice(99_000), failures: [failure(409, 111_000)] }],
  ["no answer from a killed coordinator", { failures: [failure("nothing", 100_005)] }],
])("the consumer's verdict allows %s", (_, table) => {
  expect(judge(table)).toBe("");
});

test.each([
  ["a missed row", { rows: [] }, /1 missed/],
  ["a repeat near a kill, with no lease lost", { rows: twice(99_000) }, /1 repeated/],
  ["a lease that was lost far from any kill", { rows: twice(0), failures: [failure(409, 12_000)] }, /1 repeated/],
  ["a 503, even at a kill", { failures: [failure(503, 100_005)] }, /1 failed/],
  ["no answer from a coordinator that was not killed", { failures: [failure("nothing", 5000)] }, /1 failed/],
  ["a fence that fell", { counts: { fencedOff: 1 } }, /fence/],
])("the consumer's verdict notices %s", (_, table, breach) => {
  expect(judge(table)).toMatch(breach);
});
