import { compileFields, compileSelector, LIMITS } from "@shardfeed/core";
import fc from "fast-check";
import { expect, test } from "vitest";

const compile = (selector) => compileSelector(JSON.stringify(selector));
const passes = (selector, doc) => compile(selector).matches(JSON.stringify(doc));

test.each([
  [{ v: { $beginsWith: "ab" } }, ["ab", "abc"], ["Abc", "a", ["ab"], undefined]],
  [{ v: { $not: { $beginsWith: "ab" } } }, ["x", 1], ["abc", undefined]],
  [{ v: { $keyMapMatch: { $beginsWith: "k" } } }, [{ a: 1, key: 2 }], [{}, ["key"], "key"]],
  [{ v: { $allMatch: { x: { $gt: 1 } } } }, [[{ x: 2 }]], [[], [{ x: 2 }, {}], { x: 2 }]],
  [{ v: { $in: ["b", 3, null, { a: 1 }, "é", [1]] } }, ["b", 3, null, { a: 1 }, "e\u0301", [[1]]], ["B", "e", [1], {}]],
  [
    { v: { $all: [[1, 2]] } },
    [
      [1, 2],
      [[1, 2], 3],
    ],
    [[2, 1], 1],
  ],
  [{ v: { $gt: "a", $lt: "b" } }, ["A", "aa", "á"], ["B", "_", "1", "b"]],
  [{ v: { $gt: [1, "a"] } }, [[1, "b"], [1, "a", null], [2], {}], [[1], [1, 5], "z"]],
  [{ v: { $mod: [3, -1] } }, [-1, -4], [2, "-1"]],
  [{ $not: { v: { $exists: true } } }, [undefined], [null]],
  [{ "v.x": { $exists: false } }, [{}, undefined], [{ x: null }, 1, []]],
  [{ "v.constructor": { $exists: true } }, [{ constructor: 1 }], [{}, "text"]],
  [{ "v.length": 1 }, [{ length: 1 }], [[0], "a"]],
  [{ "v.\\$ref": 1 }, [{ $ref: 1 }], [{ ref: 1 }]],
  [{ v: {} }, [{}], [{ a: 1 }, []]],
])("%j passes %j but not %j", (selector, passing, failing) => {
  expect([...passing, ...failing].filter((v) => passes(selector, { v }))).toEqual(passing);
});

test.each([
  ["(?i)^appLE$", ["Apple", "APPLE\n"], ["apples"]],
  ["^a(?i)b(?-i)c", ["aBc"], ["Abc", "abC"]],
  ["(?i:[a-c]x)y", ["BXy"], ["BXY", "dxy"]],
  ["(?i)^[^a-c]$", ["d"], ["B"]],
  ["^(?=.*b)(?!.*c)(?<!x)a", ["ab"], ["abc", "a"]],
  ["\\Aa.b\\z", ["a\rb", "a😀b"], ["a\nb", "axb\n"]],
  ["(?s)a.b", ["a\nb"], ["ab"]],
  ["(?m)^b$", ["a\nb\nc"], ["ab"]],
  ["(?x) a b # comment\n c", ["abc"], ["a b c"]],
  ["^[[:digit:]\\w-.]+\\@\\Qa.b\\E{$", ["1-x.@a.b{"], ["1@axb{", "!@a.b{"]],
  ["^[]a][(?:]\\x41\\x{e9}$", ["]?Aé"], ["b?Aé"]],
  ["^(?P<x>\\p{Lu})(?P=x)\\1{2}$", ["ÉÉÉÉ"], ["éééé", "ÉÉÉ"]],
])("the $regex %j passes %j but not %j", ($regex, passing, failing) => {
  expect([...passing, ...failing].filter((v) => passes({ v: { $regex } }, { v }))).toEqual(passing);
});

const nested = (depth) => (depth === 0 ? { v: 1 } : { $not: nested(depth - 1) });

test.each([
  ["an atomic group", { v: { $regex: "(?>a)" } }, /not supported/],
  ["an unknown escape", { v: { $regex: "a\\Kb" } }, /\\K is unknown/],
  ["an open bracket", { v: { $regex: "[a" } }, /not closed/],
  ["a long pattern", { v: { $regex: "a".repeat(LIMITS.regexLengthMax + 1) } }, /at most/],
  ["a divisor of 0", { v: { $mod: [0, 1] } }, /\$mod takes/],
  ["an operator without a field", { $gt: 1 }, /needs a field/],
  ["an empty name", { "a..b": 1 }, /Invalid field/],
  ["deep nesting", nested(LIMITS.selectorNestingMax), /nest at most/],
  ["too many terms", { $or: Array(LIMITS.selectorTermsMax).fill({ v: 1 }) }, /at most/],
])("%s is refused", (_, selector, reason) => {
  expect(() => compile(selector)).toThrow(reason);
});

test("the prefilter rules out plain documents, and none that is spelled oddly", () => {
  const { mayMatch, matches } = compile({ type: "order" });
  expect(mayMatch('{"type":"invoice","about":"order"}')).toBe(false);
  const small = compile({ n: { $lt: 1 } });
  expect(['{"n":1}', '{"x":{"n":5},"n":1e-3}', '{"n":null}'].map(small.mayMatch)).toEqual([false, true, true]);
  const odd = ['{"\\u0074ype":"order"}', '{"type":"\\u006frder"}', '{"type":"or\u200dder"}', '{"type":"or\x7fder"}'];
  expect(odd.filter((body) => matches(body) && mayMatch(body))).toEqual(odd);
});

test("the prefilter never rules out a document that matches", () => {
  const name = fc.constantFrom("a", "b", "0", "é", "e\u0301", 'q"');
  const scalar = fc.oneof(name, fc.constantFrom(null, true, false, 1, -2.5e-9, "a\u0001"));
  const object = (value) => fc.dictionary(name, value, { maxKeys: 3 });
  const { value, selector } = fc.letrec((tie) => ({
    value: fc.oneof({ maxDepth: 2 }, scalar, fc.array(tie("value"), { maxLength: 2 }), object(tie("value"))),
    selector: fc.oneof(
      { maxDepth: 3 },
      scalar,
      fc.record({ $exists: fc.boolean() }),
      fc.record({ $in: fc.array(scalar, { maxLength: 2 }) }),
      ...["$ne", "$gt", "$lte"].map((operator) => fc.record({ [operator]: scalar })),
      fc.record({ $not: fc.record({ $and: fc.array(tie("selector"), { maxLength: 2 }) }) }),
      fc.record({ $or: fc.array(tie("selector"), { maxLength: 2 }) }),
      fc.dictionary(name, tie("selector"), { minKeys: 1, maxKeys: 2 }),
    ),
  }));
  const property = fc.property(selector, fc.array(value, { minLength: 10 }), (a, values) => {
    const { mayMatch, matches } = compile({ a });
    const bodies = [undefined, ...values].map((each) => JSON.stringify({ a: each }));
    expect(bodies.filter((body) => matches(body) && !mayMatch(body))).toEqual([]);
  });
  fc.assert(property, { numRuns: 2000 });
});

test("fields keep their values as they were written", () => {
  const project = compileFields(["big", "deep.x", "list.1", "flat.x", "__proto__", "all.x", "all"]);
  const doc = '{"big":12345678901234567890,"deep":{"x":1.0,"y":2},"list":[1,2],"flat":1,"__proto__":3,"all":{"y":1}}';
  expect(project(doc)).toBe('{"big":12345678901234567890,"deep":{"x":1.0},"list":{"1":2},"__proto__":3,"all":{"y":1}}');
  expect(project('{"other":1}')).toBe("{}");
});
