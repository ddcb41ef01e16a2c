/** Reads up to a thousand documents by id for a response, in order, holding no more than its account allows. */
import type { DatabaseRecord, ReadNeed } from "@shardfeed/core";
import type { Result } from "@shardfeed/wire";
import { allOf } from "../all-of.js";
import { groupByRange, type RangeGroup } from "../routing/by-range.js";
import { RangeSplit } from "../routing/range-split.js";
import type { ReadAccount } from "../routing/read-budget.js";
import { CROWDED_BYTES, type ReadQueue } from "../routing/read-queue.js";
import type { Router } from "../routing/router.js";

const RANGES_AT_ONCE_MAX = 16;
const ANSWER_BYTES_MAX = 1024 * 1024;
/** A larger document is fetched only when it is the next to be sent. */
export const SMALL_DOCUMENT_BYTES_MAX = 64 * 1024;
/** The assumed size of a document that has not been read yet. */
const USUAL_DOCUMENT_BYTES = 2048;

const totalLength = (entries: readonly string[]): number => entries.reduce((sum, entry) => sum + entry.length, 0);

export class EntryReader {
  /** For each range, the indexes of the ids that are still to be fetched. */
  #groups: RangeGroup[];
  readonly #entries = new Map<number, string>();
  /** The length of the next entry if there was no room for it, and otherwise 0. */
  #discardedBytes = 0;

  constructor(
    private readonly reads: ReadQueue,
    private readonly router: Pick<Router, "latest">,
    private readonly account: ReadAccount,
    private db: DatabaseRecord,
    private readonly ids: readonly string[],
  ) {
    this.#groups = groupByRange(db, ids);
  }

  /** An entry counts as held until the caller asks for the next one. */
  async *read(): AsyncIterable<string> {
    const firsts = this.ids.length > 1 ? this.#groups.slice(0, RANGES_AT_ONCE_MAX) : [];
    await allOf(firsts.map((group) => this.#fetch(group, 0, "ahead"))).catch((error) => this.#followSplit(error, 0));
    for (let index = 0; index < this.ids.length; index++) {
      while (!this.#entries.has(index)) await this.#fetchNext(index).catch((error) => this.#followSplit(error, index));
      const entry = this.#entries.get(index) as string;
      this.#entries.delete(index);
      yield entry;
      this.account.release(entry.length);
    }
  }

  get #answerBytes(): number {
    const share = Math.floor(this.account.allowance / this.#groups.length);
    return Math.min(share, this.reads.crowded ? CROWDED_BYTES : ANSWER_BYTES_MAX);
  }

  async #fetchNext(index: number): Promise<void> {
    const account = this.account;
    const taken = this.#discardedBytes || account.oversize || USUAL_DOCUMENT_BYTES;
    if (!account.tryTake(taken, "next")) {
      this.#discardFrom(index);
      await account.take(taken, "next");
    }
    const group = this.#groups.find(({ indexes }) => indexes[0] === index) as RangeGroup;
    await this.#fetch(group, taken, "next").catch((error) => {
      account.release(taken);
      throw error;
    });
  }

  /** Throws any other error. */
  #followSplit(error: unknown, next: number): void {
    if (!(error instanceof RangeSplit)) throw error;
    this.db = this.router.latest(this.db);
    this.#discardFrom(next);
  }

  async #fetch({ target, indexes }: RangeGroup, taken: number, need: ReadNeed): Promise<void> {
    const account = this.account;
    const bytesMax = this.#answerBytes;
    // More ids than this would not fit in the answer unless their documents were nearly empty.
    const ids = indexes.slice(0, Math.ceil(bytesMax / 32)).map((index) => this.ids[index] as string);
    const sizeMax = need === "ahead" ? SMALL_DOCUMENT_BYTES_MAX : undefined;
    const { entries } = await this.reads.send<Result<"read">>({
      account,
      target,
      bytes: Math.min(bytesMax, ids.length * USUAL_DOCUMENT_BYTES),
      unbounded: need === "next",
      lengthOf: (answer) => totalLength(answer.entries),
      attempt: (node, to) => node.call("read", { ...to, ids, bytesMax, sizeMax }),
    });
    for (const [at, entry] of entries.entries()) {
      const isKept = at === 0 ? account.exchange(taken, entry.length, need) : account.tryTake(entry.length, "ahead");
      if (at === 0 && need === "next") this.#discardedBytes = isKept ? 0 : entry.length;
      if (!isKept) return;
      this.#entries.set(indexes.shift() as number, entry);
    }
  }

  /** Discards every entry that was read ahead. The ids from index `first` on will be fetched again. */
  #discardFrom(first: number): void {
    this.account.release(totalLength([...this.#entries.values()]));
    this.#entries.clear();
    this.#groups = groupByRange(this.db, this.ids).map(({ target, indexes }) => ({
      target,
      indexes: indexes.filter((index) => index >= first),
    }));
  }
}
