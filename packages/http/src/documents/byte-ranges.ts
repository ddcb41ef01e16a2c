/** Parses the `Range` header, and lays out the body that answers a GET of an attachment. */
import type { OutgoingHttpHeaders } from "node:http";
import { partStart } from "./multipart.js";

/** `end` is excluded. */
export interface ByteRange {
  readonly start: number;
  readonly end: number;
}

/** Ranges of the attachment, each after its `opening`, and then `closing`. The texts are ASCII. */
export interface BodyLayout {
  readonly headers: OutgoingHttpHeaders;
  readonly pieces: readonly (ByteRange & { readonly opening: string })[];
  readonly closing: string;
}

/** As in CouchDB, a request for more ranges gets the whole attachment. */
const RANGES_MAX = 9;

/** Returns undefined for a header that is to be ignored. A range that lies outside the attachment comes back empty. */
export function parseByteRanges(header: string | undefined, length: number): ByteRange[] | undefined {
  const specs = /^bytes=(.+)$/i.exec(header ?? "")?.[1]?.split(",");
  if (!specs || specs.length > RANGES_MAX) return undefined;
  const ranges = specs.map((spec) => parseByteRange(spec.trim(), length));
  return ranges.every((range) => range !== undefined) ? ranges : undefined;
}

function parseByteRange(spec: string, length: number): ByteRange | undefined {
  const [, first, last] = /^(\d*)-(\d*)$/.exec(spec) ?? [];
  if (!first) return last ? { start: Math.max(length - Number(last), 0), end: length } : undefined;
  return { start: Number(first), end: last ? Math.min(Number(last) + 1, length) : length };
}

export function wholeBody(type: string, length: number, md5: string): BodyLayout {
  const headers = { "Content-Type": type, "Content-MD5": md5 };
  return { headers, pieces: [{ opening: "", start: 0, end: length }], closing: "" };
}

/** One range is sent as it is, and several as the parts of `multipart/byteranges`. */
export function partialBody(ranges: readonly ByteRange[], type: string, length: number, boundary: string): BodyLayout {
  const describe = ({ start, end }: ByteRange): string => `bytes ${start}-${end - 1}/${length}`;
  const [first, second] = ranges;
  if (first && !second) {
    const headers = { "Content-Type": type, "Content-Range": describe(first) };
    return { headers, pieces: [{ ...first, opening: "" }], closing: "" };
  }
  const pieces = ranges.map((range, index) => {
    const opening = partStart(boundary, `Content-Type: ${type}\r\nContent-Range: ${describe(range)}`);
    return { ...range, opening: index > 0 ? `\r\n${opening}` : opening };
  });
  const headers = { "Content-Type": `multipart/byteranges; boundary="${boundary}"` };
  return { headers, pieces, closing: `\r\n--${boundary}--` };
}
