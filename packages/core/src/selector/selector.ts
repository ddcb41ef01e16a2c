/** Compiles Mango selectors to closures. */
import { isObject, type Json } from "../text/values.js";
import { type Comparator, collate, compareRaw, membershipTest, typeOf } from "./collation.js";
import { type Condition, parseSelector, type Test } from "./parse.js";
import { compilePcre } from "./pcre.js";
import { compilePrefilter, looksBeyondBody } from "./prefilter.js";

export interface Selector {
  /** Whether the document with this JSON text passes. */
  matches(json: string): boolean;
  /** A quick check on the text of a `Leaf.body`. False means that the document cannot pass. */
  mayMatch(body: string): boolean;
  /** Whether `matches` needs the members that a body lacks, such as `_id`. */
  readonly needsSpecialMembers: boolean;
  /** At worst, matching takes time in proportion to this times the document's length. With a regex it is infinite. */
  readonly weight: number;
}

type Match = (value: Json) => boolean;

/** A long argument counts as one more term for every so many characters. */
const TERM_LENGTH = 64;

/** Fails with `bad_request`. */
export function compileSelector(json: string): Selector {
  const { root, terms, hasRegex } = parseSelector(json);
  const match = compile(root, collate);
  return {
    matches: (document) => match(JSON.parse(document) as Json),
    mayMatch: compilePrefilter(root, (test) => compile({ ...test, path: [] }, collate)),
    needsSpecialMembers: looksBeyondBody(root),
    weight: hasRegex ? Number.POSITIVE_INFINITY : terms + json.length / TERM_LENGTH,
  };
}

function compile(condition: Condition, compare: Comparator): Match {
  if ("of" in condition) {
    const parts = condition.of.map((part) => compile(part, compare));
    if (condition.every) return (value) => parts.every((part) => part(value));
    return (value) => parts.some((part) => part(value));
  }
  const { path, operator, argument, negated } = condition;
  const holds = compileOperator(condition, path.length === 1 && path[0] === "_id" ? compareRaw : compare);
  const passesMissing = operator === "$exists" && argument === negated;
  const indexes = path.map((name) => (/^\d+$/.test(name) ? Number(name) : -1));
  return (root) => {
    let value = root;
    for (let i = 0; i < path.length; i++) {
      const name = path[i] as string;
      // As in CouchDB, a path that runs into the wrong kind of value fails even `$exists: false`.
      if (isObject(value)) {
        if (!Object.hasOwn(value, name)) return passesMissing;
        value = value[name] as Json;
      } else if (Array.isArray(value) && value[indexes[i] as number] !== undefined) {
        value = value[indexes[i] as number] as Json;
      } else return false;
    }
    return holds(value) !== negated;
  };
}

function compileOperator({ operator, argument, inner }: Test, compare: Comparator): Match {
  if (inner) {
    const match = compile(inner, compare);
    if (operator === "$keyMapMatch") return (value) => isObject(value) && Object.keys(value).some(match);
    if (operator === "$elemMatch") return (value) => Array.isArray(value) && value.some(match);
    return (value) => Array.isArray(value) && value.length > 0 && value.every(match);
  }
  switch (operator) {
    case "$eq":
      return (value) => compare(value, argument) === 0;
    case "$ne":
      return (value) => compare(value, argument) !== 0;
    case "$lt":
      return (value) => compare(value, argument) < 0;
    case "$lte":
      return (value) => compare(value, argument) <= 0;
    case "$gt":
      return (value) => compare(value, argument) > 0;
    case "$gte":
      return (value) => compare(value, argument) >= 0;
    case "$in":
    case "$nin": {
      const isMember = membershipTest(argument as Json[], compare);
      return (value) => (Array.isArray(value) ? value.some(isMember) : isMember(value)) === (operator === "$in");
    }
    case "$all":
      return containsAll(argument as Json[]);
    case "$exists":
      return () => argument === true;
    case "$type":
      return (value) => typeOf(value) === argument;
    case "$size":
      return (value) => Array.isArray(value) && value.length === argument;
    case "$mod": {
      const [divisor, remainder] = argument as [number, number];
      return (value) => Number.isInteger(value) && (value as number) % divisor === remainder;
    }
    case "$beginsWith":
      return (value) => typeof value === "string" && value.startsWith(argument as string);
    case "$regex": {
      const regex = compilePcre(argument as string);
      return (value) => typeof value === "string" && regex.test(value);
    }
    default:
      throw new Error(`no rule for ${operator}`);
  }
}

/** As in CouchDB, this does not collate, and `[[1, 2]]` also passes the array `[1, 2]` itself. */
function containsAll(wanted: readonly Json[]): Match {
  const texts = [...new Set(wanted.map((each) => JSON.stringify(each)))];
  return (value) => {
    if (!Array.isArray(value) || wanted.length === 0) return false;
    if (wanted.length === 1 && compareRaw(value, wanted[0] as Json) === 0) return true;
    const present = new Set(value.map((each) => JSON.stringify(each)));
    return texts.every((text) => present.has(text));
  };
}
