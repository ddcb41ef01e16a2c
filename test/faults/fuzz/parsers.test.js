// Damaged input to each parser is refused as a client's mistake, or is parsed correctly.
import { compileSelector, encodeToken, isBody, parseDocument, parseSince, readJson } from "@shardfeed/core";
import { expect, test } from "vitest";
import { parseMultipart } from "../../../packages/http/dist/documents/multipart.js";
import { MULTIPART, SELECTOR } from "../../support/samples.js";
import { attempt, mutateJson, mutateText, ROUNDS, seeded, TIMEOUT_MS } from "./mutate.js";

const DOCUMENT = {
  _id: "a",
  _revisions: { start: 2, ids: ["b", "a"] },
  n: -1.5e3,
  s: 'é"\n',
  a: { b: [1, null, {}] },
  channels: ["red"],
};

/** `check` sees what was parsed. A run in which nothing is accepted, or nothing refused, has tested little. */
function fuzz(name, make, parse, check) {
  test(name, { timeout: TIMEOUT_MS }, () => {
    const random = seeded();
    const outcomes = new Set();
    for (let count = 0; count < 3000 * ROUNDS; count++) {
      const input = make(random);
      const parsed = attempt(parse, input);
      outcomes.add(parsed === undefined);
      check(parsed, input);
    }
    expect(outcomes.size).toBe(2);
  });
}

function parsedByEngine(text) {
  try {
    return JSON.stringify(JSON.parse(text));
  } catch {
    return undefined;
  }
}

fuzz(
  "slicing JSON agrees with JSON.parse",
  (random) => mutateText(random, JSON.stringify({ ...DOCUMENT, long: Array(random.pick([1, 300])).fill(1) }, null, 1)),
  (text) => readJson(text, "It", (reader) => reader.value()),
  (sliced, text) => expect(sliced && JSON.stringify(JSON.parse(sliced)), text).toBe(parsedByEngine(text)),
);

fuzz(
  "a document is refused, or has a body that nodes accept",
  (random) => mutateJson(random, { ...DOCUMENT, _attachments: { a: { data: "aGk=", revpos: 1 } } }),
  (text) => parseDocument(text),
  (draft, text) => expect(!draft || isBody(draft.body), text).toBe(true),
);

const place = { clock: { "0123456789abcdef": 70_000 }, folded: [], end: {}, start: {} };
const TOKEN = encodeToken({ passed: 9, identity: "0123456789abcd", ranges: [0, 1].map((node) => ({ node, place })) });
fuzz(
  "a damaged token never passes for another",
  (random) => mutateText(random, random.pick([TOKEN, TOKEN, "2024-05-01T12:00:00Z"])),
  parseSince,
  (since, text) => expect(since?.ranges ?? parseSince(TOKEN).ranges, text).toEqual(parseSince(TOKEN).ranges),
);

const BODY = JSON.stringify({ n: 1, s: "ab", a: { b: 1 }, channels: ["red"] });
fuzz(
  "a selector is refused, or its quick look never hides a match",
  (random) => mutateJson(random, SELECTOR),
  (text) => compileSelector(readJson(text, "It", (reader) => reader.value())),
  (selector, text) => expect(!selector?.matches(BODY) || selector.mayMatch(BODY), text).toBe(true),
);

fuzz(
  "multipart is refused, or cut into parts without delimiters",
  (random) => mutateText(random, MULTIPART),
  (text) => parseMultipart(Buffer.from(text), "multipart/related; boundary=b"),
  (parts = [], text) =>
    expect(
      parts.some((part) => part.includes("\r\n--b\r\n")),
      text,
    ).toBe(false),
);
