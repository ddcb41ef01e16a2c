// How `load` cuts up and reads its input, without a server.
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { gzipSync } from "node:zlib";
import { parseDocument, Uploads } from "@shardfeed/core";
import fc from "fast-check";
import { expect, test } from "vitest";
import { useDir } from "../../../test/support/fixtures.js";
import { detectFormat, HEAD_BYTES } from "../dist/load/format.js";
import { openInput, peek } from "../dist/load/input.js";
import { requestsFor } from "../dist/load/large-revision.js";
import { prepareRecord } from "../dist/load/record.js";
import { RecordScanner } from "../dist/load/record-scanner.js";

function scan(text, chunkBytes = 3) {
  const scanner = new RecordScanner(detectFormat(text, true));
  const bytes = Buffer.from(text);
  const pieces = [];
  for (let at = 0; at < bytes.length; at += chunkBytes)
    pieces.push(...scanner.push(bytes.subarray(at, at + chunkBytes)));
  return [...pieces, ...scanner.end()].map(({ line, bytes, problem }) => [line, problem ?? bytes.toString()]);
}

test("any documents come back from any layout, wherever the chunks end", () => {
  const documents = fc.array(fc.record({ _id: fc.string({ unit: "grapheme" }), docs: fc.jsonValue() }), {
    minLength: 1,
  });
  const layouts = fc.constantFrom(
    (docs) => docs.map((doc) => JSON.stringify(doc)).join("\r\n\r\n"),
    (docs) => docs.map((doc) => JSON.stringify(doc, null, 2)).join("\n"),
    (docs) => docs.map((doc) => `\ufeff${JSON.stringify([doc])}`).join("\n"),
    (docs) => JSON.stringify(docs),
    (docs) => JSON.stringify(docs, null, "\t").replaceAll("\t", ""),
    (docs) => JSON.stringify({ note: { docs: [1] }, docs, bookmark: '"docs":[' }, null, 1),
  );
  const survives = (docs, layout, chunkBytes) => {
    expect(JSON.stringify(scan(layout(docs), chunkBytes).map(([, text]) => JSON.parse(text)))).toBe(
      JSON.stringify(docs),
    );
  };
  fc.assert(fc.property(documents, layouts, fc.integer({ min: 1, max: 50 }), survives), { seed: 1, numRuns: 300 });
});

test.each([
  ["an open record on a line", '{"a":\r\n\r\n{"b":1}', { 1: '{"a":', 3: '{"b":1}' }],
  ["a missing quote in an array", '[\n{"a":"x},\n{"b":1}\n]', { 2: '{"a":"x},\n', 3: '{"b":1}' }],
  ["a missing brace in an array", '[\n {"a":1,\n {"b":1}\n]', { 2: '{"a":1,\n ', 3: '{"b":1}' }],
  ["a number in an array", '[7,\n{"b":1}]', { 1: "7", 2: '{"b":1}' }],
  ["an array that is cut short", '[{"a":1},\n', { 1: '{"a":1}', 2: expect.stringContaining("cut short") }],
  ["documents that have rows", '{"rows":[1],"a":1}\n{"b":1}', { 1: '{"rows":[1],"a":1}', 2: '{"b":1}' }],
  ["a document after a wrapper", '{"docs":[{}]}\n{"b":1}', { 1: "{}", 2: expect.stringContaining("--no-unwrap") }],
])("%s spoils no other record", (_, text, byLine) => {
  expect(Object.fromEntries(scan(text))).toEqual(byLine);
});

test.each([
  ['{"a":"\xe9"}', /not valid UTF-8/],
  ['{\n"a":1,\n"b":}', /line 12, column 5/],
  ['{"_id":7}', /must be a string/],
  ['{"_x":1}', /special/],
  ["[]", /must be a JSON object/],
])("the record %j is refused", (text, cause) => {
  expect(() => prepareRecord(Buffer.from(text, "latin1"), 10, { revs: "discard", rows: "never" })).toThrow(cause);
});

test("a wrapper with members of its own is known from its beginning alone", () => {
  expect(detectFormat('{"exported":"today","docs":[{"a":1},{"a', true).kind).toBe("docs");
});

test("a feed is refused as input unless it is to be stored as it is, and its look-alikes are not", () => {
  const prepared = (text, rows = "detect") => prepareRecord(Buffer.from(text), 7, { revs: "discard", rows }).edit.body;
  for (const feed of ['{"seq":"1-x","id":"a","changes":[{"rev":"1-b"}]}', '{"results":[],"last_seq":"0-x"}']) {
    expect(() => prepared(feed)).toThrow(/Line 7 .* --no-unwrap/);
    expect(prepared(feed, "never")).toBe(feed);
  }
  for (const doc of ['{"results":[{"seq":1}]}', '{"seq":1,"id":2,"changes":["colour"]}', "{}"])
    expect(prepared(doc)).toBe(doc);
});

test.each([
  ["plain", (text) => text],
  ["gzipped", gzipSync],
])("the progress through a %s file follows the chunk in hand, not the reading ahead", async (_, pack) => {
  const file = join(useDir(), "input");
  const text = Array.from({ length: 60_000 }, (_, n) => `{"n":${Math.imul(n, 0x9e3779b1)}}\n`).join("");
  writeFileSync(file, pack(text));
  const input = await openInput(file);
  const [, chunks] = await peek(input.chunks, HEAD_BYTES);
  let bytes = 0;
  for await (const chunk of chunks) {
    bytes += chunk.length;
    expect(Math.abs(input.fractionAt(chunk) - bytes / text.length)).toBeLessThan(0.15);
  }
  expect(bytes).toBe(text.length);
});

test("a revision that goes as multipart keeps its history, body and attachments", () => {
  const json =
    '{"_id":"a","_revisions":{"start":2,"ids":["y","x"]},"n":1.10,"_attachments":{"9":{"data":"aGk="},"1":{"data":"eW91","revpos":1}}}';
  const [{ body, headers }, ...more] = requestsFor(json);
  const [, document, ...parts] = body
    .toString()
    .split(`--${/"(.*)"/.exec(headers["content-type"])[1]}`)
    .slice(0, -1)
    .map((part) => part.slice(part.indexOf("\r\n\r\n") + 4, -2));
  expect(more).toEqual([]);
  expect(parseDocument(document, new Uploads(parts.map((part) => Buffer.from(part))))).toEqual(parseDocument(json));
});

test.each([
  ["_changes", '{"pending":0,"last_seq":"1-x","results":[{"id":"a","changes":[{"rev":"1-a"}]}]}'],
  ["dump", '[\n  {\n    "_dump": {"version": 1}\n  }\n]'],
])("the output of %s is known after jq has rearranged it", (origin, text) => {
  expect(detectFormat(text, true).origin).toBe(origin);
});
