/** From a Mango selector to a tree in which fields and negations have been pushed down to the tests. */
import { ApiError, excerpt } from "../errors.js";
import { LIMITS } from "../limits.js";
import { isObject, type Json } from "./collation.js";

/** One operator applied to one field. A field that is missing fails it, negated or not, unless it is `$exists`. */
export interface Test {
  readonly path: readonly string[];
  readonly operator: string;
  readonly argument: Json;
  readonly negated: boolean;
  /** What an operator such as `$elemMatch` applies to each part of the value. */
  readonly inner: Condition | undefined;
}

export type Condition = Test | { readonly every: boolean; readonly of: readonly Condition[] };

export interface ParsedSelector {
  readonly root: Condition;
  /** The number of its fields and operators. */
  readonly terms: number;
  readonly hasRegex: boolean;
}

type Demand = readonly [wanted: string, holds: (argument: Json) => boolean];

const ANYTHING: Demand = ["anything", () => true];
const STRING: Demand = ["a string", (argument) => typeof argument === "string"];
const ARRAY: Demand = ["an array", Array.isArray];
const SELECTOR: Demand = ["an object", isObject];
const DEMANDS = new Map<string, Demand>([
  ...["$eq", "$ne", "$lt", "$lte", "$gt", "$gte"].map((name) => [name, ANYTHING] as const),
  ...["$type", "$regex", "$beginsWith"].map((name) => [name, STRING] as const),
  ...["$and", "$or", "$nor", "$in", "$nin", "$all"].map((name) => [name, ARRAY] as const),
  ...["$not", "$elemMatch", "$allMatch", "$keyMapMatch"].map((name) => [name, SELECTOR] as const),
  ["$exists", ["true or false", (argument) => typeof argument === "boolean"]],
  ["$size", ["a whole number", (argument) => Number.isInteger(argument) && Number(argument) >= 0]],
  [
    "$mod",
    [
      "two integers, [divisor, remainder], of which the first is not 0",
      (pair) => Array.isArray(pair) && pair.length === 2 && pair.every(Number.isInteger) && pair[0] !== 0,
    ],
  ],
]);

function refuse(reason: string): never {
  throw new ApiError("bad_request", reason);
}

/** The names in a field such as `a.b`, where `\.` is a dot within a name, and `\$` a dollar sign. */
export function parseField(field: string): string[] {
  const names = field.split(/(?<!\\)\./, LIMITS.nestingMax + 1).map((name) => name.replace(/\\([.$])/g, "$1"));
  if (names.includes("")) refuse(`Invalid field name '${excerpt(field)}'.`);
  return checkDepth(names);
}

function checkDepth(path: string[]): string[] {
  if (path.length > LIMITS.nestingMax) refuse(`A field's path may have at most ${LIMITS.nestingMax} names.`);
  return path;
}

/** `json` is well formed, and within the limits on any JSON. */
export function parseSelector(json: string): ParsedSelector {
  const selector = JSON.parse(json) as Json;
  if (!isObject(selector)) refuse("`selector` must be a JSON object.");
  let terms = 0;
  let regexLength = 0;
  let hasRegex = false;

  const parse = (value: Json, path: readonly string[], negated: boolean, depth: number): Condition => {
    if (depth > LIMITS.selectorNestingMax) refuse(`A selector may nest at most ${LIMITS.selectorNestingMax} deep.`);
    const members = isObject(value) ? Object.entries(value) : [];
    if (members.length === 0) members.push(["$eq", value]);
    const of = members.map(([name, argument]) => parseMember(name, argument, path, negated, depth + 1));
    return of.length === 1 ? (of[0] as Condition) : { every: !negated, of };
  };

  const parseMember = (
    name: string,
    argument: Json,
    path: readonly string[],
    negated: boolean,
    depth: number,
  ): Condition => {
    if (++terms > LIMITS.selectorTermsMax) {
      refuse(`A selector may have at most ${LIMITS.selectorTermsMax} fields and operators.`);
    }
    if (!name.startsWith("$")) {
      return parse(argument, checkDepth([...path, ...parseField(name)]), negated, depth);
    }
    const demand = DEMANDS.get(name) ?? refuse(`The selector has an unknown operator: ${excerpt(name)}`);
    if (!demand[1](argument)) refuse(`${name} takes ${demand[0]}, not ${excerpt(JSON.stringify(argument))}.`);
    if (name === "$not") return parse(argument, path, !negated, depth);
    if (name === "$and" || name === "$or" || name === "$nor") {
      const of = (argument as Json[]).map((each) => parse(each, path, negated !== (name === "$nor"), depth));
      // As in CouchDB, an empty list passes everything.
      return { every: of.length === 0 || (name === "$or") === negated, of };
    }
    if (name === "$regex") {
      hasRegex = true;
      regexLength += (argument as string).length;
      if (regexLength > LIMITS.regexLengthMax) {
        refuse(`A selector's $regex patterns may have at most ${LIMITS.regexLengthMax} characters together.`);
      }
    }
    const inner = demand === SELECTOR ? parse(argument, [], false, depth) : undefined;
    return { path, operator: name, argument, negated, inner };
  };

  const root = Object.keys(selector).length === 0 ? { every: true, of: [] } : parse(selector, [], false, 1);
  if ("path" in root && root.path.length === 0) refuse(`${root.operator} needs a field to apply to.`);
  return { root, terms, hasRegex };
}
