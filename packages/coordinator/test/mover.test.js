// The mover on a clock that the test advances, against nodes whose answers the test writes.
import { ApiError, movesOf } from "@shardfeed/core";
import { expect, onTestFinished, test, vi } from "vitest";
import { Mover } from "../dist/cluster/mover.js";

const [BRANCH, OWN_BRANCH] = ["0".repeat(16), "1".repeat(16)];
const HELD = { clock: { [BRANCH]: 1000 }, version: Number.MAX_SAFE_INTEGER, current: true, rebuilding: false };
const pass = (seconds) => vi.advanceTimersByTimeAsync(seconds * 1000);

/**
 * Drains `a` of a database with the ranges "ab" and "ac". `answer(node, record)` gives what differs from a copy that
 * holds everything, or "down".
 */
function drain(answer, { requireProtocol = async () => {} } = {}) {
  vi.useFakeTimers();
  const names = [..."abcxy"];
  const record = {
    name: "db",
    uuid: "u",
    version: 1,
    q: 2,
    nodes: [],
    placement: [[..."ab"], [..."ac"]],
    settings: {},
  };
  const databases = new Map([["db", record]]);
  const now = () => databases.get("db");
  const seen = { most: 0, errors: [] };
  let listener;
  const catalog = {
    serverUuid: "s",
    databases,
    membership: { members: names.map((name) => ({ name, zone: "", state: name === "a" ? "draining" : "active" })) },
    onMembership() {},
    onDatabase(added) {
      listener = added;
    },
    async update(name, change) {
      const [before, after] = [now(), change(now())];
      if (!after) return false;
      databases.set(name, after);
      seen.most = Math.max(seen.most, movesOf(after).length);
      listener(before, after);
      return true;
    },
  };
  const cluster = {
    get live() {
      return names.filter((node) => cluster.connection(node));
    },
    connection: (node) =>
      answer(node, now()) === "down" ? undefined : { call: async () => ({ ...HELD, ...(await answer(node, now())) }) },
    async configure() {},
    async broadcast() {},
    requireProtocol,
  };
  const env = {
    now: () => Date.now(),
    after(delayMs, action) {
      const timer = setTimeout(action, delayMs);
      return () => clearTimeout(timer);
    },
    log: { info() {}, error: ({ err }) => seen.errors.push(err) },
  };
  const mover = new Mover({ catalog, cluster, env });
  onTestFinished(() => {
    mover.close();
    vi.useRealTimers();
    expect(seen.errors).toEqual([]);
  });
  return { mover, seen, placement: () => now().placement.map((nodes) => nodes.join("")) };
}

test("a long copy is no stall, and runs alone", async () => {
  const began = Date.now();
  const seq = () => 1 + Math.floor((Date.now() - began) / 2000) * 10;
  const { mover, seen, placement } = drain((node) => node === "x" && { clock: { [BRANCH]: Math.min(seq(), 1000) } });
  await pass(190);
  expect([placement(), mover.moves[0].waitingFor]).toEqual([["ab", "ac"], "x to catch up"]);
  await pass(15);
  expect([placement(), seen.most, mover.busy]).toEqual([["xb", "yc"], 1, false]);
});

const FAULTS = [
  ["is down", () => "down", "b to connect"],
  ["never answers", () => new Promise(() => {}), "b to answer"],
  ["answers with version 0", () => ({ version: 0 }), "b to confirm the move"],
];
const CUT_OFF = ["is cut off and takes writes", () => ({ clock: { [OWN_BRANCH]: Date.now() } }), "b to catch up"];

test.each([
  ...FAULTS.map((fault) => ["before", ...fault]),
  ...[...FAULTS, CUT_OFF].map((fault) => ["after", ...fault]),
])("the other range moves while, %s the swap, a holder %s", async (when, _name, fault, reason) => {
  let recovered = false;
  const isFaulty = ({ move }) => !recovered && move && (when === "before" || move.swapped);
  const { mover, placement } = drain((node, record) => node === "b" && isFaulty(record) && fault());
  await pass(5);
  expect(placement()).toEqual([when === "before" ? "ab" : "xb", "yc"]);
  await pass(60);
  expect(mover.moves.map(({ waitingFor }) => waitingFor)).toEqual([expect.stringContaining(reason)]);
  recovered = true;
  await pass(1);
  // A real call that is never answered times out, which this one does not.
  expect(mover.busy).toBe(reason === "b to answer");
});

test.each([
  ["a process is too old", () => Promise.reject(new ApiError("conflict", "b is too old."))],
  ["the protocol cannot be checked", () => new Promise(() => {})],
])("while %s, the stalled move is called off for the other range, and made afterwards", async (_, requireProtocol) => {
  let recovered = false;
  const { mover, seen, placement } = drain((node) => node === "b" && !recovered && { version: 0 }, { requireProtocol });
  await pass(13);
  expect(placement()).toEqual(["ab", "xc"]);
  recovered = true;
  await pass(3);
  expect([placement(), seen.most, mover.busy]).toEqual([["yb", "xc"], 1, false]);
});

test("a copy that shows no progress for over a minute on any target still ends", async () => {
  const seenAt = new Map();
  const { mover, placement } = drain((node, record) => {
    const move = movesOf(record).find(({ to, swapped }) => to === node && !swapped);
    if (!move) return void seenAt.delete(node);
    if (!seenAt.has(node)) seenAt.set(node, Date.now());
    return Date.now() - seenAt.get(node) < 70_000 && { clock: {}, rebuilding: true };
  });
  await pass(400);
  expect([placement().join().includes("a"), mover.busy]).toEqual([false, false]);
});
