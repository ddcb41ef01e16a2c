/** A request's options, from its query and for some routes its body. Each is validated when a handler reads it. */
import type { ListOptions } from "@shardfeed/coordinator";
import { ApiError, checkUnicode, compareUtf8, type ErrorCode, excerpt, readJson, stringOf } from "@shardfeed/core";
import { parseList, parseMembers } from "./json.js";

const BODY_OPTIONS_MAX = 1000;

/** Throws a `URIError` for escapes that are not UTF-8. Decoded leniently, they would name an id that holds U+FFFD. */
export function checkEscapes(url: string): void {
  for (const escapes of url.match(/(?:%[89a-f][\da-f])+/gi) ?? []) decodeURIComponent(escapes);
}

export class Options {
  private constructor(
    private readonly values: Map<string, string>,
    /** CouchDB calls a bad value `query_parse_error` on listings, and `bad_request` elsewhere. */
    private readonly errorCode: ErrorCode,
    /** The names whose values came from a body. */
    private readonly posted?: ReadonlySet<string>,
  ) {}

  /** If an option is given twice, the last value counts. */
  static ofUrl(url: string): Options {
    const queryAt = url.indexOf("?");
    return new Options(inOrder(queryAt < 0 ? [] : new URLSearchParams(url.slice(queryAt + 1))), "bad_request");
  }

  /** The options of a listing: the members of `body`, as JSON text, overridden by those of the query. */
  forListing(body = "{}"): Options {
    const posted = parseMembers(body, (_name, kept) => {
      if (kept < BODY_OPTIONS_MAX) return true;
      throw new ApiError("bad_request", "The body has too many members.");
    });
    return new Options(
      inOrder([...posted, ...this.values]),
      "query_parse_error",
      new Set([...posted.keys()].filter((name) => !this.values.has(name))),
    );
  }

  /** The same options under the names that `rename` gives them, without those for which it gives none. */
  renamed(rename: (name: string) => string | undefined): Options {
    const entries = [...this.values].flatMap(([name, value]) => {
      const next = rename(name);
      return next === undefined ? [] : [[next, value] as const];
    });
    return new Options(inOrder(entries), this.errorCode);
  }

  /** Of several names that set the same thing, the one that was given last, which is the one that counts. */
  lastOf(...names: readonly string[]): string | undefined {
    return [...this.values.keys()].findLast((name) => names.includes(name));
  }

  /** An option that is plain text in a query, and a JSON string in a body. Any other JSON counts as not given. */
  string(...names: readonly string[]): string | undefined {
    const name = this.lastOf(...names);
    const text = name && this.text(name);
    return name && this.posted?.has(name) ? stringOf(text as string) : text;
  }

  text(name: string): string | undefined {
    return this.values.get(name);
  }

  flag(name: string, byDefault = false): boolean {
    // Python's clients send `True`.
    const text = this.#unquoted(name)?.toLowerCase();
    if (text === undefined) return byDefault;
    if (text !== "true" && text !== "false") throw this.#invalid(name, "true or false");
    return text === "true";
  }

  integer(name: string, min: number): number | undefined {
    const text = this.#unquoted(name);
    if (text === undefined) return undefined;
    if (!/^\d+$/.test(text) || Number(text) < min) throw this.#invalid(name, `a whole number, ${min} or more`);
    return Math.min(Number(text), Number.MAX_SAFE_INTEGER);
  }

  choice<T extends string>(name: string, choices: readonly T[]): T | undefined {
    const text = this.#unquoted(name);
    const choice = choices.find((each) => each === text);
    if (text !== undefined && choice === undefined) throw this.#invalid(name, `one of ${choices.join(", ")}`);
    return choice;
  }

  /** The JSON text of an option, under the last of its spellings that is given. */
  json(...names: readonly string[]): string | undefined {
    const name = this.lastOf(...names);
    return name && readJson(this.text(name) as string, `\`${name}\``, (reader) => reader.value());
  }

  /** The JSON text of each element of an array. */
  list(name: string, lengthMax: number): string[] | undefined {
    const text = this.text(name);
    return text === undefined ? undefined : parseList(text, { subject: `\`${name}\``, lengthMax });
  }

  /** In a body, a number or a flag may come as a JSON string. */
  #unquoted(name: string): string | undefined {
    const text = this.text(name);
    return text !== undefined && /^"\w*"$/.test(text) ? stringOf(text) : text;
  }

  #invalid(name: string, wanted: string): ApiError {
    return new ApiError(this.errorCode, `\`${name}\` must be ${wanted}, not '${excerpt(this.text(name) ?? "")}'.`);
  }
}

/** A repeated name takes both the value and the place of its last appearance. */
function inOrder(entries: Iterable<readonly [string, string]>): Map<string, string> {
  const values = new Map<string, string>();
  for (const [name, value] of entries) {
    values.delete(name);
    values.set(name, value);
  }
  return values;
}

/**
 * The bounds of a listing. As in CouchDB, `key` sets both, and a later option overrides an earlier one. A key that is
 * not a string is ignored, so `endkey={}` means "to the end". Without a key, `startkey_docid` and its kin count.
 */
export function parseKeyRange(options: Options): Omit<ListOptions, "includeDocs" | "conflicts" | "local"> {
  const key = options.json("key");
  const bound = (keyNames: string[], idNames: string[]): string | undefined => {
    const text = stringOf(options.json("key", ...keyNames) ?? "null") ?? options.string(...idNames);
    checkUnicode(text);
    return text;
  };
  const limit = options.integer("limit", 0) ?? Number.POSITIVE_INFINITY;
  return {
    startKey: bound(["startkey", "start_key"], ["startkey_docid", "start_key_doc_id"]),
    endKey: bound(["endkey", "end_key"], ["endkey_docid", "end_key_doc_id"]),
    inclusiveEnd: options.flag("inclusive_end", true),
    descending: options.flag("descending"),
    skip: options.integer("skip", 0) ?? 0,
    limit: key === undefined || stringOf(key) !== undefined ? limit : 0,
  };
}

/** Whether key `a` comes before key `b` in a listing. */
export function precedes(a: string, b: string, descending: boolean): boolean {
  return (descending ? compareUtf8(b, a) : compareUtf8(a, b)) < 0;
}
