/** Parses the `_attachments` that a client sends into the edits and the bytes that a node stores. */
import { createHash } from "node:crypto";
import { gunzipSync } from "node:zlib";
import { ApiError, BadMemberError, badRequest, excerpt, LimitError, messageOf } from "../errors.js";
import { LIMITS } from "../limits.js";
import { booleanOf, type JsonReader, stringOf } from "../text/json.js";
import { BINARY_TYPE } from "../text/media-types.js";
import type { AttachmentEdit } from "./edit.js";
import { type Attachment, generationOf, isOnPath, type RevisionPath } from "./revisions.js";

const FIELDS = new Set([
  "content_type",
  "data",
  "digest",
  "encoded_length",
  "encoding",
  "follows",
  "length",
  "revpos",
  "stub",
]);

type FieldType<T> = readonly [expected: string, parse: (json: string) => T | undefined];
const STRING: FieldType<string> = ["a string", stringOf];
const COUNT: FieldType<number> = ["a whole number", (json) => (/^\d{1,15}$/.test(json) ? Number(json) : undefined)];
const BOOLEAN: FieldType<boolean> = ["true or false", booleanOf];

/** The bytes of one request's attachments. */
export class Uploads {
  /** The bytes of each attachment, by their SHA-256. */
  readonly blobs = new Map<string, Uint8Array>();
  /** How many bytes the gzipped parts have been unpacked to so far. */
  unpackedBytes = 0;
  /** The parts of a multipart body that follow the document, and that no attachment has taken yet. */
  readonly #parts: Buffer[];

  constructor(parts: readonly Buffer[] = []) {
    this.#parts = [...parts];
  }

  add(name: string, contentType: string | undefined, bytes: Uint8Array, revpos = 0): Attachment {
    checkAttachmentName(name);
    if (contentType && (contentType.length > LIMITS.attachmentLabelLengthMax || !contentType.isWellFormed())) {
      const cause = `its content type must be Unicode of at most ${LIMITS.attachmentLabelLengthMax} characters`;
      throw invalid(name, cause, LimitError);
    }
    const blob = createHash("sha256").update(bytes).digest("hex");
    this.blobs.set(blob, bytes);
    const digest = md5Digest(bytes);
    return { name, contentType: contentType || BINARY_TYPE, length: bytes.length, digest, blob, revpos };
  }

  takePart(name: string): Buffer {
    const part = this.#parts.shift();
    if (!part) throw invalid(name, "it has `follows`, but no part of a multipart/related body is left for it");
    return part;
  }

  checkAllTaken(): void {
    if (this.#parts.length === 0) return;
    throw badRequest("The body has more parts than the document has attachments with `follows`.");
  }

  /** Gunzips a part. All parts of a request share one size limit, so that many small ones cannot fill the memory. */
  unpack(name: string, packed: Buffer): Buffer {
    if (packed.length === 0) return packed;
    try {
      const bytes = gunzipSync(packed, { maxOutputLength: Math.max(LIMITS.requestBytesMax - this.unpackedBytes, 1) });
      this.unpackedBytes += bytes.length;
      return bytes;
    } catch (error) {
      if ((error as NodeJS.ErrnoException).code !== "ERR_BUFFER_TOO_LARGE") {
        throw invalid(name, `its part is not valid gzip: ${messageOf(error)}`);
      }
      throw new ApiError("too_large", `A request's attachments may unpack to at most ${LIMITS.requestBytesMax} bytes.`);
    }
  }
}

function md5Digest(bytes: Uint8Array): string {
  return `md5-${createHash("md5").update(bytes).digest("base64")}`;
}

function invalid(name: string, cause: string, Kind = ApiError): ApiError {
  return new Kind("bad_request", `Invalid attachment '${excerpt(name)}': ${cause}.`);
}

function checkAttachmentName(name: string): void {
  if (name.startsWith("_")) throw invalid(name, "its name must not start with an underscore");
  if (!name.isWellFormed()) throw invalid(name, "its name holds a lone surrogate");
  if (name.length > LIMITS.attachmentLabelLengthMax) {
    throw invalid(name, `its name is over ${LIMITS.attachmentLabelLengthMax} characters`, LimitError);
  }
}

/** If a name appears twice, the last one counts. */
export function readAttachments(reader: JsonReader, uploads: Uploads): AttachmentEdit[] {
  if (!reader.isAt("{")) throw new BadMemberError("_attachments");
  const edits = new Map<string, AttachmentEdit>();
  reader.members("_attachments", (name) => {
    const fields = new Fields(name);
    reader.members(`Attachment '${excerpt(name)}'`, (field) => fields.set(field, reader.value()));
    edits.set(name, parseAttachment(name, fields, uploads));
    if (edits.size > LIMITS.attachmentsMax) {
      throw new LimitError("document_too_large", `A document may have at most ${LIMITS.attachmentsMax} attachments.`);
    }
  });
  return [...edits.values()];
}

function parseAttachment(name: string, fields: Fields, uploads: Uploads): AttachmentEdit {
  checkAttachmentName(name);
  const revpos = fields.get("revpos", COUNT);
  const digest = fields.get("digest", STRING);
  if (fields.get("stub", BOOLEAN)) return { name, stub: true, revpos: revpos || undefined, digest };
  const contentType = fields.get("content_type", STRING);
  // Inline data from CouchDB is never compressed. Its `encoding` only says how CouchDB stores the attachment.
  if (!fields.get("follows", BOOLEAN)) {
    return uploads.add(name, contentType, decodeBase64(name, fields.get("data", STRING)), revpos);
  }

  const encoding = fields.get("encoding", STRING) ?? "identity";
  if (encoding !== "identity" && encoding !== "gzip") throw invalid(name, "its encoding must be gzip or identity");
  const part = uploads.takePart(name);
  const added = uploads.add(name, contentType, encoding === "gzip" ? uploads.unpack(name, part) : part, revpos);
  const length = fields.get("length", COUNT) ?? added.length;
  // CouchDB never unpacks what was uploaded gzipped, so its `length` is then the packed one, or the uploader's claim.
  const isWhole = encoding === "gzip" && (fields.get("encoded_length", COUNT) ?? length) === part.length;
  if (length !== added.length && !isWhole) {
    throw invalid(name, `its length is ${length}, but its part has ${added.length} bytes`);
  }
  // CouchDB's digest is of the bytes as it stores them, which for text is compressed.
  if (digest?.startsWith("md5-") && digest !== added.digest && digest !== md5Digest(part)) {
    throw invalid(name, "its part does not have its digest. Parts come in the order of `_attachments`");
  }
  return added;
}

/** Accepts either alphabet, with or without padding and line breaks. `Buffer.from` alone ignores bad characters. */
function decodeBase64(name: string, text: string | undefined): Buffer {
  if (text === undefined) throw invalid(name, "it needs `data`, `stub` or `follows`");
  const spaced = /[^\w+/=-]/.test(text);
  const padded = spaced ? text.replace(/[ \t\r\n]/g, "") : text;
  const digits = padded.length - (padded.endsWith("==") ? 2 : Number(padded.endsWith("=")));
  if (digits % 4 === 1 || padded.slice(0, digits).includes("=") || (spaced && /[^\w+/=-]/.test(padded))) {
    throw invalid(name, "its data is not base64");
  }
  return Buffer.from(padded, "base64");
}

/** The members of one attachment. Each is checked when it is read, and a null counts as absent. */
class Fields {
  readonly #values = new Map<string, string>();

  constructor(private readonly name: string) {}

  set(field: string, json: string): void {
    if (FIELDS.has(field) && json !== "null") this.#values.set(field, json);
  }

  get<T>(field: string, [expected, parse]: FieldType<T>): T | undefined {
    const json = this.#values.get(field);
    const value = json === undefined ? undefined : parse(json);
    if (json !== undefined && value === undefined)
      throw invalid(this.name, `\`${field}\` must be ${expected}`, LimitError);
    return value;
  }
}

/** For `atts_since`: a client that has the revisions `known` has every attachment of `path` up to this `revpos`. */
export function knownGeneration(path: RevisionPath, known: readonly string[]): number {
  return known.reduce((highest, rev) => (isOnPath(path, rev) ? Math.max(highest, generationOf(rev)) : highest), 0);
}
