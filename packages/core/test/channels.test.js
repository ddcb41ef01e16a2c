import { channelsLeft, channelsOf, FailoverLog, isOutstanding, nextRemovals } from "@shardfeed/core";
import { expect, test } from "vitest";

const log = new FailoverLog();
log.add({ uuid: "x", node: "node1", first: 1, base: {} });
log.add({ uuid: "y", node: "node2", first: 3, base: { x: 2 } });

test.each([
  ['{"channels":"a"}', ["a"]],
  ['{"channels":["b","a","b"]}', ["b", "a"]],
  ['{"channels":["","a,b","*","__proto__"]}', ["__proto__"]],
  ['{"\\u0063hannel\\u0073":"a"}', ["a"]],
  ['{"channels":["a",1]}', []],
  ['{"channels":[["a"]]}', []],
  ['{"channels":null}', []],
  ['{"inner":{"channels":"a"}}', []],
  ["{}", []],
])("%s is in %j, until it is deleted", (body, channels) => {
  expect(channelsOf({ deleted: false, body })).toEqual(channels);
  expect(channelsOf({ deleted: true, body })).toEqual([]);
});

test("an entry leaves the channels of every head that it replaces", () => {
  const heads = [{ extras: { channels: ["a", "b"] } }, { extras: { channels: ["b", "c"] } }, { extras: {} }];
  expect(channelsLeft(heads, ["a", "d"])).toEqual(["b", "c"]);
});

test("a removal outlives edits in other channels, and a concurrent return", () => {
  const { removals } = nextRemovals({ log, durable: {} }, [], ["x", 3], { removed: ["a"] });
  const unchanged = { removals: [["x", 3, "a"]], superseded: [] };
  expect(nextRemovals({ log, durable: { x: 4 } }, removals, ["x", 4], { channels: ["b"] })).toEqual(unchanged);
  expect(nextRemovals({ log, durable: { x: 3 } }, removals, ["y", 3], { channels: ["a"] })).toEqual(unchanged);
  expect(nextRemovals({ log, durable: {} }, removals, ["x", 3], { removed: ["a"] })).toEqual(unchanged);
});

test("a removal is told until the document's return is durable", () => {
  const { removals, superseded } = nextRemovals({ log, durable: { x: 2 } }, [["x", 2, "a"]], ["y", 3], {
    channels: ["a"],
  });
  expect(superseded).toEqual([["x", 2, "a"]]);
  expect(isOutstanding({ log, durable: { x: 9 } }, removals[0])).toBe(true);
  expect(isOutstanding({ log, durable: { x: 2, y: 3 } }, removals[0])).toBe(false);
  expect(nextRemovals({ log, durable: { x: 2, y: 3 } }, removals, ["y", 4], {}).removals).toEqual([]);
});
