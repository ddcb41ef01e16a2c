/**
 * Tells from a script's text what it reads. Scripts written for CouchDB and for release 0.1.0 expect different things
 * under the same names, and nothing but the text says which kind a script is. The text is searched and not parsed.
 */
import { isObject, type Json, type JsonObject } from "../text/values.js";
import type { Script } from "./design.js";

/** How many variables are followed that stand for the same value. */
const ALIASES_MAX = 16;
const GAP = String.raw`\s{0,40}`;
const NAME = String.raw`\w{1,80}`;
const QUOTE = "[\"'`]";
const EQUALS = `${GAP}[!=]==?${GAP}`;
const PARSE = String.raw`JSON\.parse\(${GAP}(?:(?:String|decodeURIComponent|unescape)\()?`;
const STRING_METHODS =
  "startsWith|endsWith|match|search|replace|split|substring|substr|charAt|trim|to(?:Low|Upp)erCase";
/** These hold functions of their own, which say nothing about the script. */
const FUNCTION_MEMBERS = ["filters", "validate_doc_update", "shows", "lists", "updates"];

/** A quick test that errs towards yes: it searches the whole design document, if the script can reach that. */
export function mentions({ source, design }: Script, pattern: RegExp): boolean {
  return pattern.test(source) || pattern.test(design);
}

/** How a filter and its modules use `req`. */
export class RequestUsage {
  readonly #code: string;
  /** Patterns for the expressions that stand for `req` and for `req.query`. */
  readonly #req: string;
  readonly #query: string;
  /** Whether `req.query` is stored, passed on or indexed by a computed name, so that any parameter may be read. */
  readonly readsAnyParameter: boolean;
  #parameters: ReadonlySet<string> | undefined;

  constructor({ source, design }: Script) {
    const members = Object.entries(JSON.parse(design) as JsonObject);
    const modules = members.flatMap(([name, value]) => (FUNCTION_MEMBERS.includes(name) ? [] : stringsIn(value)));
    this.#code = [source, ...modules].join("\n");
    const head = String.raw`(?:\bfunction${GAP}\w{0,80}${GAP}|^${GAP})\(${GAP}${NAME}${GAP},${GAP}(${NAME})`;
    this.#req = anyOf(["req", "request", ...this.#captures(head).slice(-ALIASES_MAX)]);
    this.#query = this.#valueOf(this.#req, "query");
    this.readsAnyParameter = this.#has(String.raw`(?<!\bdoc\.)\bquery\b(?!\??\.\w|\[${QUOTE}\w+${QUOTE}\])`);
  }

  readsParameter(name: string): boolean {
    const owner = this.readsAnyParameter
      ? String.raw`(?<!\bdoc(?:\??\.|\[.))\b`
      : String.raw`\bquery(?:\??\.|\[${QUOTE})`;
    this.#parameters ??= new Set(this.#captures(String.raw`${owner}(\w+)`));
    return this.#parameters.has(name);
  }

  /** Whether the filter treats `req.body` as text, and never reads a member of it as it would in CouchDB. */
  readsBodyAsText(): boolean {
    const body = this.#valueOf(this.#req, "body");
    const ofText = String.raw`(?:${STRING_METHODS}|indexOf|includes|slice)\(|length\b`;
    const isText = this.#has(String.raw`${PARSE}${body}(?![.[])|${body}(?:\.(?:${ofText})|${EQUALS}${QUOTE}\{)`);
    return isText && !this.#has(String.raw`${body}(?:\??\.(?!${ofText})|\[)`);
  }

  /** Whether the filter decodes a parameter itself that CouchDB would have decoded for it. */
  decodesParameter(name: string): boolean {
    const value = this.#valueOf(this.#query, name);
    if (name === "descending" && this.#has(`${value}${EQUALS}${QUOTE}`)) return true;
    return this.#has(String.raw`${PARSE}(?:${value}(?![.[])|${this.#query}\[\w)`);
  }

  /** Whether the filter calls a method on a parameter that only a string has. */
  needsString(name: string): boolean {
    return this.#has(String.raw`${this.#valueOf(this.#query, name)}\.(?:${STRING_METHODS})\(`);
  }

  /** A pattern for the member `name` of `owner`, or for any variable that is assigned that member. */
  #valueOf(owner: string, name: string): string {
    const member = String.raw`${owner}(?:\??\.${name}\b|\[${QUOTE}${name}${QUOTE}\])`;
    const aliases = this.#captures(String.raw`\b(${NAME})${GAP}=${GAP}${member}(?![.[])`);
    return anyOf([member, ...aliases.slice(0, ALIASES_MAX)]);
  }

  #captures(pattern: string): string[] {
    return [...new Set(Array.from(this.#code.matchAll(new RegExp(pattern, "g")), ([, name]) => name as string))];
  }

  #has(pattern: string): boolean {
    return new RegExp(pattern).test(this.#code);
  }
}

function anyOf(expressions: readonly string[]): string {
  return String.raw`(?<![\w.])(?:${expressions.join("|")})(?!\w)`;
}

/** Walks without recursion, since a replicated design document may nest deeply. */
function stringsIn(root: Json): string[] {
  const strings: string[] = [];
  const pending = [root];
  for (const value of pending) {
    if (typeof value === "string") strings.push(value);
    else if (isObject(value)) for (const member of Object.values(value)) pending.push(member);
  }
  return strings;
}
