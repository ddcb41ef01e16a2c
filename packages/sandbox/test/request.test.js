// Tests that filters written for CouchDB and for release 0.1.0 each get `req` in the form that they expect.
import { RequestUsage } from "@shardfeed/core";
import { expect, test } from "vitest";
import { answerIntl } from "../dist/host-intl.js";
import { Interpreter } from "../dist/interpreter.js";

const REQUEST = {
  method: "POST",
  body: '{"k": "y"}',
  query: { key: '"a"', startkey: "[1]", endkey: "12", descending: "false" },
  headers: { "x-team": "red" },
  cookie: { a: "b" },
};
const DOC = { _id: "a", body: "text", key: "1" };

const scriptOf = (statements, design = {}) => ({
  name: "f",
  source: `function (d, r) { ${statements} }`,
  design: JSON.stringify(design),
});

async function run(script, request = REQUEST) {
  const interpreter = await Interpreter.create({ kind: "filter", script });
  const { verdicts, failure } = interpreter.run({ shared: JSON.stringify([request]), inputs: [JSON.stringify(DOC)] });
  return failure ?? verdicts[0];
}

test.each([
  'return typeof r.body === "string" && JSON.parse(r.body).k === "y"',
  'var text = r.body; return text.length === 10 && text.includes("y")',
  `return r.body === '{"k": "y"}'`,
  'return r.body.k === "y" && JSON.parse(r.body).k === "y"',
  'var b = r.body; if (typeof b === "string") b = JSON.parse(b); return b.k === "y"',
  'function parse(text) { return JSON.parse(text); } return parse(r.body).k === "y"',
  'function k(posted) { return posted.k; } return d.body.indexOf("t") === 0 && k(r.body) === "y"',
  'return JSON.parse(r.query.key) === "a" && r.query.endkey === 12',
  'var q = r.query, from = q["startkey"]; return JSON.parse(from)[0] === 1',
  'return ["key"].every(function (name) { return JSON.parse(r.query[name]) === "a"; })',
  'return JSON.parse(d.key) === 1 && r.query.key === "a"',
  'return r.query.descending === "false"',
  'return r.query.endkey.split("")[1] === "2" && r.query.key.toUpperCase() === "A"',
  'return r.headers["x-team"] === "red" && r.headers["X-Team"] === "red" && r.headers.Cookie === "a=b"',
])("%s", async (statements) => {
  expect(await run(scriptOf(statements))).toBe(true);
});

test("localeCompare orders plain strings as the host does, and leaves the last match alone", async () => {
  const letters = ["", ..." -._09aAzZ"];
  const words = letters.flatMap((first) => letters.map((second) => first + second));
  const sorted = JSON.stringify(words.toSorted(new Intl.Collator("en").compare));
  const sort = `/(x)/.test("x"); var words = ${JSON.stringify(words)}.sort((a, b) => a.localeCompare(b));`;
  expect(await run(scriptOf(`${sort} return RegExp.$1 === "x" && toJSON(words) === toJSON(${sorted})`))).toBe(true);
});

test("a key that is not JSON stays text", async () => {
  expect(await run(scriptOf('return r.query.key === "abc"'), { ...REQUEST, query: { key: "abc" } })).toBe(true);
});

test("a module's text counts, and that of another filter does not", async () => {
  const lib =
    'exports.test = function (req) { return JSON.parse(req.query["key"]) === "a" && req.query.endkey === 12; }';
  const filters = { other: "function (doc, req) { return JSON.parse(req.query.endkey); }" };
  expect(await run(scriptOf('return require("lib").test(r)', { lib, filters }))).toBe(true);
});

test.each([
  ["return r.query.ranges", true],
  ["return r.query['ranges']", true],
  ["var { ranges } = r.query; return ranges", true],
  ["return d.ranges && r.query.other", false],
  ["var q = r.query; return doc.ranges && q.other", false],
])("`%s` reads the parameter `ranges`: %s", (statements, expected) => {
  expect(new RequestUsage(scriptOf(statements)).readsParameter("ranges")).toBe(expected);
});

test.each([
  [["Collator", "constructor", [], {}, []], "TypeError"],
  [["Function", "format", [], {}, []], "TypeError"],
  [["Collator", "compare", Array(2000).fill("en"), {}, ["a", "b"]], "RangeError"],
])("the host refuses call %# of Intl, which is unlisted or too long", (request, error) => {
  expect(JSON.parse(answerIntl(JSON.stringify(request)))).toMatchObject({ error });
});
