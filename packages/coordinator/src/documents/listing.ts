/** `_all_docs`: the ranges' listings, merged in the order of their ids. */
import { compareUtf8, type DatabaseRecord } from "@shardfeed/core";
import type { Params, Result } from "@shardfeed/wire";
import { allOf } from "../all-of.js";
import type { ReadAccount } from "../routing/read-budget.js";
import { CROWDED_BYTES, type Reads } from "../routing/read-queue.js";
import type { ListedDocument, Listing, ListOptions } from "../service.js";

const PAGE_ROWS_MAX = 1000;
const PAGE_ROWS_MIN = 10;
const BUFFER_BYTES = 4 * 1024 * 1024;
const PAGE_BYTES_MIN = 1024;

type Page = Result<"list">;

interface Source {
  readonly range: number;
  readonly node: string;
  page: Page;
  index: number;
  /** What the page counts for in the account. */
  held: number;
  /** Set if there was no room for the page, of which only the next id is then known: about how long it is. */
  missing: number | undefined;
}

function lengthOf({ ids, revs, docs }: Page): number {
  return [ids, revs, docs].reduce((sum, texts) => texts.reduce((more, text) => more + text.length, sum), 0);
}

const idOf = ({ page, index }: Source): string => page.ids[index] as string;

export async function listDocuments(
  reads: Reads,
  account: ReadAccount,
  db: DatabaseRecord,
  options: ListOptions,
): Promise<Listing> {
  const { startKey } = options;
  const merge = new Merge(reads, account, db, options);
  const start = startKey === undefined ? undefined : { id: startKey, inclusive: true };
  const firsts = await allOf(db.placement.map((_, range) => merge.fetch(range, start)));
  const total = firsts.reduce((sum, { page }) => sum + page.total, 0);
  const before = firsts.reduce((sum, { page }) => sum + (page.before ?? Number.NaN), 0);
  const offset = Number.isNaN(before) ? null : Math.min(total, before + options.skip);
  return { total, offset, pages: merge.pages(firsts) };
}

interface Fetching {
  readonly prefer?: string;
  readonly rowsMin?: number;
  /** What has been taken from the account for a page whose first row is the next to be given. */
  readonly taken?: number;
}

class Merge {
  readonly #reads: Reads;
  readonly #account: ReadAccount;
  readonly #db: DatabaseRecord;
  readonly #options: ListOptions;
  /** The sources that have a row to give, the one whose row comes next at the end. */
  readonly #queue: Source[] = [];
  #skip: number;
  #limit: number;

  constructor(reads: Reads, account: ReadAccount, db: DatabaseRecord, options: ListOptions) {
    this.#reads = reads;
    this.#account = account;
    this.#db = db;
    this.#options = options;
    this.#skip = options.skip;
    this.#limit = options.limit;
  }

  async *pages(firsts: Source[]): AsyncIterable<ListedDocument[]> {
    if (this.#limit > 0) await allOf(firsts.splice(0).map((source) => this.#refill(source)));
    let rows: ListedDocument[] = [];
    for (let source = this.#queue.pop(); source && this.#limit > 0; source = this.#queue.pop()) {
      const { page, index, missing } = source;
      if (missing === undefined) {
        if (this.#skip > 0) this.#skip--;
        else {
          rows.push({ id: idOf(source), rev: page.revs[index] as string, doc: page.docs[index] });
          this.#limit--;
        }
        if (++source.index < page.ids.length) this.#enqueue(source);
        if (source.index < page.ids.length || this.#limit === 0) continue;
      }
      yield rows;
      rows = [];
      await this.#refill(missing === undefined ? source : await this.#fetchMissing(source, missing));
    }
    yield rows;
  }

  async fetch(range: number, from: Params<"list">["from"], fetching: Fetching = {}): Promise<Source> {
    const { prefer, rowsMin = PAGE_ROWS_MIN, taken } = fetching;
    const { endKey, inclusiveEnd, descending, includeDocs, conflicts, local, uncounted } = this.#options;
    const account = this.#account;
    const bytesMax = this.#pageBytes;
    // Documents are not fetched in vain: in a crowd before their size is known, or when they are known not to fit.
    const isBare = (): boolean =>
      includeDocs &&
      taken === undefined &&
      ((prefer === undefined && this.#reads.crowded) || !account.hasRoom(account.oversize || bytesMax, "ahead"));
    const { node, page, bare } = await this.#reads.send<{ node: string; page: Page; bare: boolean }>({
      account,
      target: { db: this.#db, range, local, prefer, continuing: true },
      bytes: bytesMax,
      unbounded: includeDocs,
      lengthOf: (answer) => (answer.bare ? 0 : lengthOf(answer.page)),
      attempt: async (connection, to) => {
        const bare = isBare();
        const page = await connection.call("list", {
          ...to,
          from,
          to: endKey === undefined ? undefined : { id: endKey, inclusive: inclusiveEnd },
          limit: Math.min(PAGE_ROWS_MAX, Math.max(rowsMin, bare ? 0 : this.#skip + this.#limit)),
          bytesMax,
          descending,
          includeDocs: includeDocs && !bare,
          conflicts,
          uncounted,
        });
        return { node: connection.peer, page, bare };
      },
    });
    const length = lengthOf(page);
    const source: Source = { range, node, page, index: 0, held: 0, missing: undefined };
    if (!bare && account.settle(taken ?? 0, length, taken === undefined ? "ahead" : "next")) source.held = length;
    else if (page.ids.length > 0) this.#strip(source, bare ? account.oversize : length);
    return source;
  }

  get #pageBytes(): number {
    const share = Math.floor(Math.min(BUFFER_BYTES, this.#account.allowance) / this.#db.q);
    return Math.max(PAGE_BYTES_MIN, this.#reads.crowded ? Math.min(share, CROWDED_BYTES) : share);
  }

  #enqueue(source: Source): void {
    const queue = this.#queue;
    const { descending } = this.#options;
    const after = queue.findIndex((other) => compareUtf8(idOf(other), idOf(source)) < 0 !== descending);
    queue.splice(after < 0 ? queue.length : after, 0, source);
  }

  async #refill(spent: Source): Promise<void> {
    let source = spent;
    while (source.index === source.page.ids.length) {
      const { range, node, page } = source;
      this.#strip(source, 0);
      if (page.next === undefined) return;
      // A page of nothing but tombstones may be the first of many.
      const rowsMin = page.ids.length > 0 ? PAGE_ROWS_MIN : PAGE_ROWS_MAX;
      source = await this.fetch(range, { id: page.next, inclusive: false }, { prefer: node, rowsMin });
    }
    this.#enqueue(source);
  }

  async #fetchMissing(source: Source, length: number): Promise<Source> {
    const taken = Math.max(length, this.#pageBytes);
    if (!this.#account.tryTake(taken, "next")) {
      for (const other of this.#queue) this.#strip(other, other.missing ?? other.held);
      await this.#account.take(taken, "next");
    }
    return this.fetch(source.range, { id: idOf(source), inclusive: true }, { prefer: source.node, taken });
  }

  /** Gives up a page but for its next id, which keeps the range's place in the merge. */
  #strip(source: Source, length: number): void {
    const { page, index, held } = source;
    this.#account.give(held);
    const rest = { ...page, ids: page.ids.slice(index, index + 1), revs: [], docs: [] };
    Object.assign(source, { page: rest, index: 0, held: 0, missing: length });
  }
}
