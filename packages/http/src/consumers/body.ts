/** Reads the members of the small JSON bodies of the consumers' routes, and names the one that is wrong. */
import type { Since } from "@shardfeed/core";
import { badRequest, booleanOf, excerpt, parseDurationMs, parseSince, stringOf } from "@shardfeed/core";
import { parseMembers } from "../server/json.js";

export class Body {
  readonly #members: ReadonlyMap<string, string>;

  /** Any member that is not in `names` is refused, so that a misspelt one is not ignored. A null counts as absent. */
  constructor(text: string, names: readonly string[]) {
    const refuse = (name: string): never => {
      throw badRequest(`There is no member '${excerpt(name)}' here. The members are: ${names.join(", ")}.`);
    };
    const members = parseMembers(text.trim() === "" ? "{}" : text, (name) => names.includes(name) || refuse(name));
    this.#members = new Map([...members].filter(([, json]) => json !== "null"));
  }

  json(name: string): string | undefined {
    return this.#members.get(name);
  }

  text(name: string): string | undefined {
    return this.#parse(name, "a string", stringOf);
  }

  requiredText(name: string): string {
    const text = this.text(name);
    if (text === undefined) throw badRequest(`The body must have the member \`${name}\`.`);
    return text;
  }

  flag(name: string): boolean | undefined {
    return this.#parse(name, "true or false", booleanOf);
  }

  integer(name: string, min: number, max: number): number | undefined {
    const parse = (json: string): number | undefined => within(/^\d+$/.test(json) ? Number(json) : undefined, min, max);
    return this.#parse(name, `a whole number from ${min} to ${max}`, parse);
  }

  durationMs(name: string, minMs: number, maxMs: number): number | undefined {
    const forms = 'a number of seconds or text such as "500ms", "30s" or "7d"';
    const parse = (json: string): number | undefined => within(parseDurationMs(JSON.parse(json)), minMs, maxMs);
    return this.#parse(name, `${forms}, from ${minMs / 1000} to ${maxMs / 1000} seconds`, parse);
  }

  since(): Since | undefined {
    const parse = (json: string): string | undefined => (json === "0" ? json : stringOf(json) || undefined);
    const text = this.#parse("since", '0, "now", a token or a time', parse);
    return text === undefined ? undefined : parseSince(text);
  }

  #parse<T>(name: string, expected: string, parse: (json: string) => T | undefined): T | undefined {
    const json = this.#members.get(name);
    const value = json === undefined ? undefined : parse(json);
    if (json !== undefined && value === undefined) {
      throw badRequest(`\`${name}\` must be ${expected}, not ${excerpt(json)}.`);
    }
    return value;
  }
}

function within(value: number | undefined, min: number, max: number): number | undefined {
  return value !== undefined && value >= min && value <= max ? value : undefined;
}
