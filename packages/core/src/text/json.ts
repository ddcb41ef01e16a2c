/** A JSON reader that returns values as source text, so big integers and key order survive and no objects are built. */
import { isUtf8 } from "node:buffer";
import { type ApiError, badRequest, type ErrorCode, LimitError } from "../errors.js";
import { LIMITS } from "../limits.js";
import { CHARACTERS } from "./characters.js";

const { SPACE, QUOTE, COMMA, ZERO, COLON, BACKSLASH, OPEN_ARRAY, CLOSE_ARRAY, OPEN_OBJECT, CLOSE_OBJECT } = CHARACTERS;

/** Pieces are joined in groups of this many, because V8 keeps a concatenation as a tree that dwarfs short pieces. */
const PIECES_MAX = 256;

/** `skim` pauses after this many characters. */
const SKIM_STEP_LENGTH = 1024 * 1024;

const SCALAR = /-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][+-]?\d+)?|true|false|null/y;
const ESCAPE = /\\(?:["\\/bfnrt]|u[0-9a-fA-F]{4})/y;

/** The text of a request body, without its byte order mark. */
export function decodeJsonBytes(bytes: Buffer): string {
  // ASCII text in UTF-16 without a byte order mark is also valid UTF-8, but one of its first two bytes is zero.
  if (bytes[0] === 0xff || bytes[0] === 0xfe || bytes[0] === 0 || bytes[1] === 0) {
    throw badRequest("The body seems to be UTF-16 or UTF-32. JSON must be sent as UTF-8.");
  }
  if (!isUtf8(bytes)) throw badRequest("The body is not valid UTF-8. JSON must be sent as UTF-8.");
  return bytes.toString("utf8", bytes[0] === 0xef && bytes[1] === 0xbb && bytes[2] === 0xbf ? 3 : 0);
}

/** Decodes valid JSON text that holds a string. Returns undefined for any other kind of value. */
export function stringOf(json: string): string | undefined {
  if (json.charCodeAt(0) !== QUOTE) return undefined;
  return json.includes("\\") ? (JSON.parse(json) as string) : json.slice(1, -1);
}

export function booleanOf(json: string): boolean | undefined {
  return json === "true" || json === "false" ? json === "true" : undefined;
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
  /** How much of the text has been read. */
  offset = 0;
  /** `value` strips whitespace. Its result is `#kept`, then `#pieces`, then the text from `#keepFrom` to `offset`. */
  #kept = "";
  #keepFrom = 0;
  readonly #pieces: string[] = [];
  #valuesLeft: number = LIMITS.jsonValuesMax;
  #tooManyValuesCode: ErrorCode = "too_large";

  constructor(
    private readonly text: string,
    private readonly subject: string,
  ) {}

  /** Resets the count of values, so each document has its own limit. That bounds how long one blocks the thread. */
  beginDocument(): void {
    this.#valuesLeft = LIMITS.jsonValuesMax;
    this.#tooManyValuesCode = "document_too_large";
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

  /** Enters an object or array, and returns whether it has items. With `name` and `next`, it lets a caller pause. */
  open(opening: "{" | "[", subject: string): boolean {
    if (!this.isAt(opening)) throw this.#wrongKind(subject, opening === "{" ? "object" : "array");
    return this.#enter(opening === "{" ? CLOSE_OBJECT : CLOSE_ARRAY);
  }

  /** Reads a member's name, as JSON text. The caller reads the value next. */
  name(): string {
    if (this.#peek() !== QUOTE) throw this.#unexpected("a name in double quotes");
    this.#countValue();
    const from = this.offset;
    this.#skipString();
    const nameJson = this.text.slice(from, this.offset);
    this.#skipColon();
    return nameJson;
  }

  /** Steps past the comma or closing bracket after an item, and returns whether another item follows. */
  next(closing: "}" | "]"): boolean {
    return this.#advance(closing.charCodeAt(0));
  }

  /** Reads a value as it was written, minus whitespace outside strings. `depth` is how deeply it is already nested. */
  value(depth = 0): string {
    this.#peek();
    this.#kept = "";
    if (this.#pieces.length > 0) this.#pieces.length = 0;
    this.#keepFrom = this.offset;
    this.#skipValue(depth);
    return this.#takeKept() + this.text.slice(this.#keepFrom, this.offset);
  }

  /**
   * Returns the text of a member's value however deep or large it is, and yields where the caller should pause. Only
   * quotes and brackets are looked at, so the text may not be valid JSON and must never be stored.
   */
  *skim(): Generator<void, string> {
    this.#peek();
    const { text, offset: from } = this;
    let depth = 0;
    let inString = false;
    for (let pauseAt = from + SKIM_STEP_LENGTH; this.offset < text.length; this.offset++) {
      const code = text.charCodeAt(this.offset);
      if (code === QUOTE) inString = !inString;
      else if (inString) this.offset += Number(code === BACKSLASH);
      else if (depth === 0 && (code === COMMA || code === CLOSE_OBJECT)) return text.slice(from, this.offset);
      else if (code === OPEN_OBJECT || code === OPEN_ARRAY) depth++;
      else if (code === CLOSE_OBJECT || code === CLOSE_ARRAY) depth--;
      if (this.offset < pauseAt) continue;
      pauseAt += SKIM_STEP_LENGTH;
      yield;
    }
    throw this.#unexpected("the rest of a value");
  }

  isAt(opening: "{" | "["): boolean {
    return this.#peek() === opening.charCodeAt(0);
  }

  end(): void {
    this.#peek();
    if (this.offset < this.text.length) throw this.#unexpected("the end");
  }

  #takeKept(): string {
    const kept = this.#pieces.length > 0 ? this.#kept + this.#pieces.splice(0).join("") : this.#kept;
    this.#kept = "";
    return kept;
  }

  #countValue(): void {
    if (this.#valuesLeft-- > 0) return;
    const limit = `${LIMITS.jsonValuesMax} values and escapes`;
    throw new LimitError(this.#tooManyValuesCode, `A document, or a body that holds none, may have at most ${limit}.`);
  }

  /** Skips whitespace, and returns the code of the next character, or NaN at the end. */
  #peek(): number {
    let code = this.text.charCodeAt(this.offset);
    if (!isSpace(code)) return code;
    if (this.#pieces.push(this.text.slice(this.#keepFrom, this.offset)) === PIECES_MAX) this.#kept = this.#takeKept();
    do code = this.text.charCodeAt(++this.offset);
    while (isSpace(code));
    this.#keepFrom = this.offset;
    return code;
  }

  /** Steps into an object or array, and says whether it holds anything. */
  #enter(close: number): boolean {
    this.offset++;
    if (this.#peek() !== close) return true;
    this.offset++;
    return false;
  }

  #advance(close: number): boolean {
    const code = this.#peek();
    if (code !== COMMA && code !== close) throw this.#unexpected(`a comma or ${String.fromCharCode(close)}`);
    this.offset++;
    return code === COMMA;
  }

  #skipValue(depth: number): void {
    this.#countValue();
    const code = this.#peek();
    if (code === QUOTE) this.#skipString();
    else if (code === OPEN_OBJECT) this.#skipItems(CLOSE_OBJECT, depth + 1);
    else if (code === OPEN_ARRAY) this.#skipItems(CLOSE_ARRAY, depth + 1);
    else if (!this.#skipInteger(code) && !this.#skipMatch(SCALAR)) throw this.#unexpected("a value");
  }

  #skipItems(close: number, depth: number): void {
    if (depth > LIMITS.nestingMax) {
      throw new LimitError("bad_request", `JSON must not be nested more than ${LIMITS.nestingMax} levels deep.`);
    }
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
    this.offset++;
  }

  #skipString(): void {
    const text = this.text;
    for (let at = this.offset + 1; ; at = this.offset) {
      let code = text.charCodeAt(at);
      while (code >= SPACE && code !== QUOTE && code !== BACKSLASH) code = text.charCodeAt(++at);
      this.offset = at;
      if (code === QUOTE) break;
      if (code !== BACKSLASH) throw this.#unexpected("a closing quote, or an escape for a control character");
      this.#countValue();
      if (!this.#skipMatch(ESCAPE)) throw this.#invalid("a backslash begins no known escape");
    }
    this.offset++;
  }

  /** A fast path for plain integers, the commonest scalars, which avoids the cost of a regular expression. */
  #skipInteger(first: number): boolean {
    if (!isDigit(first)) return false;
    let at = this.offset + 1;
    while (first !== ZERO && isDigit(this.text.charCodeAt(at))) at++;
    const next = this.text.charCodeAt(at);
    if (next !== COMMA && next !== CLOSE_ARRAY && next !== CLOSE_OBJECT) return false;
    this.offset = at;
    return true;
  }

  #skipMatch(pattern: RegExp): boolean {
    pattern.lastIndex = this.offset;
    if (!pattern.test(this.text)) return false;
    this.offset = pattern.lastIndex;
    return true;
  }

  #wrongKind(subject: string, kind: string): ApiError {
    // If the value is not even valid JSON, this throws that more useful error instead.
    this.#skipValue(0);
    return badRequest(`${subject} must be a JSON ${kind}.`);
  }

  #unexpected(wanted: string): ApiError {
    const code = this.text.codePointAt(this.offset);
    return this.#invalid(`expected ${wanted}, but found ${code === undefined ? "the end" : characterName(code)}`);
  }

  #invalid(cause: string): ApiError {
    let line = 1;
    let lineStart = 0;
    for (let at = 0; at < this.offset; at++) {
      if (this.text.charCodeAt(at) !== 0x0a) continue;
      line++;
      lineStart = at + 1;
    }
    const location = `line ${line}, column ${this.offset - lineStart + 1}`;
    return badRequest(`${this.subject} is invalid JSON at ${location}: ${cause}.`);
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
