// Patterns, with which a case says what an answer must look like.
//
// An object matches if the members that it names match. An array must agree in length and order. A RegExp matches a
// string, a Buffer matches the same bytes, and any other plain value matches only itself. The matchers below say more.
import { inspect } from "node:util";

export class Matcher {
  constructor(name, test, args) {
    Object.assign(this, { name, test, args });
  }

  [inspect.custom]() {
    return this.args.length === 0 ? this.name : `${this.name}(${this.args.map(show).join(", ")})`;
  }
}

/** Defines a kind of matcher. `test` is given the value, followed by the matcher's arguments. */
export function matcher(name, test) {
  return (...args) => new Matcher(name, test, args);
}

export const ABSENT = matcher("absent", (value) => value === undefined)();
export const STRING = matcher("a string", (value) => typeof value === "string")();
export const INTEGER = matcher("an integer", Number.isInteger)();
export const ARRAY = matcher("an array", Array.isArray)();
/** A sequence token. Clients may read the number at its front, and nothing else. */
export const TOKEN = /^\d+-./;
/** A revision that the server has made. */
export const generation = (number) => new RegExp(`^${number}-[0-9a-f]{32}$`);

/** Allows no member, at any depth, that the pattern does not name. */
export const only = matcher("only", (value, pattern) => !findMismatch(value, pattern, "", true));
export const not = matcher("not", (value, pattern) => !matches(value, pattern));
export const either = matcher("either", (value, ...patterns) => patterns.some((each) => matches(value, each)));
export const all = matcher("all", (value, ...patterns) => patterns.every((each) => matches(value, each)));
export const containing = matcher(
  "containing",
  (list, pattern) => Array.isArray(list) && list.some((item) => matches(item, pattern)),
);
export const unordered = matcher(
  "unordered",
  (list, patterns) => Array.isArray(list) && list.length === patterns.length && canAssign(patterns, list),
);
export const DISTINCT = matcher("distinct items", (list) => new Set(list).size === list.length)();
export const ignoringSpaces = matcher("ignoringSpaces", (text, part) => text.replace(/\s/g, "").includes(part));

/** Whether each pattern can be given an item of its own. One item may suit several patterns, so this backtracks. */
function canAssign(patterns, items) {
  if (patterns.length === 0) return true;
  return items.some((item, at) => matches(item, patterns[0]) && canAssign(patterns.slice(1), items.toSpliced(at, 1)));
}

function matches(value, pattern) {
  return findMismatch(value, pattern, "") === undefined;
}

export function isPlainObject(value) {
  return typeof value === "object" && value !== null && [Object.prototype, null].includes(Object.getPrototypeOf(value));
}

/** Describes the first place at which `value`, which is called `path`, does not match. Undefined if it matches. */
export function findMismatch(value, pattern, path, isClosed = false) {
  if (!fitsOutwardly(value, pattern)) return `${path}: expected ${show(pattern)}, got ${show(value)}`;
  if (!Array.isArray(pattern) && !isPlainObject(pattern)) return undefined;
  for (const [key, inner] of Object.entries(pattern)) {
    const member = Object.hasOwn(value, key) ? value[key] : undefined;
    const mismatch = findMismatch(member, inner, path ? `${path}.${key}` : key, isClosed);
    if (mismatch) return mismatch;
  }
  const surplus = isClosed ? Object.keys(value).filter((key) => !Object.hasOwn(pattern, key)) : [];
  return surplus.length > 0 ? `${path}: did not expect ${surplus}` : undefined;
}

/** Compares everything but the members of an object or array. */
function fitsOutwardly(value, pattern) {
  if (pattern instanceof Matcher) return pattern.test(value, ...pattern.args);
  if (pattern instanceof RegExp) return typeof value === "string" && pattern.test(value);
  if (Buffer.isBuffer(pattern)) return Buffer.isBuffer(value) && value.equals(pattern);
  if (Array.isArray(pattern)) return Array.isArray(value) && value.length === pattern.length;
  return isPlainObject(pattern) ? isPlainObject(value) : value === pattern;
}

export function show(value) {
  return inspect(value, {
    depth: null,
    compact: true,
    breakLength: Infinity,
    maxArrayLength: 25,
    maxStringLength: 500,
  });
}
