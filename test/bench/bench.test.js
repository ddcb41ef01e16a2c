// The benchmark's own checks must notice a wrong answer, or its figures mean nothing.
import { describe, expect, test } from "vitest";
import { checkFeed, checkHeard, checkWritten } from "./checks.js";
import { bodyOf, idOf, Ledger, numberOf } from "./documents.js";
import { Response } from "./http.js";
import { verdictOf } from "./report.js";

const REV = `1-${"a".repeat(32)}`;

/** A chunked response that arrives a byte at a time. */
function respond(status, ...chunks) {
  const body = [...chunks, ""].map((chunk) => `${chunk.length.toString(16)}\r\n${chunk}\r\n`).join("");
  const response = new Response();
  for (const byte of Buffer.from(`HTTP/1.1 ${status} X\r\nTransfer-Encoding: chunked\r\n\r\n${body}`)) {
    expect(response.done).toBe(false);
    response.take(Buffer.of(byte));
  }
  expect(response.done).toBe(true);
  return response;
}

function row(number, changes) {
  const doc = { _id: idOf(number), _rev: REV, ...bodyOf(number, 1) };
  return JSON.stringify({ seq: "1-x", id: idOf(number), changes: [{ rev: REV }], doc, ...changes });
}

function feed(rows, end = '"last_seq":"2-x"}') {
  return respond(200, '{"results":[\n', rows.join(",\n"), `\n],\n${end}`);
}

test("an id gives back its document's number", () => {
  for (const number of [0, 1, 1_999_999]) expect(numberOf(idOf(number))).toBe(number);
  expect(numberOf(`${idOf(1).slice(0, -1)}x`)).toBeUndefined();
});

describe("the checks", () => {
  const ledger = new Ledger();
  for (const number of [0, 1]) ledger.record(number, REV);
  const written = (number, changes) => ({ ok: true, id: idOf(number), rev: REV, ...changes });
  const checkBulk = (status, rows) => checkWritten(new Ledger(), respond(status, JSON.stringify(rows)), 0, 2);
  const checkLines = (...rows) => checkHeard(ledger, [Buffer.from(`\n${rows.join("\n")}\n`)], 1);
  const checkRows = (rows, expected) => checkFeed(ledger, [feed(rows)], { docs: true, ...expected });

  test("pass right answers", () => {
    expect(() => checkRows([row(1), row(0)])).not.toThrow();
    expect(() => checkBulk(201, [written(0), written(1)])).not.toThrow();
    expect(() => checkLines(row(1))).not.toThrow();
  });

  test.each([
    ["a missing row", () => checkRows([row(0)]), /1 rows in place of 2/],
    ["a repeated row", () => checkRows([row(0), row(0)]), /twice/],
    ["a row repeated on the next page", () => checkFeed(ledger, [feed([row(0)]), feed([row(0)])]), /twice/],
    ["an unknown id", () => checkRows([row(0), row(2)]), /not written/],
    ["a row without a token", () => checkRows([row(0), row(1, { seq: null })]), /no token/],
    ["another revision", () => checkRows([row(0), row(1, { changes: [{ rev: "1-b" }] })]), /latest revision/],
    ["another body", () => checkRows([row(0), row(1).replace('"text":"', '"text":"x')]), /not as it was written/],
    ["a row outside the filter", () => checkRows([row(1)], { oneIn: 2 }), /filter/],
    ["a feed without its end", () => checkFeed(ledger, [feed([row(0), row(1)], '"pending":0}')]), /last_seq/],
    ["a refused feed", () => checkFeed(ledger, [respond(503, "{}")]), /503 in place of 200/],
    ["a write on too few copies", () => checkBulk(202, [written(0), written(1)]), /202 in place of 201/],
    ["a failed row", () => checkBulk(201, [written(0), { id: idOf(1), error: "conflict" }]), /1 was not written/],
    ["too few answers", () => checkBulk(201, [written(0)]), /1 answers for 2/],
    ["a listener with another row", () => checkLines(row(0)), /listener/],
    ["a listener with its row twice", () => checkLines(row(1), row(1)), /listener/],
  ])("fail on %s", (_, check, complaint) => {
    expect(check).toThrow(complaint);
  });
});

test("a target holds by the median of the runs' ratios, and not with a run missing", () => {
  const rate = { unit: "rows/s", atLeast: 10 };
  expect(verdictOf(rate, [100, 90, 900], [10, 10, 100])).toMatchObject({ ratio: 9, holds: false });
  expect(verdictOf({ unit: "ms", atLeast: 4 }, [5], [20])).toMatchObject({ ratio: 4, holds: true });
  expect(verdictOf(rate, [100, 100, undefined], [1, 1, 1]).holds).toBeUndefined();
});
