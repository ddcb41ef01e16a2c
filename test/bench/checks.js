// Checks of the answers that the benchmark gets, so that a wrong answer cannot count as a fast one. Each check throws.
import { isDeepStrictEqual } from "node:util";
import { bodyOf, idOf, numberOf } from "./documents.js";

const SHOWN_LENGTH_MAX = 400;

export function wrong(what, evidence) {
  const shown = evidence === undefined ? "" : `: ${JSON.stringify(evidence).slice(0, SHOWN_LENGTH_MAX)}`;
  throw new Error(what + shown);
}

export function checkStatus(response, status) {
  if (response.status !== status) wrong(`Got ${response.status} in place of ${status}`, response.text);
  return response;
}

export function jsonOf(response, status = 200) {
  return JSON.parse(checkStatus(response, status).text);
}

/** Checks the answer to a PUT or a `_bulk_docs` of `count` documents from number `first` on, and records it. */
export function checkWritten(ledger, response, first, count = 1) {
  const rows = [jsonOf(response, 201)].flat();
  if (rows.length !== count) wrong(`Got ${rows.length} answers for ${count} documents`);
  for (const [index, row] of rows.entries()) {
    const number = first + index;
    const version = /^(\d+)-[0-9a-f]{32}$/.exec(row.rev)?.[1];
    const isRight = row.ok === true && row.id === idOf(number) && Number(version) === ledger.versionOf(number) + 1;
    if (!isRight) wrong(`Document ${number} was not written`, row);
    ledger.record(number, row.rev);
  }
}

export function checkDocument(ledger, number, doc) {
  const expected = { _id: idOf(number), _rev: ledger.revOf(number), ...bodyOf(number, ledger.versionOf(number)) };
  if (!isDeepStrictEqual(doc, expected)) wrong(`Document ${number} is not as it was written`, doc);
}

function isToken(seq) {
  return typeof seq === "string" && /^\d+-./.test(seq);
}

/** Returns the number of the row's document. */
function checkRow(ledger, row, { docs = false } = {}) {
  const number = numberOf(row.id);
  if (!(number < ledger.count)) wrong("A row has an id that was not written", row);
  if (!isToken(row.seq)) wrong("A row has no token", row);
  const isLatest = row.changes?.length === 1 && row.changes[0].rev === ledger.revOf(number) && !row.deleted;
  if (!isLatest) wrong("A row does not have the latest revision", row);
  if (docs) checkDocument(ledger, number, row.doc);
  return number;
}

/** A whole feed can be longer than a string may be. The documents are ASCII, so a part can end anywhere. */
export function* linesOf(parts) {
  let rest = "";
  for (const part of parts) {
    const lines = (rest + part.toString("latin1")).split("\n");
    rest = lines.pop();
    yield* lines;
  }
  yield rest;
}

function* rowsOf(response) {
  let envelope = "";
  for (const line of linesOf(checkStatus(response, 200).parts)) {
    if (line.includes('"changes":')) yield JSON.parse(line.slice(line.indexOf("{"), line.lastIndexOf("}") + 1));
    // After a heartbeat, CouchDB's comma has a line to itself.
    else if (line.trim() !== ",") envelope += line;
  }
  if (!isToken(JSON.parse(envelope).last_seq)) wrong("A feed has no last_seq", envelope);
}

function* rowsOfAll(responses) {
  for (const response of responses) yield* rowsOf(response);
}

/** Checks the rows of all the responses together, as `checkRows` does. */
export function checkFeed(ledger, responses, expected) {
  checkRows(ledger, rowsOfAll(responses), expected);
}

/**
 * `given` must hold every `oneIn`th document once, or if `rows` is given, that many of them, from number `from` on.
 * `onRow` sees each row and how many came before it.
 */
export function checkRows(ledger, given, expected = {}) {
  const { oneIn = 1, rows = Math.ceil(ledger.count / oneIn), from = 0, docs, onRow } = expected;
  const seen = new Uint8Array(ledger.count).fill(1, 0, from);
  let count = 0;
  for (const row of given) {
    const number = checkRow(ledger, row, { docs });
    if (number % oneIn !== 0) wrong("A row does not match the filter", row);
    if (seen[number]++) wrong("A row came twice", row);
    onRow?.(row, count);
    count++;
  }
  if (count !== rows) wrong(`Got ${count} rows in place of ${rows}`);
}

/** What a continuous feed sent since the last write must be that write's row and nothing else. */
export function checkHeard(ledger, parts, number) {
  const rows = [...linesOf(parts)].filter((line) => line.trim() !== "").map((line) => JSON.parse(line));
  if (rows.length !== 1 || checkRow(ledger, rows[0]) !== number) wrong(`A listener did not get only ${number}`, rows);
}
