/** From the `_attachments` that a client sends to the edits and the bytes that a node stores. */
import { createHash } from "node:crypto";
import { gunzipSync } from "node:zlib";
import { ApiError, excerpt, messageOf } from "../errors.js";
import { LIMITS } from "../limits.js";
import { type JsonReader, stringOf } from "../text/json.js";
import type { AttachmentEdit } from "./edit.js";
import { type Attachment, generationOf, isOnPath, type RevisionPath } from "./revisions.js";

export const BINARY_TYPE = "application/octet-stream";

const FIELDS = new Set(["content_type", "data", "digest", "encoding", "follows", "length", "revpos", "stub"]);

/** The bytes of one request's attachments. */
export class Uploads {
  /** By SHA-256, as a write takes them. */
  readonly blobs = new Map<string, Uint8Array>();
  /** The parts of a multipart body that follow the document, and that no attachment has taken yet. */
  readonly #parts: Buffer[];
  #unpackedBytes = 0;

  constructor(parts: readonly Buffer[] = []) {
    this.#parts = [...parts];
  }

  get unpackedBytes(): number {
    return this.#unpackedBytes;
  }

  add(name: string, contentType: string | undefined, bytes: Uint8Array, revpos = 0): Attachment {
    checkAttachmentName(name);
    if (contentType && (contentType.length > LIMITS.attachmentLabelLengthMax || !contentType.isWellFormed())) {
      throw invalid(name, `its content type must be Unicode of at most ${LIMITS.attachmentLabelLengthMax} characters`);
    }
    const blob = createHash("sha256").update(bytes).digest("hex");
    this.blobs.set(blob, bytes);
    return {
      name,
      contentType: contentType || BINARY_TYPE,
      length: bytes.length,
      digest: digestOf(bytes),
      blob,
      revpos,
    };
  }

  takePart(name: string): Buffer {
    const part = this.#parts.shift();
    if (!part) throw invalid(name, "it has `follows`, but no part of a multipart/related body is left for it");
    return part;
  }

  checkAllTaken(): void {
    if (this.#parts.length === 0) return;
    throw new ApiError("bad_request", "The body has more parts than the document has attachments with `follows`.");
  }

  /** All the parts of a request share one allowance, so many small ones cannot fill the memory either. */
  unpack(name: string, packed: Buffer): Buffer {
    try {
      const bytes = gunzipSync(packed, { maxOutputLength: Math.max(LIMITS.requestBytesMax - this.#unpackedBytes, 1) });
      this.#unpackedBytes += bytes.length;
      return bytes;
    } catch (error) {
      if ((error as NodeJS.ErrnoException).code !== "ERR_BUFFER_TOO_LARGE") {
        throw invalid(name, `its part is not valid gzip: ${messageOf(error)}`);
      }
      throw new ApiError("too_large", `A request's attachments may unpack to at most ${LIMITS.requestBytesMax} bytes.`);
    }
  }
}

function digestOf(bytes: Uint8Array): string {
  return `md5-${createHash("md5").update(bytes).digest("base64")}`;
}

function invalid(name: string, cause: string): ApiError {
  return new ApiError("bad_request", `Invalid attachment '${excerpt(name)}': ${cause}.`);
}

function checkAttachmentName(name: string): void {
  if (name === "") throw invalid(name, "its name is empty");
  if (name.startsWith("_")) throw invalid(name, "its name must not start with an underscore");
  if (!name.isWellFormed()) throw invalid(name, "its name holds a lone surrogate");
  if (name.length > LIMITS.attachmentLabelLengthMax) {
    throw invalid(name, `its name is over ${LIMITS.attachmentLabelLengthMax} characters`);
  }
}

/** Of a name that is given twice, the last counts. */
export function readAttachments(reader: JsonReader, uploads: Uploads): AttachmentEdit[] {
  if (!reader.isAt("{")) throw new ApiError("doc_validation", "Bad special document member: _attachments");
  const edits = new Map<string, AttachmentEdit>();
  reader.members("_attachments", (name) => {
    const fields = new Fields(name);
    reader.members(`Attachment '${excerpt(name)}'`, (field) => fields.set(field, reader.value()));
    edits.set(name, editOf(name, fields, uploads));
    if (edits.size > LIMITS.attachmentsMax) {
      throw new ApiError("document_too_large", `A document may have at most ${LIMITS.attachmentsMax} attachments.`);
    }
  });
  return [...edits.values()];
}

function editOf(name: string, fields: Fields, uploads: Uploads): AttachmentEdit {
  checkAttachmentName(name);
  const revpos = fields.count("revpos");
  const digest = fields.text("digest");
  if (fields.flag("stub")) return { name, stub: true, revpos: revpos || undefined, digest };
  const contentType = fields.text("content_type");
  // CouchDB's inline data is plain, whatever `encoding` says of how it is stored there.
  if (!fields.flag("follows")) return uploads.add(name, contentType, decodeBase64(name, fields.text("data")), revpos);

  const encoding = fields.text("encoding") ?? "identity";
  if (encoding !== "identity" && encoding !== "gzip") throw invalid(name, "its encoding must be gzip or identity");
  const part = uploads.takePart(name);
  const added = uploads.add(name, contentType, encoding === "gzip" ? uploads.unpack(name, part) : part, revpos);
  const length = fields.count("length") ?? added.length;
  if (length !== added.length) throw invalid(name, `its length is ${length}, but its part has ${added.length} bytes`);
  // CouchDB's digest is of the bytes as it stores them, which for text is compressed.
  if (digest?.startsWith("md5-") && digest !== added.digest && digest !== digestOf(part)) {
    throw invalid(name, "its part does not have its digest. Parts come in the order of `_attachments`");
  }
  return added;
}

/** Takes either alphabet, with or without padding and line breaks. Node alone would skip over anything else. */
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

/** The members of one attachment, checked as they are asked for. A null is as good as absent. */
class Fields {
  readonly #name: string;
  readonly #values = new Map<string, string>();

  constructor(name: string) {
    this.#name = name;
  }

  set(field: string, json: string): void {
    if (FIELDS.has(field) && json !== "null") this.#values.set(field, json);
  }

  text(field: string): string | undefined {
    return this.#read(field, "a string", stringOf);
  }

  count(field: string): number | undefined {
    return this.#read(field, "a whole number", (json) => (/^\d{1,15}$/.test(json) ? Number(json) : undefined));
  }

  flag(field: string): boolean {
    return this.#read(field, "true or false", (json) => /^(?:true|false)$/.exec(json)?.[0]) === "true";
  }

  #read<T>(field: string, wanted: string, parse: (json: string) => T | undefined): T | undefined {
    const json = this.#values.get(field);
    const value = json === undefined ? undefined : parse(json);
    if (json !== undefined && value === undefined) throw invalid(this.#name, `\`${field}\` must be ${wanted}`);
    return value;
  }
}

/** `atts_since`: a reader who has the revisions `known` has every attachment of `path` up to this `revpos`. */
export function knownGeneration(path: RevisionPath, known: readonly string[]): number {
  return known.reduce((highest, rev) => (isOnPath(path, rev) ? Math.max(highest, generationOf(rev)) : highest), 0);
}
