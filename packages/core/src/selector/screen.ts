/**
 * Rules documents out by their text, without parsing it. A body has no whitespace outside strings. If it is all
 * printable ASCII without a backslash, then each name and string in it has only one spelling, and collates as equal
 * to no other such string. So a member that the selector demands must appear in it letter for letter.
 */
import type { Json } from "./collation.js";
import type { Condition, Test } from "./parse.js";

type Screen = (body: string) => boolean;
/** Whether a value that a test's field has passes it. */
type Judge = (test: Test) => (value: Json) => boolean;

const NOT_PLAIN = /[^\x20-\x5b\x5d-\x7e]/;
const SCALAR = /"[^"]*"|-?\d[\d.eE+-]*/y;
/** More searches than these cost more than parsing. */
const TESTS_MAX = 8;
const OCCURRENCES_MAX = 4;

/** False only for a body that cannot match. */
export function screenOf(root: Condition, judge: Judge): Screen {
  let tests = 0;
  const build = (condition: Condition): Screen | undefined => {
    if ("path" in condition) return tests++ < TESTS_MAX ? screenTest(condition, judge) : undefined;
    const parts = condition.of.flatMap((part) => build(part) ?? []);
    if (parts.length === 0) return undefined;
    if (condition.every) return (body) => parts.every((part) => part(body));
    return parts.length === condition.of.length ? (body) => parts.some((part) => part(body)) : undefined;
  };
  const screen = build(root);
  return screen ? (body) => screen(body) || NOT_PLAIN.test(body) : () => true;
}

/** Whether the test may look at a member that is not in the body, such as `_id`. */
export function looksBeyondBody(condition: Condition): boolean {
  return "path" in condition ? (condition.path[0] ?? "_").startsWith("_") : condition.of.some(looksBeyondBody);
}

/** True of every plain body that passes the test. */
function screenTest(test: Test, judge: Judge): Screen | undefined {
  const { path, operator, argument, negated } = test;
  const name = path.at(-1) ?? "";
  // A number may be an index into an array, which is not written.
  if (looksBeyondBody(test) || /^\d+$/.test(name) || (operator === "$exists" && argument === negated)) return undefined;
  const label = `"${name}":`;
  // A regex must never run outside the sandbox.
  if (operator === "$regex") return (body) => body.includes(label);
  if (operator === "$eq" && !negated && hasOneSpelling(argument)) {
    const member = label + JSON.stringify(argument);
    return (body) => body.includes(member);
  }
  const passes = judge(test);
  // The field is one of the members of that name, at whatever depth.
  return (body) => {
    for (let at = body.indexOf(label), seen = 0; at >= 0; at = body.indexOf(label, at + 1)) {
      const value = scalarAt(body, at + label.length);
      if (value === undefined || ++seen > OCCURRENCES_MAX || passes(value)) return true;
    }
    return false;
  };
}

function scalarAt(body: string, at: number): string | number | undefined {
  SCALAR.lastIndex = at;
  if (!SCALAR.test(body)) return undefined;
  return body[at] === '"' ? body.slice(at + 1, SCALAR.lastIndex - 1) : Number(body.slice(at, SCALAR.lastIndex));
}

function hasOneSpelling(value: Json): boolean {
  return value === null || typeof value === "boolean" || (typeof value === "string" && !NOT_PLAIN.test(value));
}
