/** Sends `load`'s documents in batches, one at a time so that they are written in the order of the input. */
import { text } from "node:stream/consumers";
import type { RetryBudget } from "@shardfeed/client";
import { type Edit, LIMITS, parseDocument, readJson } from "@shardfeed/core";
import { type Client, hasStatus, readText } from "../client/client.js";
import { documentPath } from "../mirror/protocol/database.js";
import type { FeedReplay } from "./feed-replay.js";
import { requestsFor } from "./large-revision.js";
import type { Prepared } from "./record.js";
import type { Target } from "./target.js";

const BATCH_DOCUMENTS_MAX = 2000;
const BATCH_BYTES_MAX = 2 * 1024 * 1024;
/** Leaves room in a request for the wrapper. */
const INLINE_BYTES_MAX = LIMITS.requestBytesMax - 1024;
const REPEATED =
  "The feed has this document again, and without histories both revisions would stay. Give neither --keep-revs nor --update.";
const STUB_ADVICE = ". The input lacks the attachment's data. Make it again with attachments.";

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
  readonly target: Target;
  /** Whether to write past `validate_doc_update` functions, if the user may. */
  readonly skipsValidators: boolean;
  readonly feed: FeedReplay | undefined;
  readonly newEdits: boolean;
  readonly retries: RetryBudget;
  readonly report: { loaded: number; skipped: number; fail(failure: Failure): void };
}

export class Writer {
  #batch: Item[] = [];
  #bytes = 0;
  /** Known once the database exists. */
  #query: Readonly<Record<string, string>> | undefined;
  #sending: Promise<void> = Promise.resolve();

  constructor(private readonly parts: Parts) {}

  async add(item: Item): Promise<void> {
    const bytes = Buffer.byteLength(item.json);
    if (this.#batch.length === BATCH_DOCUMENTS_MAX || this.#bytes + bytes > BATCH_BYTES_MAX) await this.#dispatch();
    this.#batch.push(item);
    this.#bytes += bytes;
    // A very large record is not kept in memory while the next one is read.
    if (bytes > LIMITS.documentBytesMax) await this.finish();
  }

  async finish(): Promise<void> {
    await this.#dispatch();
    await this.#sending;
  }

  /** Returns once the batch is on its way, so that the next is read meanwhile. */
  async #dispatch(): Promise<void> {
    await this.#sending;
    if (this.#batch.length > 0) this.#sending = this.#sendBatch(this.#batch);
    // A failure is thrown by the next `await` of this promise, and must not count as unhandled until then.
    this.#sending.catch(() => {});
    this.#batch = [];
    this.#bytes = 0;
  }

  async #sendBatch(batch: readonly Item[]): Promise<void> {
    const { target, feed, skipsValidators } = this.parts;
    const items = feed ? this.#replay(batch, feed) : batch;
    if (items.length === 0) return;
    await target.ensure();
    this.#query ??= skipsValidators && (await target.maySkipValidators()) ? { validate: "false" } : {};
    await this.#send(items);
  }

  #replay(batch: readonly Item[], feed: FeedReplay): Item[] {
    const { report } = this.parts;
    const lastRows = new Map(batch.map((item) => [item.edit.id, item]));
    return [...lastRows.values()].flatMap((item) => {
      const next = feed.next(item);
      if (typeof next !== "string") return [next];
      if (next === "nothing") report.skipped++;
      else report.fail({ ...item.source, id: item.edit.id, error: "conflict", reason: REPEATED });
      return [];
    });
  }

  async #send(items: readonly Item[]): Promise<void> {
    const { retries, report, feed } = this.parts;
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
    for (const [index, { source, edit }] of items.entries()) {
      const { error, reason = "", rev = edit.rev } = rows[index] ?? {};
      if (error) {
        report.fail({ ...source, id: edit.id, error, reason: reason + (error === "missing_stub" ? STUB_ADVICE : "") });
        continue;
      }
      report.loaded++;
      feed?.stored(edit.id, rev);
    }
  }

  /** Resolves with rows in the items' order. An item has failed if its row has an `error`. */
  async #post(items: readonly Item[], isRetry: boolean): Promise<(Row | undefined)[]> {
    const { client, target, newEdits } = this.parts;
    const [first] = items;
    if (!newEdits && first && Buffer.byteLength(first.json) > INLINE_BYTES_MAX) return [await this.#putLarge(first)];
    const body = `{"new_edits":${newEdits},"docs":[${items.map(({ json }) => json).join(",")}]}`;
    const rows = await client.json<(Row | undefined)[]>("POST", `${target.path}/_bulk_docs`, {
      body,
      query: { ...this.#query },
    });
    if (!newEdits) {
      const failed = new Map(rows.map((row) => [`${row?.rev} ${row?.id}`, row]));
      return items.map(({ edit }) => failed.get(`${edit.rev} ${edit.id}`));
    }
    if (!isRetry) return rows;
    // A failed attempt may have been stored, so a retry's conflict may be with our own write.
    for (const [index, { edit }] of items.entries()) {
      const rev = rows[index]?.error === "conflict" ? await this.#storedRev(edit) : undefined;
      if (rev !== undefined) rows[index] = { id: edit.id, rev };
    }
    return rows;
  }

  /** A record of this size is always alone in its batch. */
  async #putLarge({ json, edit }: Item): Promise<Row | undefined> {
    const { client, target } = this.parts;
    const query = { ...this.#query, new_edits: "false" };
    try {
      for (const parts of requestsFor(json))
        await client.json("PUT", documentPath(target.path, edit.id), { ...parts, query });
      return undefined;
    } catch (error) {
      if (!hasStatus(error, 403, 409, 412)) throw error;
      return { id: edit.id, error: error.code, reason: error.message };
    }
  }

  /**
   * The revision as which the database already holds this edit, which is empty for a deletion. It fetches one document
   * at a time, because each may be large.
   */
  async #storedRev(edit: Edit): Promise<string | undefined> {
    const request = { query: { include_docs: "true" }, body: { keys: [edit.id] } };
    const response = await this.parts.client.open("POST", `${this.parts.target.path}/_all_docs`, request);
    const doc = extractDocument(await text(readText(response)));
    if (doc === undefined || doc === "null") return doc === "null" && edit.deleted ? "" : undefined;
    const stored = parseDocument(doc);
    const isSame = stored.body === edit.body && attachmentDigests(stored) === attachmentDigests(edit);
    return isSame && !edit.deleted ? stored.rev : undefined;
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
