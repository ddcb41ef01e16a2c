import {
  beginMove,
  countCopies,
  decideMove,
  endMove,
  holdersOf,
  MOVES_MAX,
  movesOf,
  obstaclesOf,
  placeRanges,
  planMove,
  removableNodes,
  swapMove,
} from "@shardfeed/core";
import fc from "fast-check";
import { expect, test } from "vitest";

/** Each node's name is one letter, so a range's placement can be written as a word. */
const databaseOn = (name, ...ranges) => ({ name, version: 1, nodes: [], placement: ranges.map((word) => [...word]) });
const begun = (database, range, from, to) => beginMove({ database, range, from, to });
const swapped = (database) => swapMove(database, database.move);

function membershipOf(names, states = {}, rebalancing = false) {
  return { members: [...names].map((name) => ({ name, zone: "", state: states[name] ?? "active" })), rebalancing };
}

/** Describes the decision that is made when every move in the records is stalled by `obstacles`. */
function decide(
  databases,
  membership,
  obstacles,
  { overdue = false, pastObstacles = [], onePerDatabase = false } = {},
) {
  const stalled = databases.flatMap((database) =>
    movesOf(database).map((move) => ({ database, move, obstacles, overdue })),
  );
  const live = membership.members.map(({ name }) => name);
  const { begin, cancel } = decideMove({ databases, membership, live, stalled, pastObstacles, onePerDatabase }) ?? {};
  if (cancel) return `call off ${cancel.database.name}/${cancel.move.range}`;
  return begin ? `${begin.database.name}/${begin.range} ${begin.from}>${begin.to}` : "wait";
}

const DRAIN_A = membershipOf("abcxy", { a: "draining" });

test("the moves of one record advance independently, and a lone move needs no new member", () => {
  const two = begun(begun(databaseOn("db", "ab", "ac"), 0, "a", "x"), 1, "a", "y");
  const [first, second] = movesOf(two);
  const holders = (database) => [0, 1].map((range) => holdersOf(database, range).join(""));
  expect(holders(two)).toEqual(["abx", "acy"]);
  expect(holders(swapMove(two, second))).toEqual(["abx", "yca"]);
  expect(holders(endMove(swapMove(two, second), second))).toEqual(["abx", "yc"]);
  expect(endMove(two, first)).toMatchObject({ version: 4, move: second });
  expect(endMove(two, first)).not.toHaveProperty("laterMoves");
});

test("the next move avoids the node at fault, as a target and as a holder", () => {
  const db = begun(databaseOn("db", "ab", "ax", "ac", "yb", "yc"), 0, "a", "x");
  expect(decide([db], membershipOf("acxyb", { a: "draining" }), [["x"], ["b"]])).toBe("db/2 a>y");
});

test("two nodes that do not replicate may each work with others, and one that fails with several is blamed alone", () => {
  const pairsOf = (...words) => words.map((word) => [...word]);
  expect(obstaclesOf(pairsOf("xa"))).toEqual([["x", "a"]]);
  expect(obstaclesOf(pairsOf("xa", "xb"))).toEqual([["x"]]);
  expect(obstaclesOf(pairsOf("ah", "bh", "hb"))).toEqual([["h"]]);
  expect(obstaclesOf(pairsOf("xa", "yb"))).toEqual(pairsOf("xa", "yb"));
  const db = begun(databaseOn("db", "a", "a", "b"), 0, "a", "x");
  expect(decide([db], membershipOf("abx", { a: "draining", b: "draining" }), [["x", "a"]])).toBe("db/2 b>x");
});

test("a move is called off only before its swap, when it is overdue, and if another can then go", () => {
  const db = begun(databaseOn("db", "abc"), 0, "a", "x");
  expect(decide([db], DRAIN_A, [["x"]], { overdue: true })).toBe("call off db/0");
  expect(decide([db], DRAIN_A, [["x"]])).toBe("wait");
  expect(decide([db], DRAIN_A, [["b"]], { overdue: true })).toBe("wait");
  expect(decide([swapped(db)], membershipOf("abcxy", { b: "gone" }), [["a"]], { overdue: true })).toBe("wait");
});

test("a past obstacle is tried again only as a last resort, and a node that is given up is none", () => {
  const options = { pastObstacles: [["x"]] };
  expect(decide([databaseOn("db", "abc")], DRAIN_A, [], options)).toBe("db/0 a>y");
  expect(decide([databaseOn("db", "abcy")], DRAIN_A, [], options)).toBe("db/0 a>x");
  const db = begun(databaseOn("db", "bc", "ac"), 0, "b", "x");
  expect(decide([db], membershipOf("abcx", { a: "gone" }), [["a"]])).toBe("db/1 a>b");
});

test("beside an old process a record keeps to one move, which makes way for another if it has not swapped", () => {
  const db = begun(databaseOn("db", "ab", "ac"), 0, "a", "x");
  const options = { onePerDatabase: true, overdue: true };
  expect(decide([db], DRAIN_A, [["b"]], options)).toBe("call off db/0");
  expect(decide([swapped(db)], DRAIN_A, [["b"]], options)).toBe("wait");
  expect(decide([swapped(db), databaseOn("other", "ac")], DRAIN_A, [["b"]], options)).toBe("other/0 a>y");
});

test("at the bound, a move begins only in place of one that is called off", () => {
  const stuck = Array.from({ length: MOVES_MAX }, (_, index) => begun(databaseOn(`db${index}`, "ab"), 0, "a", "x"));
  const free = databaseOn("free", "ac");
  expect(decide([...stuck.slice(1), free], DRAIN_A, [["b"]])).toBe("free/0 a>y");
  expect(decide([...stuck, free], DRAIN_A, [["b"]])).toBe("wait");
  expect(decide([...stuck, free], DRAIN_A, [["b"]], { overdue: true })).toBe("call off db0/0");
});

test("a rebalance does not fill a gap that a move under way will fill", () => {
  const db = begun(databaseOn("db", "a", "a"), 0, "a", "b");
  expect(planMove([db], membershipOf("ab", {}, true), ["a", "b"])).toBeUndefined();
});

test("a node is removable once no placement and no move names it", () => {
  const db = swapped(begun(databaseOn("db", "ab"), 0, "a", "x"));
  const membership = membershipOf("abcxy", { a: "leaving", b: "leaving", c: "leaving", y: "gone" });
  expect(removableNodes([db], membership)).toEqual(["c", "y"]);
  expect(removableNodes([endMove(db)], membership)).toEqual(["a", "c", "y"]);
});

/** Follows the decisions until there is none. A move that needs the node `faulty` stalls, and any other is made. */
function settle(before, membership, faulty, stallsAfterSwap) {
  let databases = before;
  const obstacles = faulty ? [[faulty]] : [];
  const live = membership.members.map(({ name }) => name);
  let pastObstacles = [];
  for (let steps = 0; steps < 500; steps++) {
    const stalled = databases.flatMap((database) =>
      movesOf(database).map((move) => ({ database, move, obstacles, overdue: true })),
    );
    expect(stalled.length).toBeLessThanOrEqual(MOVES_MAX);
    const { begin, cancel } =
      decideMove({ databases, membership, live, stalled, pastObstacles, onePerDatabase: false }) ?? {};
    if (!begin && !cancel) return databases;
    if (cancel) pastObstacles = obstacles;
    let after = cancel ? endMove(cancel.database, cancel.move) : beginMove(begin);
    if (begin) {
      const move = movesOf(after).at(-1);
      if (!holdersOf(after, move.range).includes(faulty)) after = endMove(swapMove(after, move), move);
      else if (stallsAfterSwap) after = swapMove(after, move);
    }
    databases = databases.map((database) => (database.name === after.name ? after : database));
  }
  throw new Error("The decisions do not end");
}

test("with any one node at fault the others' copies all move, and the rebalance ends evenly once it has recovered", () => {
  const shapes = fc.array(fc.tuple(fc.integer({ min: 1, max: 8 }), fc.integer({ min: 1, max: 3 })), {
    minLength: 1,
    maxLength: 4,
  });
  const property = fc.property(shapes, fc.constantFrom(..."bcdefg"), fc.boolean(), (sizes, faulty, late) => {
    const membership = membershipOf("abcdefg", { a: "draining" }, true);
    const old = membership.members.slice(0, 4);
    const before = sizes.map(([q, n], index) => ({
      ...databaseOn(`db${index}`),
      placement: placeRanges(old, q, n, index),
    }));
    const during = settle(before, membership, faulty, late);
    const left = during.flatMap(({ placement }) => placement).filter((nodes) => nodes.includes("a"));
    expect(left.filter((nodes) => !nodes.includes(faulty))).toEqual([]);

    const finish = (database) =>
      movesOf(database).reduce((record, move) => endMove(swapMove(record, move), move), database);
    const counts = countCopies(settle(during.map(finish), membership));
    const loads = [..."bcdefg"].map((node) => counts.get(node) ?? 0);
    expect(counts.has("a")).toBe(false);
    expect(Math.max(...loads) - Math.min(...loads)).toBeLessThanOrEqual(1);
  });
  fc.assert(property, { seed: 7, numRuns: 300 });
});
