/** Cuts a stream of UTF-8 into records, holding one at most. It only finds their ends, so a bad one spoils no other. */
import { CHARACTERS, LIMITS } from "@shardfeed/core";
import type { Format } from "./format.js";

/** Leaves room in a request for an id and the wrapper. */
const RECORD_BYTES_MAX = LIMITS.requestBytesMax - 1024;
/** Of the text around a wrapper's list, only this much is remembered. */
const WRAPPER_LENGTH_MAX = 256;

const { TAB, LF, CR, SPACE, QUOTE, COMMA, COLON, BACKSLASH, OPEN_ARRAY, CLOSE_ARRAY, OPEN_OBJECT, CLOSE_OBJECT } =
  CHARACTERS;
/** Files that were joined have byte order marks between their records. */
const MARK = [0xef, 0xbb, 0xbf];

/** A record's bytes, or a fault of the input that is no record's. */
export type Piece = { readonly line: number } & ({ readonly bytes: Buffer } | { readonly fault: string });

export class RecordScanner {
  readonly #format: Format;
  #pieces: Piece[] = [];
  #line = 1;
  #previous = 0;
  /** How much white space the line began with, and whether that is all so far. */
  #indent = 0;
  #lineIsBlank = true;
  #inString = false;
  #escaped = false;
  /** The last byte outside strings that is no white space. */
  #last = 0;
  #inList = false;
  #hasList = false;
  #wrapperDepth = 0;
  #wrapperText = "";
  #record: { readonly line: number; readonly indent: number; parts: Buffer[]; bytes: number } | undefined;
  #chunk: Buffer = Buffer.alloc(0);
  /** Where the record begins in the chunk. */
  #from = 0;
  #depth = 0;
  readonly #openers = new Uint8Array(LIMITS.nestingMax);

  constructor(format: Format) {
    this.#format = format;
  }

  /** The pieces that end in this chunk. */
  push(chunk: Buffer): Piece[] {
    const byLine = this.#format.kind === "lines";
    this.#chunk = chunk;
    this.#from = 0;
    for (let at = 0; at < chunk.length; at++) {
      const byte = chunk[at] as number;
      if (byte === LF || byte === CR) this.#endLine(byte, at, byLine);
      else if (this.#inString) this.#stepString(byte);
      else if (byte === SPACE || byte === TAB) this.#indent += Number(this.#lineIsBlank);
      else if (this.#record || !MARK.includes(byte)) {
        if (!byLine) this.#step(byte, at);
        else if (!this.#record) this.#begin(at);
        this.#lineIsBlank = false;
      }
      this.#previous = byte;
    }
    this.#keep(chunk.length);
    this.#from = chunk.length;
    return this.#pieces.splice(0);
  }

  end(): Piece[] {
    const line = this.#record?.line ?? this.#line;
    if (this.#record) this.#finish(this.#from);
    if (this.#inList || this.#wrapperDepth > 0)
      this.#pieces.push({ line, fault: "The input is cut short: a bracket is never closed." });
    return this.#pieces.splice(0);
  }

  #endLine(byte: number, at: number, byLine: boolean): void {
    if (this.#record && (byLine || this.#depth === 0)) this.#finish(at);
    if (byte === CR || this.#previous !== CR) this.#line++;
    // No string spans lines, so a missing quote does its harm on one only.
    this.#inString = false;
    this.#escaped = false;
    this.#indent = 0;
    this.#lineIsBlank = true;
  }

  #stepString(byte: number): void {
    if (!this.#record) this.#remember(byte);
    if (this.#escaped) this.#escaped = false;
    else if (byte === BACKSLASH) this.#escaped = true;
    else if (byte === QUOTE) this.#inString = false;
  }

  #step(byte: number, at: number): void {
    if (this.#record && this.#endsBefore(byte, this.#record.indent)) this.#finish(at);
    if (!this.#record && !this.#isFrame(byte)) this.#begin(at);
    if (byte === QUOTE) this.#inString = true;
    this.#last = byte;
    if (!this.#record) return;
    if (byte === OPEN_OBJECT || byte === OPEN_ARRAY) this.#openers[this.#depth++] = byte;
    else if ((byte === CLOSE_OBJECT || byte === CLOSE_ARRAY) && --this.#depth <= 0) this.#finish(at + 1);
  }

  #endsBefore(byte: number, indent: number): boolean {
    if (this.#depth === 0) return this.#inList && (byte === COMMA || byte === CLOSE_ARRAY);
    if (byte !== OPEN_OBJECT || !this.#lineIsBlank || this.#indent > indent) return false;
    // An object where a name belongs, and in line with the record: that was left open, and this is the next.
    return this.#openers[this.#depth - 1] === OPEN_OBJECT && this.#last !== COLON;
  }

  /** Takes a byte between records, unless it begins one. */
  #isFrame(byte: number): boolean {
    if (this.#inList) {
      this.#inList = byte !== CLOSE_ARRAY;
      return byte === COMMA || byte === CLOSE_ARRAY;
    }
    if (this.#wrapperDepth > 0) this.#stepWrapper(byte);
    else if (byte === OPEN_ARRAY) this.#inList = true;
    else if (byte === OPEN_OBJECT && this.#format.kind !== "values") {
      this.#wrapperDepth = 1;
      this.#hasList = false;
    } else return byte === COMMA;
    return true;
  }

  #stepWrapper(byte: number): void {
    const { kind, keepsRevs } = this.#format;
    if (byte === OPEN_ARRAY && this.#wrapperDepth === 1 && this.#wrapperText.endsWith(`"${kind}":`)) {
      this.#inList = true;
      this.#hasList = true;
    } else if (byte === OPEN_ARRAY || byte === OPEN_OBJECT) this.#wrapperDepth++;
    else if (byte === CLOSE_ARRAY || byte === CLOSE_OBJECT) this.#wrapperDepth--;
    this.#remember(byte);
    const line = this.#line;
    if (this.#wrapperDepth === 0 && !this.#hasList)
      this.#pieces.push({
        line,
        fault: `This object has no \`${kind}\`, as the first had. If both are documents, give --no-unwrap.`,
      });
    if (!keepsRevs && this.#wrapperText.endsWith('"new_edits":false'))
      this.#pieces.push({
        line,
        fault: "`new_edits` comes too late to be followed. Load into a new database with --keep-revs.",
      });
  }

  #remember(byte: number): void {
    this.#wrapperText = (this.#wrapperText + String.fromCharCode(byte)).slice(-WRAPPER_LENGTH_MAX);
  }

  #begin(at: number): void {
    this.#record = { line: this.#line, indent: this.#indent, parts: [], bytes: 0 };
    this.#from = at;
    this.#depth = 0;
  }

  #keep(to: number): void {
    const record = this.#record;
    if (!record) return;
    record.bytes += to - this.#from;
    if (record.bytes > RECORD_BYTES_MAX) record.parts = [];
    else record.parts.push(this.#chunk.subarray(this.#from, to));
  }

  #finish(to: number): void {
    if (!this.#record) return;
    this.#keep(to);
    const { line, parts, bytes } = this.#record;
    if (bytes > RECORD_BYTES_MAX)
      this.#pieces.push({ line, fault: `A record may have at most ${RECORD_BYTES_MAX} bytes.` });
    else this.#pieces.push({ line, bytes: parts.length === 1 ? (parts[0] as Buffer) : Buffer.concat(parts) });
    this.#record = undefined;
  }
}
