/**
 * Cuts valid JSON into pieces without parsing it, so that a document passes through byte for byte. It sets no limit on
 * nesting or on numbers: what a document may hold is for the two servers to say.
 */
import { CHARACTERS } from "@shardfeed/core";
import { HttpError } from "../../client/client.js";
import { CommandError, EXIT } from "../../terminal/exit.js";

const { QUOTE, COMMA, COLON, BACKSLASH, OPEN_ARRAY, CLOSE_ARRAY, OPEN_OBJECT, CLOSE_OBJECT } = CHARACTERS;
const OBJECT_BYTES_MAX = 256 * 1024 * 1024;

/** Follows the strings and brackets of JSON that may arrive in several chunks. */
class Nesting {
  depth = 0;
  #inString = false;
  #escaped = false;

  /** Returns whether the byte is punctuation or part of a scalar, rather than part of a string. */
  step(byte: number): boolean {
    if (this.#escaped) this.#escaped = false;
    else if (byte === QUOTE) this.#inString = !this.#inString;
    else if (this.#inString) this.#escaped = byte === BACKSLASH;
    else {
      if (byte === OPEN_OBJECT || byte === OPEN_ARRAY) this.depth++;
      else if (byte === CLOSE_OBJECT || byte === CLOSE_ARRAY) this.depth--;
      return true;
    }
    return false;
  }
}

/** Yields the objects that lie inside `depth` brackets, as many at a time as one chunk completes. */
export async function* objectsAtDepth(chunks: AsyncIterable<Buffer>, depth: number): AsyncGenerator<Buffer[]> {
  const nesting = new Nesting();
  let parts: Buffer[] | undefined;
  let bytes = 0;
  for await (const chunk of chunks) {
    const found: Buffer[] = [];
    let from = 0;
    for (let at = 0; at < chunk.length; at++) {
      const byte = chunk[at] as number;
      if (!nesting.step(byte)) continue;
      if (byte === OPEN_OBJECT && nesting.depth === depth + 1) [parts, bytes, from] = [[], 0, at];
      else if (parts && nesting.depth === depth) {
        found.push(Buffer.concat([...parts, chunk.subarray(from, at + 1)]));
        parts = undefined;
      }
    }
    if (found.length > 0) yield found;
    if (!parts) continue;
    parts.push(chunk.subarray(from));
    bytes += chunk.length - from;
    if (bytes > OBJECT_BYTES_MAX) throw new HttpError(413, "too_large", `It is over ${OBJECT_BYTES_MAX} bytes long.`);
  }
  if (nesting.depth !== 0) throw new CommandError(EXIT.unavailable, "Its answer is cut short.");
}

/** The members of an object, in order: each one's name, and the whole `"name":value` as it was written. */
export function membersOf(object: Buffer): { readonly name: string; readonly json: Buffer }[] {
  const members: { name: string; json: Buffer }[] = [];
  const nesting = new Nesting();
  let from = object.indexOf(OPEN_OBJECT) + 1;
  let name: string | undefined;
  for (let at = from - 1; at < object.length; at++) {
    const byte = object[at] as number;
    if (!nesting.step(byte) || nesting.depth > 1) continue;
    if (byte === COLON) name = JSON.parse(object.toString("utf8", from, at)) as string;
    else if (name !== undefined && (byte === COMMA || nesting.depth === 0)) {
      members.push({ name, json: object.subarray(from, at) });
      [name, from] = [undefined, at + 1];
    }
  }
  return members;
}

/** Joins pieces of JSON with commas, between `opening` and `closing`. */
export function joinJson(opening: string, pieces: readonly Buffer[], closing: string): Buffer {
  const comma = Buffer.from(",");
  const joined = pieces.flatMap((piece, index) => (index > 0 ? [comma, piece] : [piece]));
  return Buffer.concat([Buffer.from(opening), ...joined, Buffer.from(closing)]);
}
