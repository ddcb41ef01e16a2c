/** A request's options, from its query and for some routes its body, checked as they are asked for. */
import { ApiError, type ErrorCode, excerpt, readJson, stringOf } from "@shardfeed/core";

const BODY_OPTIONS_MAX = 1000;

/** Throws a `URIError` for escapes that are no UTF-8. Read leniently, they would name the id that has U+FFFD there. */
export function checkEscapes(url: string): void {
  for (const escapes of url.match(/(?:%[89a-f][\da-f])+/gi) ?? []) decodeURIComponent(escapes);
}

export class Options {
  readonly #values: Map<string, string>;
  /** CouchDB calls a bad value `query_parse_error` on listings, and `bad_request` elsewhere. */
  readonly #code: ErrorCode;

  private constructor(values: Map<string, string>, code: ErrorCode) {
    this.#values = values;
    this.#code = code;
  }

  /** Of an option that is given twice, the last counts. */
  static ofUrl(url: string): Options {
    const mark = url.indexOf("?");
    return new Options(new Map(mark < 0 ? undefined : new URLSearchParams(url.slice(mark + 1))), "bad_request");
  }

  /** The options of a listing: the members of `body`, as JSON text, except where the query overrules them. */
  forListing(body = "{}"): Options {
    const values = new Map<string, string>();
    readJson(body, "The body", (reader) =>
      reader.members("The body", (name) => {
        if (values.size === BODY_OPTIONS_MAX) throw new ApiError("bad_request", "The body has too many members.");
        values.set(name, reader.value());
      }),
    );
    return new Options(new Map([...values, ...this.#values]), "query_parse_error");
  }

  text(name: string): string | undefined {
    return this.#values.get(name);
  }

  flag(name: string, byDefault = false): boolean {
    // Python's clients send `True`.
    const text = this.#bare(name)?.toLowerCase();
    if (text === undefined) return byDefault;
    if (text !== "true" && text !== "false") throw this.#invalid(name, "true or false");
    return text === "true";
  }

  integer(name: string, min: number): number | undefined {
    const text = this.#bare(name);
    if (text === undefined) return undefined;
    if (!/^\d+$/.test(text) || Number(text) < min) throw this.#invalid(name, `a whole number, ${min} or more`);
    return Math.min(Number(text), Number.MAX_SAFE_INTEGER);
  }

  choice<T extends string>(name: string, choices: readonly T[]): T | undefined {
    const text = this.#bare(name);
    const choice = choices.find((each) => each === text);
    if (text !== undefined && choice === undefined) throw this.#invalid(name, `one of ${choices.join(", ")}`);
    return choice;
  }

  /** The JSON text of an option, under the first of its spellings that is given. */
  json(...names: readonly string[]): string | undefined {
    const name = names.find((each) => this.#values.has(each));
    return name && readJson(this.text(name) as string, `\`${name}\``, (reader) => reader.value());
  }

  /** The JSON text of each element of an array. */
  list(name: string, lengthMax: number): string[] | undefined {
    const text = this.text(name);
    if (text === undefined) return undefined;
    const items: string[] = [];
    readJson(text, `\`${name}\``, (reader) =>
      reader.elements(`\`${name}\``, () => {
        if (items.length === lengthMax)
          throw new ApiError("too_large", `\`${name}\` may hold at most ${lengthMax} items.`);
        items.push(reader.value());
      }),
    );
    return items;
  }

  /** Refuses an option of CouchDB's that would give a wrong answer if it were ignored. */
  refuse(name: string): void {
    if (this.#values.has(name)) throw new ApiError("not_implemented", `The option \`${name}\` is not supported.`);
  }

  /** In a body, a number or a flag may come as a JSON string. */
  #bare(name: string): string | undefined {
    const text = this.text(name);
    return text !== undefined && /^"\w*"$/.test(text) ? stringOf(text) : text;
  }

  #invalid(name: string, wanted: string): ApiError {
    return new ApiError(this.#code, `\`${name}\` must be ${wanted}, not '${excerpt(this.text(name) ?? "")}'.`);
  }
}
