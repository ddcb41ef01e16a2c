// The parts of `mirror` that need no server: its URLs, how it cuts and compares JSON, and the lag of a report.
import { canonicalJson, couchDbProblem, mirrorStatus } from "@shardfeed/core";
import fc from "fast-check";
import { expect, test } from "vitest";
import { parseAddress } from "../dist/mirror/protocol/connect.js";
import { joinJson, membersOf, objectsAtDepth } from "../dist/mirror/protocol/raw-json.js";

test.for([
  ["http://couch.example/db", "/", "db"],
  ["http://couch.example/proxy/a%2Fb/", "/proxy", "a/b"],
  ["http://ann:p@ss@couch.example/a+b", "/", "a+b"],
])("%s is on the path %s, and names %s", ([url, path, name]) => {
  const { server, database } = parseAddress("source", url, {});
  expect([server.pathname, database]).toEqual([path, name]);
});

test.for([
  ["http://ann:12/hunter2@couch.example", { all: true }, /%2F/],
  ["http://ann:/hunter2@couch.example:5984/db", {}, /%2F/],
  ["http://ann:hunter2#@couch.example/db", {}, /must be a URL/],
  ["ann:hunter2@couch.example/db", {}, /must be a URL/],
  ["http://ann:hunter2@couch.example", {}, /names no database/],
  ["http://ann:hunter2@couch.example/100%", {}, /%25/],
])("%s is refused without its password", ([url, options, cause]) => {
  const parse = () => parseAddress("source", url, options);
  expect(parse).toThrow(cause);
  expect(parse).not.toThrow(/hunter2/);
});

test("objects and members come out byte for byte, wherever the chunks end", async () => {
  const objects = fc.array(fc.dictionary(fc.string(), fc.jsonValue()).map((each) => JSON.stringify(each)));
  const property = fc.asyncProperty(objects, fc.integer({ min: 1, max: 50 }), async (texts, size) => {
    const whole = Buffer.from(`[${texts.join(",\n")}]`);
    const chunks = [];
    for (let at = 0; at < whole.length; at += size) chunks.push(whole.subarray(at, at + size));
    const found = [];
    for await (const some of objectsAtDepth(chunks, 1)) found.push(...some);
    expect(found.map(String)).toEqual(texts);
    const pieces = found.map((object) => membersOf(object).map(({ json }) => json));
    expect(pieces.map((members) => String(joinJson("{", members, "}")))).toEqual(texts);
  });
  await fc.assert(property, { seed: 1 });
});

test.for([
  ['["\\ud83d"]', expect.stringContaining("lone surrogate")],
  ['{"\\uDC00":1}', expect.stringContaining("lone surrogate")],
  ["[-1E+400]", expect.stringContaining("the number -1E+400")],
  ['["\\ud83d\\ude00","\\\\ud83d","1e400",1e308]', undefined],
  [`[${"9".repeat(400)}]`, undefined],
])("CouchDB's objection to %s", ([json, problem]) => {
  expect(couchDbProblem(json)).toEqual(problem);
});

test.for([
  ['[1.10, 1e2, "\\u00e9"]', '[1.1,100.0,"é"]', true],
  ["[9007199254740993]", "[9007199254740992]", false],
  ['["a b"]', '["ab"]', false],
])("%s and %s are the same value: %s", ([one, other, isSame]) => {
  expect(canonicalJson(one) === canonicalJson(other)).toBe(isSame);
});

test.for([
  [15, { running: true, lag_seconds: 2 }],
  [16, { running: false, lag_seconds: 18 }],
  [8 * 24 * 3600, undefined],
])("a report that is %i s old", ([seconds, expected]) => {
  const status = mirrorStatus("id", { lag_seconds: 2, reported_at: 0 }, seconds * 1000);
  expect(status && { running: status.running, lag_seconds: status.lag_seconds }).toEqual(expected);
});
