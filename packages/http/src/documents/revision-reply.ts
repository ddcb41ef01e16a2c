/** Streams revisions as JSON or as multipart, with their attachments read a chunk at a time. */
import type { IncomingMessage, OutgoingHttpHeaders } from "node:http";
import {
  AS_STUB,
  type Attachment,
  type AttachmentForm,
  DATA_GAP,
  type DatabaseRecord,
  generationOf,
  hashOf,
  knownGeneration,
  type Leaf,
  renderDocument,
} from "@shardfeed/core";
import { accountOf } from "../server/read-account.js";
import { JSON_TYPE, ReplyStream } from "../server/reply.js";
import type { Call } from "../server/route.js";
import { base64Of } from "./base64.js";
import { partHeadersOf, partStart } from "./multipart.js";

export interface Showing {
  /** Attachments come with their data, except those that one of these revisions has. Undefined for stubs only. */
  readonly attsSince: readonly string[] | undefined;
}

export interface Shown extends Showing {
  readonly id: string;
  readonly leaf: Leaf;
  readonly special: Readonly<Record<string, unknown>>;
}

/** JSON, a `multipart/mixed` list of revisions, or one revision as `multipart/related`. */
type Format = "json" | "mixed" | "related";

const BOUNDARY_BYTES = 16;

/** A wildcard does not count: a client that names no multipart type may not be able to read one. */
export function acceptsByName({ headers }: IncomingMessage, type: string): boolean {
  return (headers.accept ?? "").split(",").some((range) => {
    const [name = "", ...parameters] = range.toLowerCase().split(";");
    return name.trim() === type && !parameters.some((parameter) => /^\s*q=0(?:\.0*)?\s*$/.test(parameter));
  });
}

export function historyOf({ rev, ancestors }: Leaf): Record<string, unknown> {
  return { _revisions: { start: generationOf(rev), ids: [hashOf(rev), ...ancestors] } };
}

/** The document's JSON, and the attachments in it that took `form` because their data is to be sent. */
function render({ id, leaf, special, attsSince }: Shown, form: AttachmentForm): { json: string; sent: Attachment[] } {
  const known = attsSince ? knownGeneration(leaf, attsSince) : Number.POSITIVE_INFINITY;
  const isSent = ({ revpos }: Attachment): boolean => revpos > known;
  const json = renderDocument(id, leaf, special, (attachment) => (isSent(attachment) ? form : AS_STUB)(attachment));
  return { json, sent: leaf.attachments.filter(isSent) };
}

const AS_PART: AttachmentForm = ({ length }) => `"length":${length},"follows":true`;
const AS_DATA: AttachmentForm = () => `"data":"${DATA_GAP}"`;

export class RevisionReply {
  readonly #call: Call;
  readonly #db: DatabaseRecord;
  readonly #stream: ReplyStream;
  /** Unset for JSON. */
  readonly #boundary: string | undefined;
  #separator = "";

  constructor(call: Call, db: DatabaseRecord, format: Format, headers?: OutgoingHttpHeaders) {
    const { res, site } = call;
    this.#call = call;
    this.#db = db;
    this.#boundary = format === "json" ? undefined : site.env.randomHex(BOUNDARY_BYTES);
    const type = this.#boundary ? `multipart/${format}; boundary="${this.#boundary}"` : JSON_TYPE;
    this.#stream = new ReplyStream(res, site.env, { ...headers, "Content-Type": type });
    if (!this.#boundary) this.#stream.compressible();
  }

  get abandoned(): boolean {
    return this.#stream.abandoned;
  }

  /** Adds to the JSON. A multipart answer has no text between its parts. */
  add(json: string): Promise<void> | undefined {
    return this.#boundary ? undefined : this.#stream.add(json);
  }

  /** Adds JSON that ends where a list of revisions and failures begins. */
  openList(json: string): Promise<void> | undefined {
    this.#separator = "";
    return this.add(json);
  }

  async addRevision(shown: Shown): Promise<void> {
    if (!this.#boundary) return this.addInline(`${this.#nextItem()}{"ok":`, shown, "}");
    const { json, sent } = render(shown, AS_PART);
    if (sent.length === 0) return this.#addPart(this.#boundary, JSON_TYPE, json);
    const inner = this.#call.site.env.randomHex(BOUNDARY_BYTES);
    await this.#stream.add(partStart(this.#boundary, `Content-Type: multipart/related; boundary="${inner}"`));
    await this.#addRelated(inner, shown.id, json, sent);
    await this.#stream.add(`--${inner}--\r\n`);
  }

  /** In a JSON list, `item` stands for the failure. */
  async addFailure(failure: object, item = failure): Promise<void> {
    if (this.#boundary) await this.#addPart(this.#boundary, `${JSON_TYPE}; error="true"`, JSON.stringify(failure));
    else await this.add(this.#nextItem() + JSON.stringify(item));
  }

  /** Adds a document between two pieces of JSON, with the data of its attachments as base64. */
  async addInline(before: string, shown: Shown, after: string): Promise<void> {
    const { json, sent } = render(shown, AS_DATA);
    const pieces = sent.length > 0 ? json.split(DATA_GAP) : [json];
    let text = before + pieces[0];
    for (const [index, attachment] of sent.entries()) {
      await this.#stream.add(text);
      for await (const data of base64Of(this.#chunks(shown.id, attachment))) await this.#stream.add(data);
      text = pieces[index + 1] as string;
    }
    await this.#stream.add(text + after);
  }

  /** Makes one document the whole answer. */
  async sendOnly(shown: Shown): Promise<void> {
    if (this.#boundary) {
      const { json, sent } = render(shown, AS_PART);
      await this.#addRelated(this.#boundary, shown.id, json, sent);
    } else await this.addInline("", shown, "");
    this.end("");
  }

  end(json: string): void {
    this.#stream.end(this.#boundary ? `--${this.#boundary}--` : `${json}\n`);
  }

  #nextItem(): string {
    const separator = this.#separator;
    this.#separator = ",";
    return separator;
  }

  async #addPart(boundary: string, type: string, json: string): Promise<void> {
    await this.#stream.add(`${partStart(boundary, `Content-Type: ${type}`)}${json}\r\n`);
  }

  async #addRelated(boundary: string, id: string, json: string, sent: readonly Attachment[]): Promise<void> {
    await this.#addPart(boundary, JSON_TYPE, json);
    for (const attachment of sent) {
      await this.#stream.add(partStart(boundary, partHeadersOf(attachment)));
      for await (const chunk of this.#chunks(id, attachment)) await this.#stream.write(chunk);
      await this.#stream.add("\r\n");
    }
  }

  async *#chunks(id: string, attachment: Attachment): AsyncIterable<Uint8Array> {
    if (this.abandoned) return;
    const { documents } = this.#call.site.service;
    const account = accountOf(this.#call, this.#db);
    for await (const chunk of documents.readAttachment(this.#db, id, attachment, 0, attachment.length, account)) {
      yield chunk;
      if (this.abandoned) return;
    }
  }
}
