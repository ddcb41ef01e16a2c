/**
 * Cuts `load`'s input into records, holding at most one in memory. It only finds where each record ends and parses
 * nothing, so that a malformed record does not spoil the ones after it.
 */
import { CHARACTERS, LIMITS } from "@shardfeed/core";
import type { Format } from "./format.js";

/** The largest document, with as many attachments as it may have in base64, and room for their names and its history. */
const RECORD_BYTES_MAX = Math.ceil(LIMITS.attachmentsBytesMax / 3) * 4 + 2 * LIMITS.documentBytesMax;
/** couchbackup writes this where it resumes, which may be in the middle of a line. It then writes that batch again. */
export const RESUME_MARKER = '{"marker":"@cloudant/couchbackup:resume"}';
/** The lines of pouchdb-dump that hold no documents: its header and its checkpoints. */
const POUCHDB_NOTE = /^\{"(version|seq|db_info|db_type|start_time)":/;
/** Of the text around a wrapper's list, only this much is remembered. */
const WRAPPER_LENGTH_MAX = 256;

const { TAB, LF, CR, SPACE, QUOTE, COMMA, COLON, BACKSLASH, OPEN_ARRAY, CLOSE_ARRAY, OPEN_OBJECT, CLOSE_OBJECT } =
  CHARACTERS;
/** Files that were joined have byte order marks between their records. */
const BYTE_ORDER_MARK = [0xef, 0xbb, 0xbf];

/** A record's bytes, or a problem in the input that keeps it from being read as a record. */
export type Piece = { readonly line: number } & ({ readonly bytes: Buffer } | { readonly problem: string });

export class RecordScanner {
  #pieces: Piece[] = [];
  #line = 1;
  #previous = 0;
  /** How much white space the line began with, and whether that is all so far. */
  #indent = 0;
  #lineIsBlank = true;
  #inString = false;
  #escaped = false;
  /** The last byte outside strings that was not white space. */
  #last = 0;
  #inList = false;
  #hasList = false;
  #wrapperDepth = 0;
  #wrapperText = "";
  #wrapperStart = "";
  /** The end of the chunks before this one, as far back as a `RESUME_MARKER` could reach. */
  #tail = "";
  #record: { readonly line: number; readonly indent: number; parts: Buffer[]; bytes: number } | undefined;
  #chunk: Buffer = Buffer.alloc(0);
  /** Where the record begins in the chunk. */
  #from = 0;
  #depth = 0;
  readonly #openers = new Uint8Array(LIMITS.nestingMax);

  constructor(private readonly format: Format) {}

  /** Returns the pieces that end in this chunk. */
  push(chunk: Buffer): Piece[] {
    const byLine = this.format.kind === "lines";
    this.#chunk = chunk;
    this.#from = 0;
    for (let at = 0; at < chunk.length; at++) {
      const byte = chunk[at] as number;
      if (byte === LF || byte === CR) this.#endLine(byte, at, byLine);
      else if (this.#inString) this.#stepString(byte);
      else if (byte === SPACE || byte === TAB) this.#indent += Number(this.#lineIsBlank);
      else if (this.#record || !BYTE_ORDER_MARK.includes(byte)) {
        if (!byLine) this.#step(byte, at);
        else if (!this.#record) this.#begin(at);
        this.#lineIsBlank = false;
      }
      this.#previous = byte;
    }
    this.#appendToRecord(chunk.length);
    this.#from = chunk.length;
    this.#tail = this.#textBefore(chunk.length);
    return this.#pieces.splice(0);
  }

  end(): Piece[] {
    const line = this.#record?.line ?? this.#line;
    if (this.format.listPerLine) this.#dropOpenList(this.#tail);
    if (this.#record) this.#finish(this.#from);
    if (this.#inList || this.#wrapperDepth > 0)
      this.#report("The input is cut short: a bracket is never closed.", line);
    return this.#pieces.splice(0);
  }

  #endLine(byte: number, at: number, byLine: boolean): void {
    if (this.format.listPerLine) this.#dropOpenList(this.#textBefore(at));
    if (this.#record && (byLine || this.#depth === 0)) this.#finish(at);
    if (byte === CR || this.#previous !== CR) this.#line++;
    // No string spans lines, so resetting here confines a missing quote to its own line.
    this.#inString = false;
    this.#escaped = false;
    this.#indent = 0;
    this.#lineIsBlank = true;
  }

  #textBefore(at: number): string {
    const { length } = RESUME_MARKER;
    return (this.#tail + this.#chunk.toString("latin1", Math.max(at - length, 0), at)).slice(-length);
  }

  /** Gives up on whatever the line has left open, so that the next line starts afresh. */
  #dropOpenList(lineEnd: string): void {
    if (!this.#inList && this.#wrapperDepth === 0 && !(this.#record && this.#depth > 0)) return;
    if (lineEnd !== RESUME_MARKER) this.#report("The line is cut short. Only its whole records are loaded.");
    this.#record = undefined;
    this.#inList = false;
    this.#wrapperDepth = 0;
  }

  #stepString(byte: number): void {
    if (!this.#record) this.#appendToWrapper(byte);
    if (this.#escaped) this.#escaped = false;
    else if (byte === BACKSLASH) this.#escaped = true;
    else if (byte === QUOTE) this.#inString = false;
  }

  #step(byte: number, at: number): void {
    if (this.#record && this.#endsBefore(byte, this.#record.indent)) this.#finish(at);
    if (!this.#record && !this.#consumeFraming(byte)) this.#begin(at);
    if (byte === QUOTE) this.#inString = true;
    this.#last = byte;
    if (!this.#record) return;
    if (byte === OPEN_OBJECT || byte === OPEN_ARRAY) this.#openers[this.#depth++] = byte;
    else if ((byte === CLOSE_OBJECT || byte === CLOSE_ARRAY) && --this.#depth <= 0) this.#finish(at + 1);
  }

  #endsBefore(byte: number, indent: number): boolean {
    if (this.#depth === 0) return this.#inList && (byte === COMMA || byte === CLOSE_ARRAY);
    if (byte !== OPEN_OBJECT || !this.#lineIsBlank || this.#indent > indent) return false;
    // An object that starts a line where a name belongs, indented no deeper than the record, is the next record.
    // The current one lacks its closing brace.
    return this.#openers[this.#depth - 1] === OPEN_OBJECT && this.#last !== COLON;
  }

  /** Consumes a byte between records, such as a comma or part of a wrapper. Returns false if the byte begins a record. */
  #consumeFraming(byte: number): boolean {
    if (this.#inList) {
      this.#inList = byte !== CLOSE_ARRAY;
      return byte === COMMA || byte === CLOSE_ARRAY;
    }
    if (this.#wrapperDepth > 0) this.#stepWrapper(byte);
    else if (byte === OPEN_ARRAY) this.#inList = true;
    else if (byte === OPEN_OBJECT && this.format.kind !== "values") {
      this.#wrapperDepth = 1;
      this.#hasList = false;
      this.#wrapperStart = "{";
    } else return byte === COMMA;
    return true;
  }

  #stepWrapper(byte: number): void {
    const { kind, keepsRevs, origin } = this.format;
    if (byte === OPEN_ARRAY && this.#wrapperDepth === 1 && this.#wrapperText.endsWith(`"${kind}":`)) {
      this.#inList = true;
      this.#hasList = true;
    } else if (byte === OPEN_ARRAY || byte === OPEN_OBJECT) this.#wrapperDepth++;
    else if (byte === CLOSE_ARRAY || byte === CLOSE_OBJECT) this.#wrapperDepth--;
    this.#appendToWrapper(byte);
    if (
      this.#wrapperDepth === 0 &&
      !this.#hasList &&
      !(origin === "pouchdb-dump" && POUCHDB_NOTE.test(this.#wrapperStart))
    )
      this.#report(`This object has no \`${kind}\`, as the first had. If both are documents, give --no-unwrap.`);
    if (!keepsRevs && this.#wrapperText.endsWith('"new_edits":false'))
      this.#report("`new_edits` comes too late to be followed. Load into a new database with --keep-revs.");
  }

  #report(problem: string, line = this.#line): void {
    this.#pieces.push({ line, problem });
  }

  #appendToWrapper(byte: number): void {
    if (this.#wrapperStart.length < WRAPPER_LENGTH_MAX) this.#wrapperStart += String.fromCharCode(byte);
    this.#wrapperText = (this.#wrapperText + String.fromCharCode(byte)).slice(-WRAPPER_LENGTH_MAX);
  }

  #begin(at: number): void {
    this.#record = { line: this.#line, indent: this.#indent, parts: [], bytes: 0 };
    this.#from = at;
    this.#depth = 0;
  }

  #appendToRecord(to: number): void {
    const record = this.#record;
    if (!record) return;
    record.bytes += to - this.#from;
    if (record.bytes > RECORD_BYTES_MAX) record.parts = [];
    else record.parts.push(this.#chunk.subarray(this.#from, to));
  }

  #finish(to: number): void {
    if (!this.#record) return;
    this.#appendToRecord(to);
    const { line, parts, bytes } = this.#record;
    if (bytes > RECORD_BYTES_MAX) this.#report(`A record may have at most ${RECORD_BYTES_MAX} bytes.`, line);
    else this.#pieces.push({ line, bytes: parts.length === 1 ? (parts[0] as Buffer) : Buffer.concat(parts) });
    this.#record = undefined;
  }
}
