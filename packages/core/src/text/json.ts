/** Cuts JSON text into pieces of source text, so that big integers and key order survive and nothing is built twice. */
import { isUtf8 } from "node:buffer";
import { ApiError, type ErrorCode } from "../errors.js";
import { LIMITS } from "../limits.js";
import { CHARACTERS } from "./characters.js";

const { SPACE, QUOTE, COMMA, ZERO, COLON, BACKSLASH, OPEN_ARRAY, CLOSE_ARRAY, OPEN_OBJECT, CLOSE_OBJECT } = CHARACTERS;

/** V8 keeps a joined string as a tree of its pieces, at many times the size of short ones. */
const PIECES_MAX = 256;

const SCALAR = /-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][+-]?\d+)?|true|false|null/y;
const ESCAPE = /\\(?:["\\/bfnrt]|u[0-9a-fA-F]{4})/y;

/** The text of a request body, without its byte order mark. */
export function decodeJsonBytes(bytes: Buffer): string {
  // UTF-16 without a mark is valid UTF-8 when it spells ASCII, but has a zero in its first character.
  if (bytes[0] === 0xff || bytes[0] === 0xfe || bytes[0] === 0 || bytes[1] === 0) {
    throw new ApiError("bad_request", "The body seems to be UTF-16 or UTF-32. JSON must be sent as UTF-8.");
  }
  if (!isUtf8(bytes)) throw new ApiError("bad_request", "The body is not valid UTF-8. JSON must be sent as UTF-8.");
  return bytes.toString("utf8", bytes[0] === 0xef && bytes[1] === 0xbb && bytes[2] === 0xbf ? 3 : 0);
}

/** The string that a piece of checked JSON spells, or undefined if it is another kind of value. */
export function stringOf(json: string): string | undefined {
  if (json.charCodeAt(0) !== QUOTE) return undefined;
  return json.includes("\\") ? (JSON.parse(json) as string) : json.slice(1, -1);
}

/** Runs `read` on a reader of `text`, and checks that nothing follows. `subject` names the text in errors. */
export function readJson<T>(text: string, subject: string, read: (reader: JsonReader) => T): T {
  const reader = new JsonReader(text, subject);
  const result = read(reader);
  reader.end();
  return result;
}

/** Walks JSON text once, accepting just what `JSON.parse` does. Every failure is a `bad_request` that says where. */
export class JsonReader {
  readonly #text: string;
  readonly #subject: string;
  #at = 0;
  /** The value being cut out, up to the last whitespace in it, and where the rest of it starts. */
  #kept = "";
  #keepFrom = 0;
  /** The latest pieces of that value, which follow `#kept`. */
  readonly #pieces: string[] = [];
  #valuesLeft: number = LIMITS.jsonValuesMax;
  #excess: ErrorCode = "too_large";

  constructor(text: string, subject: string) {
    this.#text = text;
    this.#subject = subject;
  }

  /** How much of the text has been read. */
  get offset(): number {
    return this.#at;
  }

  /** A document has an allowance of values to itself, which bounds how long it keeps the thread. */
  beginDocument(): void {
    this.#valuesLeft = LIMITS.jsonValuesMax;
    this.#excess = "document_too_large";
  }

  /** Calls `visit` at each member of an object, to read its value. `subject` names the object in errors. */
  members(subject: string, visit: (name: string, nameJson: string) => void): void {
    for (let more = this.open("{", subject); more; more = this.next("}")) {
      const nameJson = this.name();
      visit(stringOf(nameJson) as string, nameJson);
    }
  }

  /** Calls `visit` at each element of an array, to read it. */
  elements(subject: string, visit: () => void): void {
    for (let more = this.open("[", subject); more; more = this.next("]")) visit();
  }

  /** With `name` and `next`, for a caller that pauses between items. Says whether there is any. */
  open(opening: "{" | "[", subject: string): boolean {
    if (!this.isAt(opening)) throw this.#wrongKind(subject, opening === "{" ? "object" : "array");
    return this.#enter(opening === "{" ? CLOSE_OBJECT : CLOSE_ARRAY);
  }

  /** The JSON of a member's name. Its value comes next. */
  name(): string {
    if (this.#peek() !== QUOTE) throw this.#unexpected("a name in double quotes");
    this.#count();
    const from = this.#at;
    this.#skipString();
    const nameJson = this.#text.slice(from, this.#at);
    this.#skipColon();
    return nameJson;
  }

  next(closing: "}" | "]"): boolean {
    return this.#advance(closing.charCodeAt(0));
  }

  /** The next value as it was written, less the whitespace outside strings. `depth` levels count as used already. */
  value(depth = 0): string {
    this.#peek();
    this.#kept = "";
    if (this.#pieces.length > 0) this.#pieces.length = 0;
    this.#keepFrom = this.#at;
    this.#skipValue(depth);
    return this.#takeKept() + this.#text.slice(this.#keepFrom, this.#at);
  }

  /** Whether the next value is an object or an array. */
  isAt(opening: "{" | "["): boolean {
    return this.#peek() === opening.charCodeAt(0);
  }

  end(): void {
    this.#peek();
    if (this.#at < this.#text.length) throw this.#unexpected("the end");
  }

  #takeKept(): string {
    const kept = this.#pieces.length > 0 ? this.#kept + this.#pieces.splice(0).join("") : this.#kept;
    this.#kept = "";
    return kept;
  }

  #count(): void {
    if (this.#valuesLeft-- > 0) return;
    const limit = `${LIMITS.jsonValuesMax} values and escapes`;
    throw new ApiError(this.#excess, `A document, or a body that holds none, may have at most ${limit}.`);
  }

  /** The next character that is not whitespace, or NaN at the end. */
  #peek(): number {
    let code = this.#text.charCodeAt(this.#at);
    if (!isSpace(code)) return code;
    if (this.#pieces.push(this.#text.slice(this.#keepFrom, this.#at)) === PIECES_MAX) this.#kept = this.#takeKept();
    do code = this.#text.charCodeAt(++this.#at);
    while (isSpace(code));
    this.#keepFrom = this.#at;
    return code;
  }

  /** Steps into an object or array, and says whether it holds anything. */
  #enter(close: number): boolean {
    this.#at++;
    if (this.#peek() !== close) return true;
    this.#at++;
    return false;
  }

  /** Steps over what follows an item, and says whether another item comes. */
  #advance(close: number): boolean {
    const code = this.#peek();
    if (code !== COMMA && code !== close) throw this.#unexpected(`a comma or ${String.fromCharCode(close)}`);
    this.#at++;
    return code === COMMA;
  }

  #skipValue(depth: number): void {
    this.#count();
    const code = this.#peek();
    if (code === QUOTE) this.#skipString();
    else if (code === OPEN_OBJECT) this.#skipItems(CLOSE_OBJECT, depth + 1);
    else if (code === OPEN_ARRAY) this.#skipItems(CLOSE_ARRAY, depth + 1);
    else if (!this.#skipInteger(code) && !this.#skipMatch(SCALAR)) throw this.#unexpected("a value");
  }

  #skipItems(close: number, depth: number): void {
    if (depth > LIMITS.nestingMax) throw this.#invalid(`it is nested more than ${LIMITS.nestingMax} levels deep`);
    if (!this.#enter(close)) return;
    do {
      if (close === CLOSE_OBJECT) {
        if (this.#peek() !== QUOTE) throw this.#unexpected("a name in double quotes");
        this.#skipString();
        this.#skipColon();
      }
      this.#skipValue(depth);
    } while (this.#advance(close));
  }

  #skipColon(): void {
    if (this.#peek() !== COLON) throw this.#unexpected("a colon");
    this.#at++;
  }

  #skipString(): void {
    const text = this.#text;
    for (let at = this.#at + 1; ; at = this.#at) {
      let code = text.charCodeAt(at);
      while (code >= SPACE && code !== QUOTE && code !== BACKSLASH) code = text.charCodeAt(++at);
      this.#at = at;
      if (code === QUOTE) break;
      if (code !== BACKSLASH) throw this.#unexpected("a closing quote, or an escape for a control character");
      this.#count();
      if (!this.#skipMatch(ESCAPE)) throw this.#invalid("a backslash begins no known escape");
    }
    this.#at++;
  }

  /** The commonest and shortest of scalars, without the cost of entering a regular expression. */
  #skipInteger(first: number): boolean {
    if (!isDigit(first)) return false;
    let at = this.#at + 1;
    while (first !== ZERO && isDigit(this.#text.charCodeAt(at))) at++;
    const next = this.#text.charCodeAt(at);
    if (next !== COMMA && next !== CLOSE_ARRAY && next !== CLOSE_OBJECT) return false;
    this.#at = at;
    return true;
  }

  #skipMatch(pattern: RegExp): boolean {
    pattern.lastIndex = this.#at;
    if (!pattern.test(this.#text)) return false;
    this.#at = pattern.lastIndex;
    return true;
  }

  #wrongKind(subject: string, kind: string): ApiError {
    // Text that is no JSON at all is better told so.
    this.#skipValue(0);
    return new ApiError("bad_request", `${subject} must be a JSON ${kind}.`);
  }

  #unexpected(wanted: string): ApiError {
    const code = this.#text.codePointAt(this.#at);
    return this.#invalid(`expected ${wanted}, but found ${code === undefined ? "the end" : characterName(code)}`);
  }

  #invalid(cause: string): ApiError {
    let line = 1;
    let lineStart = 0;
    for (let at = 0; at < this.#at; at++) {
      if (this.#text.charCodeAt(at) !== 0x0a) continue;
      line++;
      lineStart = at + 1;
    }
    const place = `line ${line}, column ${this.#at - lineStart + 1}`;
    return new ApiError("bad_request", `${this.#subject} is invalid JSON at ${place}: ${cause}.`);
  }
}

function isDigit(code: number): boolean {
  return code >= ZERO && code <= ZERO + 9;
}

function isSpace(code: number): boolean {
  return code <= SPACE && (code === SPACE || code === 0x0a || code === 0x0d || code === 0x09);
}

function characterName(code: number): string {
  if (code > SPACE && code < 0x7f) return `'${String.fromCharCode(code)}'`;
  return `U+${code.toString(16).toUpperCase().padStart(4, "0")}`;
}
