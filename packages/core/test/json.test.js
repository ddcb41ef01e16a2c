import { decodeJsonBytes, LIMITS, readJson } from "@shardfeed/core";
import fc from "fast-check";
import { expect, test } from "vitest";

const compact = (text) => readJson(text, "It", (reader) => reader.value());

function accepts(parse, text) {
  try {
    parse(text);
    return true;
  } catch (error) {
    if (error instanceof SyntaxError || error.code === "bad_request") return false;
    throw error;
  }
}

test("a value loses its whitespace and nothing else", () => {
  expect(compact(' { "z" : 9007199254740993 ,\r\n\t"2": [ 1.50 , 1E400, " a\\u0020 " ], "1": { } } ')).toBe(
    '{"z":9007199254740993,"2":[1.50,1E400," a\\u0020 "],"1":{}}',
  );
  fc.assert(
    fc.property(fc.jsonValue({ stringUnit: "binary" }), fc.constantFrom(0, 2, "\t", "\r\n"), (value, indent) => {
      expect(compact(JSON.stringify(value, null, indent))).toBe(JSON.stringify(value));
    }),
  );
});

test("it accepts exactly what JSON.parse accepts", () => {
  const piece = fc.constantFrom(...'{}[]",:\\/ \t\n\0\u00a0019-+.eEu', "", "true", "null", '"a"', "\\u00e9", "\ud800");
  const damaged = fc
    .tuple(fc.json(), fc.nat(), fc.nat(2), piece)
    .map(([json, at, cut, put]) => json.slice(0, at % json.length) + put + json.slice((at % json.length) + cut));
  const noise = fc.array(piece, { maxLength: 6 }).map((pieces) => pieces.join(""));
  const walk = (text) => readJson(text, "It", (reader) => reader.members("It", () => reader.value()));
  fc.assert(
    fc.property(fc.oneof(damaged, noise), (text) => {
      const valid = accepts(JSON.parse, text);
      expect(accepts(compact, text)).toBe(valid);
      expect(accepts(walk, text)).toBe(valid && text.trimStart().startsWith("{"));
    }),
    { numRuns: 10_000 },
  );
});

test("members and elements come in order, duplicates too, with names as they read and as they were spelled", () => {
  const seen = [];
  readJson('{"b": [1, {"x": 2}], "\\u0062": []}', "It", (reader) =>
    reader.members("It", (name, nameJson) => {
      seen.push(name, nameJson);
      reader.elements(name, () => seen.push(reader.value()));
    }),
  );
  expect(seen).toEqual(["b", '"b"', "1", '{"x":2}', "b", '"\\u0062"']);
});

test.each([
  ['{"a":1,\n}', "line 2, column 1: expected a name in double quotes, but found '}'"],
  ['{"a":“b”}', "column 6: expected a value, but found U+201C"],
  ['"a\tb"', "found U+0009"],
  ['"C:\\data"', "a backslash begins no known escape"],
  ['{"a":1}{"a":2}', "expected the end"],
  ["[1", "but found the end"],
])("the error for %j says where and why", (text, reason) => {
  expect(() => compact(text)).toThrow(reason);
});

test("nesting is bounded", () => {
  const nested = (depth) => "[".repeat(depth) + "]".repeat(depth);
  expect(compact(nested(LIMITS.nestingMax))).toBe(nested(LIMITS.nestingMax));
  for (const depth of [LIMITS.nestingMax + 1, 1_000_000]) expect(() => compact(nested(depth))).toThrow("nested more");
});

test("bytes must be UTF-8, with or without a byte order mark", () => {
  expect(decodeJsonBytes(Buffer.from('\ufeff"é"'))).toBe('"é"');
  expect(() => decodeJsonBytes(Buffer.from('"é"', "latin1"))).toThrow("not valid UTF-8");
  for (const text of ["{}", "\ufeff{}"]) expect(() => decodeJsonBytes(Buffer.from(text, "utf16le"))).toThrow("UTF-16");
});
