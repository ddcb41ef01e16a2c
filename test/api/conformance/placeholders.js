// Placeholders such as `{made.json.rev}`, with which a step refers to a value that an earlier step has kept.
import { isPlainObject, Matcher } from "./patterns.js";

const PLACEHOLDER = /\{(\w[\w.]*)\}/g;
const LONE_PLACEHOLDER = new RegExp(`^${PLACEHOLDER.source}$`);

/** Copies `value` with its placeholders filled in. A string that is just one placeholder may become any type. */
export function fill(value, kept) {
  if (typeof value === "string") {
    const name = value.match(LONE_PLACEHOLDER)?.[1];
    return name ? lookUp(name, kept) : value.replace(PLACEHOLDER, (_, each) => lookUp(each, kept));
  }
  if (value instanceof Matcher) return new Matcher(value.name, value.test, fill(value.args, kept));
  if (Array.isArray(value)) return value.map((item) => fill(item, kept));
  if (!isPlainObject(value)) return value;
  return Object.fromEntries(Object.entries(value).map(([key, member]) => [key, fill(member, kept)]));
}

/**
 * Fills in a path, escaping the values, and the quotes, brackets and non-ASCII letters that a case may write plainly.
 */
export function fillPath(path, kept) {
  return path
    .replace(PLACEHOLDER, (_, name) => encodeURIComponent(lookUp(name, kept)))
    .replace(/["[\]]|[^!-~]/gu, encodeURIComponent);
}

function lookUp(name, kept) {
  const value = name.split(".").reduce((parent, key) => parent?.[key], kept);
  if (value === undefined) throw new Error(`{${name}} has no value`);
  return value;
}
