/** Streams revisions as JSON or as multipart, with their attachments read a chunk at a time. */
import type { IncomingMessage, OutgoingHttpHeaders } from "node:http";
import type { Attachment, AttachmentForm, DatabaseRecord, Leaf } from "@shardfeed/core";
import { AS_STUB, DATA_GAP, generationOf, hashOf, knownGeneration, renderDocument } from "@shardfeed/core";
import { encodeBase64 } from "../server/base64.js";
import { type Call, documentsOf } from "../server/call.js";
import { responseAccount } from "../server/intake.js";
import { JSON_TYPE, ReplyStream } from "../server/reply.js";
import { attachmentHeaders, BOUNDARY_BYTES, partStart } from "./multipart.js";

/** A revision, and how to show it. */
export interface RevisionView {
  readonly id: string;
  readonly leaf: Leaf;
  /** Members to add to the body, such as `_revisions`. */
  readonly special: Readonly<Record<string, unknown>>;
  /** Attachments come with their data, except those that one of these revisions has. Undefined for stubs only. */
  readonly attsSince: readonly string[] | undefined;
}

/** JSON, a `multipart/mixed` list of revisions, or one revision as `multipart/related`. */
type Format = "json" | "mixed" | "related";

/** Whether `Accept` names the type. A wildcard does not count, since such a client may be unable to read multipart. */
export function acceptsByName({ headers }: IncomingMessage, type: string): boolean {
  return (headers.accept ?? "").split(",").some((range) => {
    const [name = "", ...parameters] = range.toLowerCase().split(";");
    return name.trim() === type && !parameters.some((parameter) => /^\s*q=0(?:\.0*)?\s*$/.test(parameter));
  });
}

export function revisionsMember({ rev, ancestors }: Leaf): Record<string, unknown> {
  return { _revisions: { start: generationOf(rev), ids: [hashOf(rev), ...ancestors] } };
}

/** Renders the document. The attachments whose data must be sent are written in `form` and returned as `sent`. */
function render(
  { id, leaf, special, attsSince }: RevisionView,
  form: AttachmentForm,
): { json: string; sent: Attachment[] } {
  const known = attsSince ? knownGeneration(leaf, attsSince) : Number.POSITIVE_INFINITY;
  const isSent = ({ revpos }: Attachment): boolean => revpos > known;
  const json = renderDocument(id, leaf, special, (attachment) => (isSent(attachment) ? form : AS_STUB)(attachment));
  return { json, sent: leaf.attachments.filter(isSent) };
}

const AS_PART: AttachmentForm = ({ length }) => `"length":${length},"follows":true`;
const AS_DATA: AttachmentForm = () => `"data":"${DATA_GAP}"`;

export class RevisionReply {
  readonly #stream: ReplyStream;
  /** Unset for JSON. */
  readonly #boundary: string | undefined;
  #separator = "";

  constructor(
    private readonly call: Call,
    private readonly db: DatabaseRecord,
    format: Format,
    headers?: OutgoingHttpHeaders,
  ) {
    const { res, server } = call;
    this.#boundary = format === "json" ? undefined : server.env.randomHex(BOUNDARY_BYTES);
    const type = this.#boundary ? `multipart/${format}; boundary="${this.#boundary}"` : JSON_TYPE;
    this.#stream = new ReplyStream(res, server.env, { ...headers, "Content-Type": type });
    if (!this.#boundary) this.#stream.compressible();
  }

  get abandoned(): boolean {
    return this.#stream.abandoned;
  }

  /** Adds text to a JSON answer. A multipart answer ignores it, having no text between its parts. */
  add(json: string): Promise<void> | undefined {
    return this.#boundary ? undefined : this.#stream.add(json);
  }

  /** Like `add`, for text that ends by opening a list of revisions and errors. */
  openList(json: string): Promise<void> | undefined {
    this.#separator = "";
    return this.add(json);
  }

  async addRevision(view: RevisionView): Promise<void> {
    if (!this.#boundary) return this.addInline(`${this.#nextSeparator()}{"ok":`, view, "}");
    const { json, sent } = render(view, AS_PART);
    if (sent.length === 0) return this.#addPart(this.#boundary, JSON_TYPE, json);
    const inner = this.call.server.env.randomHex(BOUNDARY_BYTES);
    await this.#stream.add(partStart(this.#boundary, `Content-Type: multipart/related; boundary="${inner}"`));
    await this.#addRelated(inner, view.id, json, sent);
    await this.#stream.add(`--${inner}--\r\n`);
  }

  /** Adds `failure` as a part of a multipart answer, or `item` as an element of a JSON list. */
  async addFailure(failure: object, item = failure): Promise<void> {
    if (this.#boundary) await this.#addPart(this.#boundary, `${JSON_TYPE}; error="true"`, JSON.stringify(failure));
    else await this.add(this.#nextSeparator() + JSON.stringify(item));
  }

  /** Adds a document between two pieces of JSON, with the data of its attachments as base64. */
  async addInline(before: string, view: RevisionView, after: string): Promise<void> {
    const { json, sent } = render(view, AS_DATA);
    const pieces = sent.length > 0 ? json.split(DATA_GAP) : [json];
    let text = before + pieces[0];
    for (const [index, attachment] of sent.entries()) {
      await this.#stream.add(text);
      for await (const data of encodeBase64(this.#chunks(view.id, attachment))) await this.#stream.add(data);
      text = pieces[index + 1] as string;
    }
    await this.#stream.add(text + after);
  }

  /** Sends one document as the whole answer. */
  async sendOnly(view: RevisionView): Promise<void> {
    if (this.#boundary) {
      const { json, sent } = render(view, AS_PART);
      await this.#addRelated(this.#boundary, view.id, json, sent);
    } else await this.addInline("", view, "");
    this.end("");
  }

  end(json: string): void {
    this.#stream.end(this.#boundary ? `--${this.#boundary}--` : `${json}\n`);
  }

  #nextSeparator(): string {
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
      await this.#stream.add(partStart(boundary, attachmentHeaders(attachment)));
      for await (const chunk of this.#chunks(id, attachment)) await this.#stream.write(chunk);
      await this.#stream.add("\r\n");
    }
  }

  async *#chunks(id: string, attachment: Attachment): AsyncIterable<Uint8Array> {
    if (this.abandoned) return;
    const documents = documentsOf(this.call, this.db);
    const account = responseAccount(this.call, this.db);
    for await (const chunk of documents.readAttachment(this.db, id, attachment, 0, attachment.length, account)) {
      yield chunk;
      if (this.abandoned) return;
    }
  }
}
