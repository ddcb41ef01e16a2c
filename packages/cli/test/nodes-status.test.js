// How `nodes list` describes the moves under way.
import { expect, test, vi } from "vitest";
import { printStatus } from "../dist/nodes/status.js";

const move = { database: "db", range: "0-7", from: "a", to: "x", phase: "copying", seq: 1, of: 9 };
const STATUS = { nodes: [], busy: true, rebalancing: false, move, waiting_for: "x to connect" };

function printedLines(status) {
  const log = vi.spyOn(console, "log").mockReturnValue();
  printStatus(status);
  const text = log.mock.calls.map(([line]) => line).join("\n");
  log.mockRestore();
  return text.trimEnd().split("\n").slice(1);
}

test("each move has a line that says what it waits for", () => {
  const moves = [
    { ...move, waiting_for: "x to connect" },
    { ...move, range: "8-f", to: "y", waiting_for: "b to answer" },
  ];
  expect(printedLines({ ...STATUS, moves })).toEqual([
    "Waiting for x to connect. 2 moves under way. a -> x, copying, seq 1 of 9: db 0-7",
    "Also a -> y, copying, seq 1 of 9: db 8-f. Waiting for b to answer",
  ]);
});

test("the one move of a coordinator that gives no list is shown", () => {
  expect(printedLines(STATUS)).toEqual(["Waiting for x to connect. a -> x, copying, seq 1 of 9: db 0-7"]);
});

test.each([
  [{ from: null }, "adding a copy on x"],
  [{ to: null }, "removing the copy on a"],
])("a reshard's move with %j is shown, and so is the reshard", (ends, words) => {
  const reshard = {
    database: "db",
    busy: true,
    q: 2,
    n: 2,
    target: { q: 4, n: 3 },
    phase: "preparing",
    progress: 0.999,
  };
  expect(printedLines({ ...STATUS, waiting_for: null, move: { ...move, ...ends }, reshards: [reshard] })).toEqual([
    `${words}, copying, seq 1 of 9: db 0-7`,
    "Resharding db to q=4 and n=3: preparing, 99%",
  ]);
});
