/** Parses a Mango selector into a tree in which field paths and negations have been pushed down to the leaves. */
import { badRequest, excerpt } from "../errors.js";
import { LIMITS } from "../limits.js";
import { isObject, isString, type Json } from "../text/values.js";

type Path = readonly string[];

/** One operator applied to one field. A field that is missing fails it, negated or not, unless it is `$exists`. */
export interface Test {
  readonly path: Path;
  readonly operator: string;
  readonly argument: Json;
  readonly negated: boolean;
  /** What an operator such as `$elemMatch` applies to each part of the value. */
  readonly inner: Condition | undefined;
}

/** A test, or a list of conditions of which `every` one, or else at least one, must hold. */
export type Condition = Test | { readonly every: boolean; readonly of: readonly Condition[] };

export interface ParsedSelector {
  readonly root: Condition;
  /** The number of its fields and operators. */
  readonly terms: number;
  readonly hasRegex: boolean;
}

type ArgumentType = readonly [expected: string, isValid: (argument: Json) => boolean];

const DEPTH_MAX = LIMITS.selectorNestingMax;
const ANYTHING: ArgumentType = ["anything", () => true];
const STRING: ArgumentType = ["a string", isString];
const ARRAY: ArgumentType = ["an array", Array.isArray];
const SELECTOR: ArgumentType = ["an object", isObject];
const MODULUS: ArgumentType = [
  "two integers, [divisor, remainder], of which the first is not 0",
  (pair) => Array.isArray(pair) && pair.length === 2 && pair.every(Number.isInteger) && pair[0] !== 0,
];
const ARGUMENT_TYPES = new Map<string, ArgumentType>([
  ...["$eq", "$ne", "$lt", "$lte", "$gt", "$gte"].map((name) => [name, ANYTHING] as const),
  ...["$type", "$regex", "$beginsWith"].map((name) => [name, STRING] as const),
  ...["$and", "$or", "$nor", "$in", "$nin", "$all"].map((name) => [name, ARRAY] as const),
  ...["$not", "$elemMatch", "$allMatch", "$keyMapMatch"].map((name) => [name, SELECTOR] as const),
  ["$exists", ["true or false", (argument) => typeof argument === "boolean"]],
  ["$size", ["a whole number", (argument) => Number.isInteger(argument) && Number(argument) >= 0]],
  ["$mod", MODULUS],
]);

/** Splits a field such as `a.b` into names. `\.` is a dot within a name, and `\$` a dollar sign. */
export function parseField(field: string): string[] {
  const names = field.split(/(?<!\\)\./, LIMITS.nestingMax + 1).map((name) => name.replace(/\\([.$])/g, "$1"));
  if (names.includes("")) throw badRequest(`Invalid field name '${excerpt(field)}'.`);
  return checkDepth(names);
}

function checkDepth(path: string[]): string[] {
  if (path.length > LIMITS.nestingMax) throw badRequest(`A field's path may have at most ${LIMITS.nestingMax} names.`);
  return path;
}

/** The caller has checked that `json` is well formed, and within the general limits on JSON. */
export function parseSelector(json: string): ParsedSelector {
  const selector = JSON.parse(json) as Json;
  if (!isObject(selector)) throw badRequest("Selector error: expected a JSON object");
  let terms = 0;
  let regexLength = 0;
  let hasRegex = false;

  const parse = (value: Json, path: Path, negated: boolean, depth: number): Condition => {
    if (depth > DEPTH_MAX) throw badRequest(`A selector may nest at most ${DEPTH_MAX} deep.`);
    const members = isObject(value) ? Object.entries(value) : [];
    if (members.length === 0) members.push(["$eq", value]);
    const of = members.map(([name, argument]) => parseMember(name, argument, path, negated, depth + 1));
    return of.length === 1 ? (of[0] as Condition) : { every: !negated, of };
  };

  const parseMember = (name: string, argument: Json, path: Path, negated: boolean, depth: number): Condition => {
    if (++terms > LIMITS.selectorTermsMax) {
      throw badRequest(`A selector may have at most ${LIMITS.selectorTermsMax} fields and operators.`);
    }
    if (!name.startsWith("$")) return parse(argument, checkDepth([...path, ...parseField(name)]), negated, depth);
    const type = ARGUMENT_TYPES.get(name);
    if (!type) throw badRequest(`The selector has an unknown operator: ${excerpt(name)}`);
    const [expected, isValid] = type;
    if (!isValid(argument)) throw badRequest(`${name} takes ${expected}, not ${excerpt(JSON.stringify(argument))}.`);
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
        throw badRequest(`A selector's $regex patterns may have at most ${LIMITS.regexLengthMax} characters together.`);
      }
    }
    const inner = type === SELECTOR ? parse(argument, [], false, depth) : undefined;
    return { path, operator: name, argument, negated, inner };
  };

  const root = Object.keys(selector).length === 0 ? { every: true, of: [] } : parse(selector, [], false, 1);
  if ("path" in root && root.path.length === 0) throw badRequest(`${root.operator} needs a field to apply to.`);
  return { root, terms, hasRegex };
}
