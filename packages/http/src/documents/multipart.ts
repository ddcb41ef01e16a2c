/** Parses and writes the framing of multipart bodies, and the headers that describe an attachment. */
import { ApiError, type Attachment, BINARY_TYPE, CHARACTERS, LIMITS } from "@shardfeed/core";

/** The random bytes in a boundary that this server makes. */
export const BOUNDARY_BYTES = 16;
const BOUNDARY_LENGTH_MAX = 200;
const CRLF = "\r\n";
const { DASH, CR, LF } = CHARACTERS;

/** The contents of a body's parts, as views of the body. Their headers are ignored: the document has the same facts. */
export function parseMultipart(body: Buffer, contentType: string): Buffer[] {
  const [, quoted, bare] = /;\s*boundary=(?:"([^"]+)"|([^\s;"]+))/i.exec(contentType) ?? [];
  const boundary = quoted ?? bare;
  if (!boundary || boundary.length > BOUNDARY_LENGTH_MAX) {
    throw malformed(`Content-Type needs a boundary of 1 to ${BOUNDARY_LENGTH_MAX} characters`);
  }
  const marker = Buffer.from(`--${boundary}`, "latin1");
  const parts: Buffer[] = [];
  let before = findDelimiter(body, marker, 0);
  while (!before.closes) {
    if (parts.length > LIMITS.attachmentsMax) {
      throw new ApiError("document_too_large", `A document may have at most ${LIMITS.attachmentsMax} attachments.`);
    }
    const after = findDelimiter(body, marker, before.end);
    // The part keeps the line breaks on both sides, so that even one without headers or content has an empty line.
    const part = body.subarray(before.end, after.start);
    const gap = part.indexOf(CRLF + CRLF);
    if (gap < 0) throw malformed(`part ${parts.length + 1} has no empty line after its headers`);
    parts.push(part.subarray(gap + 2 * CRLF.length, -CRLF.length));
    before = after;
  }
  return parts;
}

/** Finds the next delimiter line. `start` and `end` exclude its line breaks, and `closes` is set for the last one. */
function findDelimiter(body: Buffer, marker: Buffer, from: number): { start: number; end: number; closes: boolean } {
  const breaksAt = (at: number): boolean => body[at] === CR && body[at + 1] === LF;
  for (let start = body.indexOf(marker, from); start >= 0; start = body.indexOf(marker, start + marker.length)) {
    if (start > 0 && !breaksAt(start - CRLF.length)) continue;
    let end = start + marker.length;
    const closes = body[end] === DASH && body[end + 1] === DASH;
    if (closes) end += 2;
    while (body[end] === 0x20 || body[end] === 0x09) end++;
    if (breaksAt(end) || (closes && (end === body.length || body[end] === LF))) return { start, end, closes };
  }
  throw malformed("it ends before its closing boundary. Its lines must end with CR LF");
}

function malformed(cause: string): ApiError {
  return new ApiError("bad_request", `The body is not valid multipart: ${cause}.`);
}

/** A content type is arbitrary user text. One that is not valid in a header is kept only in the document. */
export function safeContentType({ contentType }: Attachment): string {
  return /^[!-~][\t -~]*$/.test(contentType) ? contentType : BINARY_TYPE;
}

export function attachmentHeaders(attachment: Attachment): string {
  const filename = attachment.name.replace(/[\p{Cc}"\\]/gu, encodeURIComponent);
  return [
    `Content-Disposition: attachment; filename="${filename}"`,
    `Content-Type: ${safeContentType(attachment)}`,
    `Content-Length: ${attachment.length}`,
  ].join(CRLF);
}

/** The text that opens a part. The part's content is followed by a line break. */
export function partStart(boundary: string, headers: string): string {
  return `--${boundary}${CRLF}${headers}${CRLF}${CRLF}`;
}
