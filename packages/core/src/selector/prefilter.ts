/**
 * Rules documents out by their text, without parsing it. A body has no whitespace outside strings, and is *plain* if it
 * is printable ASCII without a backslash. In a plain body each name and string has one spelling, and collates as equal
 * to no other such string. So a member that the selector requires must appear in the body letter for letter.
 */
import type { Json } from "../text/values.js";
import type { Condition, Test } from "./parse.js";

type Prefilter = (body: string) => boolean;
/** Compiles a test to a function of its field's value. */
type CompileTest = (test: Test) => (value: Json) => boolean;

const NOT_PLAIN = /[^\x20-\x5b\x5d-\x7e]/;
const SCALAR = /"[^"]*"|-?\d[\d.eE+-]*/y;
/** Beyond these numbers of searches, parsing the body is cheaper. */
const TESTS_MAX = 8;
const OCCURRENCES_MAX = 4;

/** The prefilter returns false only for a body that cannot match. */
export function compilePrefilter(root: Condition, compileTest: CompileTest): Prefilter {
  let tests = 0;
  const build = (condition: Condition): Prefilter | undefined => {
    if ("path" in condition) return tests++ < TESTS_MAX ? prefilterForTest(condition, compileTest) : undefined;
    const parts = condition.of.flatMap((part) => build(part) ?? []);
    if (parts.length === 0) return undefined;
    if (condition.every) return (body) => parts.every((part) => part(body));
    return parts.length === condition.of.length ? (body) => parts.some((part) => part(body)) : undefined;
  };
  const prefilter = build(root);
  return prefilter ? (body) => prefilter(body) || NOT_PLAIN.test(body) : () => true;
}

/** Whether the test may look at a member that is not in the body, such as `_id`. */
export function looksBeyondBody(condition: Condition): boolean {
  return "path" in condition ? (condition.path[0] ?? "_").startsWith("_") : condition.of.some(looksBeyondBody);
}

/** The result is true for every plain body that passes the test. Returns undefined if the text cannot tell. */
function prefilterForTest(test: Test, compileTest: CompileTest): Prefilter | undefined {
  const { path, operator, argument, negated } = test;
  const name = path.at(-1) ?? "";
  // A numeric name may be an array index, which does not appear in the text.
  if (looksBeyondBody(test) || /^\d+$/.test(name) || (operator === "$exists" && argument === negated)) return undefined;
  const label = `"${name}":`;
  // A regex must never run outside the sandbox.
  if (operator === "$regex") return (body) => body.includes(label);
  if (operator === "$eq" && !negated && hasOneSpelling(argument)) {
    const member = label + JSON.stringify(argument);
    return (body) => body.includes(member);
  }
  const passes = compileTest(test);
  // Any member of that name, at any depth, could be the field, so the body stays in if one of them passes.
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
