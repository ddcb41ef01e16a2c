// The check of an entry that arrives from another process.

import { checkedSeqOf, isBody } from "@shardfeed/core";
import { expect, test } from "vitest";

const FIELDS = {
  extras: '{"channels":["a","b\\n"]}',
  body: '{"a":-10.5e+3,"b":[true,null,{"c":"é\\u00e9\\""}],"d":{},"e":[]}',
  leaves: '[[["x","y"],["w"],[]]]',
};
const entryOf = ({ age = 2, extras, body, leaves }) => `7\t1\t0\t${age}\t\t"id"\t"3-z"\t${extras}\t${body}\t${leaves}`;

/** Each text that differs from `text` by one character. */
function* neighboursOf(text) {
  for (let at = 0; at <= text.length; at++) {
    for (const character of ["", ...'{}[]",:\\01-+.eu\u0001']) {
      yield text.slice(0, at) + character + text.slice(at);
      yield text.slice(0, at) + character + text.slice(at + 1);
    }
  }
}

test.each([
  ["a plain entry", {}, 7],
  ["no extras", { extras: "" }, 7],
  ["a deep body", { body: '{"a":[[[[[1]]]]]}' }, 7],
  ["a long body", { body: `{"a":"${"\\n".repeat(100_000)}"}` }, 7],
  ["an age beyond its seq", { age: 8 }, 0],
  ["a list for a body", { body: "[]" }, 0],
  ["a line break in the body", { body: '{"a":"\n"}' }, 0],
  ["a tab in the body", { body: '{"a":"\t"}' }, 0],
  ["a line break at its end", { leaves: `${FIELDS.leaves}\n` }, 0],
  ["a channel that is no string", { extras: '{"channels":[1]}' }, 0],
  ["no leaf", { leaves: "[]" }, 0],
])("an entry with %s", (_, fields, seq) => {
  expect(checkedSeqOf(entryOf({ ...FIELDS, ...fields }))).toBe(seq);
});

test.each(Object.keys(FIELDS))("damage to the %s is judged alike in a short entry and a long one", (field) => {
  // Only a short entry can be accepted without being parsed.
  const longId = JSON.stringify("i".repeat(5000));
  const entries = [...neighboursOf(FIELDS[field])].map((text) => entryOf({ ...FIELDS, [field]: text }));
  expect(entries.filter((entry) => checkedSeqOf(entry) !== checkedSeqOf(entry.replace('"id"', longId)))).toEqual([]);
  expect(new Set(entries.map(checkedSeqOf))).toEqual(new Set([0, 7]));
});

test("a short body, which is only matched, is judged as a long one that is parsed", () => {
  const padded = (text) => text.replace('"a"', JSON.stringify("a".repeat(5000)));
  const bodies = [...neighboursOf(FIELDS.body)].filter((text) => text.includes('"a"'));
  expect(bodies.filter((text) => isBody(text) !== isBody(padded(text)))).toEqual([]);
  expect(new Set(bodies.map(isBody))).toEqual(new Set([false, true]));
});
