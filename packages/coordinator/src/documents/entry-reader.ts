/** Reads documents by their ids for a response, in the order asked, and holds no more of them than its account allows. */
import type { DatabaseRecord, ReadNeed } from "@shardfeed/core";
import type { Result } from "@shardfeed/wire";
import { allOf } from "../all-of.js";
import type { ReadAccount } from "../routing/read-budget.js";
import { CROWDED_BYTES, type ReadQueue } from "../routing/read-queue.js";
import { type Share, shareOut } from "../routing/shares.js";

const SHARES_AT_ONCE_MAX = 16;
const ANSWER_BYTES_MAX = 1024 * 1024;
/** A larger document is fetched only when it is the next to be sent. */
export const SMALL_DOCUMENT_BYTES_MAX = 64 * 1024;
/** What a document is taken to weigh until it has been seen. */
const USUAL_DOCUMENT_BYTES = 2048;

const lengthOf = (entries: readonly string[]): number => entries.reduce((sum, entry) => sum + entry.length, 0);

/** The entries of up to a thousand ids. */
export class EntryReader {
  readonly #reads: ReadQueue;
  readonly #account: ReadAccount;
  readonly #ids: readonly string[];
  /** Each has the indexes that are still to be fetched. */
  #shares: Share[];
  readonly #db: DatabaseRecord;
  readonly #entries = new Map<number, string>();
  /** The length of the next entry, once it has had to be dropped. */
  #wanted = 0;

  constructor(reads: ReadQueue, account: ReadAccount, db: DatabaseRecord, ids: readonly string[]) {
    this.#reads = reads;
    this.#account = account;
    this.#db = db;
    this.#ids = ids;
    this.#shares = shareOut(db, ids);
  }

  /** An entry counts as held until the one after it is asked for. */
  async *read(): AsyncIterable<string> {
    if (this.#ids.length > 1)
      await allOf(this.#shares.slice(0, SHARES_AT_ONCE_MAX).map((share) => this.#fetch(share, 0, "ahead")));
    for (let index = 0; index < this.#ids.length; index++) {
      while (!this.#entries.has(index)) await this.#fetchNext(index);
      const entry = this.#entries.get(index) as string;
      this.#entries.delete(index);
      yield entry;
      this.#account.give(entry.length);
    }
  }

  get #answerBytes(): number {
    const share = Math.floor(this.#account.allowance / this.#shares.length);
    return Math.min(share, this.#reads.crowded ? CROWDED_BYTES : ANSWER_BYTES_MAX);
  }

  async #fetchNext(index: number): Promise<void> {
    const account = this.#account;
    const taken = this.#wanted || account.oversize || USUAL_DOCUMENT_BYTES;
    if (!account.tryTake(taken, "next")) {
      this.#dropFrom(index);
      await account.take(taken, "next");
    }
    await this.#fetch(this.#shares.find(({ indexes }) => indexes[0] === index) as Share, taken, "next");
  }

  async #fetch({ target, indexes }: Share, taken: number, need: ReadNeed): Promise<void> {
    const account = this.#account;
    const bytesMax = this.#answerBytes;
    // More would not fit in the answer unless they were nearly empty.
    const ids = indexes.slice(0, Math.ceil(bytesMax / 32)).map((index) => this.#ids[index] as string);
    const sizeMax = need === "ahead" ? SMALL_DOCUMENT_BYTES_MAX : undefined;
    const { entries } = await this.#reads.send<Result<"read">>({
      account,
      target,
      bytes: Math.min(bytesMax, ids.length * USUAL_DOCUMENT_BYTES),
      unbounded: need === "next",
      lengthOf: (answer) => lengthOf(answer.entries),
      attempt: (node, to) => node.call("read", { ...to, ids, bytesMax, sizeMax }),
    });
    for (const [at, entry] of entries.entries()) {
      const isKept = at === 0 ? account.settle(taken, entry.length, need) : account.tryTake(entry.length, "ahead");
      if (at === 0 && need === "next") this.#wanted = isKept ? 0 : entry.length;
      if (!isKept) return;
      this.#entries.set(indexes.shift() as number, entry);
    }
  }

  /** Gives up all that was read ahead. */
  #dropFrom(first: number): void {
    this.#account.give(lengthOf([...this.#entries.values()]));
    this.#entries.clear();
    this.#shares = shareOut(this.#db, this.#ids).map(({ target, indexes }) => ({
      target,
      indexes: indexes.filter((index) => index >= first),
    }));
  }
}
