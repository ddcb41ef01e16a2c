/** Sends `load`'s documents in batches, one at a time so that they are written in the order of the input. */
import { type Edit, parseDocument, readJson } from "@shardfeed/core";
import type { Client } from "../client/client.js";
import { isRefusal, type Patience, pathOf, textOf } from "../client/requests.js";
import type { Prepared } from "./record.js";

const BATCH_DOCUMENTS_MAX = 2000;
const BATCH_BYTES_MAX = 2 * 1024 * 1024;

export interface Place {
  readonly line: number;
  /** Counts from 1, and tells apart the records of one line. */
  readonly record?: number;
}

export interface Failure extends Place {
  readonly id?: string;
  readonly error: string;
  readonly reason: string;
}

interface Item extends Prepared {
  readonly place: Place;
}

interface Row {
  readonly id: string;
  readonly rev?: string;
  readonly error?: string;
  readonly reason?: string;
}

interface Parts {
  readonly client: Client;
  readonly db: string;
  readonly newEdits: boolean;
  readonly patience: Patience;
  readonly onWritten: () => void;
  readonly onFailure: (failure: Failure) => void;
}

export class Writer {
  readonly #parts: Parts;
  readonly #path: string;
  #batch: Item[] = [];
  #bytes = 0;
  #sending: Promise<void> = Promise.resolve();

  constructor(parts: Parts) {
    this.#parts = parts;
    this.#path = pathOf(parts.db);
  }

  /** Looks first, since a user who may write to a database may not be allowed to create one. */
  async ensureDatabase(): Promise<void> {
    const { client, patience } = this.#parts;
    await patience.retry(async () => {
      try {
        await client.json("GET", `${this.#path}/_revs_limit`);
      } catch (error) {
        if (!isRefusal(error, 404)) throw error;
        await client.json("PUT", this.#path).catch((error) => isRefusal(error, 412) || Promise.reject(error));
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
    // Its failure is thrown by the next wait for it.
    this.#sending.catch(() => {});
    this.#batch = [];
    this.#bytes = 0;
  }

  async #send(items: readonly Item[]): Promise<void> {
    const { patience, onWritten, onFailure } = this.#parts;
    let rows: (Row | undefined)[];
    try {
      rows = await patience.retry((isRepeat) => this.#post(items, isRepeat));
    } catch (error) {
      if (!isRefusal(error, 400, 413)) throw error;
      if (items.length > 1) {
        // One document fails them all, or a proxy takes less than the server does.
        const half = items.length >> 1;
        await this.#send(items.slice(0, half));
        return this.#send(items.slice(half));
      }
      rows = [{ id: "", error: error.code || "too_large", reason: error.message }];
    }
    items.forEach(({ place, edit }, index) => {
      const { error, reason = "" } = rows[index] ?? {};
      if (error) onFailure({ ...place, id: edit.id, error, reason });
      else onWritten();
    });
  }

  /** A row for each item that failed, at its index. */
  async #post(items: readonly Item[], isRepeat: boolean): Promise<(Row | undefined)[]> {
    const { client, newEdits } = this.#parts;
    const body = `{"new_edits":${newEdits},"docs":[${items.map(({ json }) => json).join(",")}]}`;
    const rows = await client.json<Row[]>("POST", `${this.#path}/_bulk_docs`, { body });
    if (!newEdits) {
      const failed = new Map(rows.map((row) => [`${row.rev} ${row.id}`, row]));
      return items.map(({ edit }) => failed.get(`${edit.rev} ${edit.id}`));
    }
    if (!isRepeat) return rows;
    // An attempt that failed may have been stored all the same, and a document then conflicts with itself.
    const checked: (Row | undefined)[] = [];
    for (const [index, row] of rows.entries()) {
      const isOwn = row.error === "conflict" && (await this.#isStored((items[index] as Item).edit));
      checked.push(isOwn ? undefined : row);
    }
    return checked;
  }

  /** One at a time, since the documents in the way may be of any size. */
  async #isStored(edit: Edit): Promise<boolean> {
    const parts = { query: { include_docs: "true" }, body: { keys: [edit.id] } };
    let text = "";
    for await (const chunk of textOf(await this.#parts.client.open("POST", `${this.#path}/_all_docs`, parts)))
      text += chunk;
    const doc = onlyDocumentOf(text);
    if (doc === undefined || doc === "null") return doc === "null" && edit.deleted;
    const stored = parseDocument(doc);
    return !edit.deleted && stored.body === edit.body && digestsOf(stored) === digestsOf(edit);
  }
}

function onlyDocumentOf(listing: string): string | undefined {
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

function digestsOf({ attachments }: Pick<Edit, "attachments">): string {
  return JSON.stringify(attachments.map(({ name, digest }) => [name, digest]).sort());
}
