/** Sends `load`'s documents in batches, one at a time so that they are written in the order of the input. */
import { text } from "node:stream/consumers";
import type { RetryBudget } from "@shardfeed/client";
import { type Edit, parseDocument, readJson } from "@shardfeed/core";
import { type Client, hasStatus, readText } from "../client/client.js";
import type { Prepared } from "./record.js";

const BATCH_DOCUMENTS_MAX = 2000;
const BATCH_BYTES_MAX = 2 * 1024 * 1024;

/** Where in the input a record is. */
export interface Source {
  readonly line: number;
  /** Counts from 1, and tells apart the records of one line. */
  readonly record?: number;
}

export interface Failure extends Source {
  readonly id?: string;
  readonly error: string;
  readonly reason: string;
}

type Item = Prepared & { readonly source: Source };

interface Row {
  readonly id: string;
  readonly rev?: string;
  readonly error?: string;
  readonly reason?: string;
}

interface Parts {
  readonly client: Client;
  /** The URL path of the database. */
  readonly path: string;
  readonly newEdits: boolean;
  readonly retries: RetryBudget;
  readonly report: { loaded: number; fail(failure: Failure): void };
}

export class Writer {
  #batch: Item[] = [];
  #bytes = 0;
  #sending: Promise<void> = Promise.resolve();

  constructor(private readonly parts: Parts) {}

  /** Checks before it creates, because a user who may write to a database may not be allowed to create one. */
  async ensureDatabase(): Promise<void> {
    const { client, path, retries } = this.parts;
    await retries.retry(async () => {
      try {
        await client.json("GET", `${path}/_revs_limit`);
      } catch (error) {
        if (!hasStatus(error, 404)) throw error;
        await client.json("PUT", path).catch((error) => hasStatus(error, 412) || Promise.reject(error));
      }
    });
  }

  async add(item: Item): Promise<void> {
    const bytes = Buffer.byteLength(item.json);
    if (this.#batch.length === BATCH_DOCUMENTS_MAX || this.#bytes + bytes > BATCH_BYTES_MAX) await this.#dispatch();
    this.#batch.push(item);
    this.#bytes += bytes;
  }

  async finish(): Promise<void> {
    await this.#dispatch();
    await this.#sending;
  }

  /** Returns once the batch is on its way, so that the next is read meanwhile. */
  async #dispatch(): Promise<void> {
    await this.#sending;
    if (this.#batch.length > 0) this.#sending = this.#send(this.#batch);
    // A failure is thrown by the next `await` of this promise, and must not count as unhandled until then.
    this.#sending.catch(() => {});
    this.#batch = [];
    this.#bytes = 0;
  }

  async #send(items: readonly Item[]): Promise<void> {
    const { retries, report } = this.parts;
    let rows: (Row | undefined)[];
    try {
      rows = await retries.retry((isRetry) => this.#post(items, isRetry));
    } catch (error) {
      if (!hasStatus(error, 400, 413)) throw error;
      if (items.length > 1) {
        // Halving isolates a document that fails its whole batch, and gets under a proxy's limit on size.
        const half = items.length >> 1;
        await this.#send(items.slice(0, half));
        return this.#send(items.slice(half));
      }
      rows = [{ id: "", error: error.code || "too_large", reason: error.message }];
    }
    items.forEach(({ source, edit }, index) => {
      const { error, reason = "" } = rows[index] ?? {};
      if (error) report.fail({ ...source, id: edit.id, error, reason });
      else report.loaded++;
    });
  }

  /** Resolves with rows in the items' order. An item has failed if its row has an `error`. */
  async #post(items: readonly Item[], isRetry: boolean): Promise<(Row | undefined)[]> {
    const { client, path, newEdits } = this.parts;
    const body = `{"new_edits":${newEdits},"docs":[${items.map(({ json }) => json).join(",")}]}`;
    const rows = await client.json<(Row | undefined)[]>("POST", `${path}/_bulk_docs`, { body });
    if (!newEdits) {
      const failed = new Map(rows.map((row) => [`${row?.rev} ${row?.id}`, row]));
      return items.map(({ edit }) => failed.get(`${edit.rev} ${edit.id}`));
    }
    if (!isRetry) return rows;
    // A failed attempt may have been stored, so a retry's conflict may be with our own write.
    for (const [index, { edit }] of items.entries()) {
      if (rows[index]?.error === "conflict" && (await this.#isStored(edit))) rows[index] = undefined;
    }
    return rows;
  }

  /** Whether the database already holds this edit. It fetches one document at a time, because each may be large. */
  async #isStored(edit: Edit): Promise<boolean> {
    const request = { query: { include_docs: "true" }, body: { keys: [edit.id] } };
    const response = await this.parts.client.open("POST", `${this.parts.path}/_all_docs`, request);
    const doc = extractDocument(await text(readText(response)));
    if (doc === undefined || doc === "null") return doc === "null" && edit.deleted;
    const stored = parseDocument(doc);
    return !edit.deleted && stored.body === edit.body && attachmentDigests(stored) === attachmentDigests(edit);
  }
}

function extractDocument(listing: string): string | undefined {
  let doc: string | undefined;
  readJson(listing, "The answer", (reader) => {
    const readMember = (name: string): void => {
      const value = reader.value();
      if (name === "doc") doc = value;
    };
    reader.members("The answer", (name) =>
      name === "rows" ? reader.elements("`rows`", () => reader.members("A row", readMember)) : reader.value(),
    );
  });
  return doc;
}

function attachmentDigests({ attachments }: Pick<Edit, "attachments">): string {
  return JSON.stringify(attachments.map(({ name, digest }) => [name, digest]).sort());
}
