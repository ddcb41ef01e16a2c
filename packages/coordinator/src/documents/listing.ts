/** Serves `_all_docs` by merging the listings of the ranges in the order of their ids. */
import { compareUtf8, type DatabaseRecord } from "@shardfeed/core";
import type { Params, Result } from "@shardfeed/wire";
import { allOf, allRanges } from "../all-of.js";
import { RangeSplit } from "../routing/range-split.js";
import type { ReadAccount } from "../routing/read-budget.js";
import { CROWDED_BYTES, type Reads } from "../routing/read-queue.js";
import type { Router } from "../routing/router.js";
import type { ListedDocument, Listing, ListOptions } from "../service.js";

const PAGE_ROWS_MAX = 1000;
const PAGE_ROWS_MIN = 10;
const BUFFER_BYTES = 4 * 1024 * 1024;
const PAGE_BYTES_MIN = 1024;

type Page = Result<"list">;

interface RangeCursor {
  readonly range: number;
  readonly node: string;
  page: Page;
  index: number;
  /** The bytes that the account is charged for the page. */
  held: number;
  /** Set to the page's approximate length if it was discarded for lack of room. Only its next id is then kept. */
  discardedBytes: number | undefined;
}

function pageLength({ ids, revs, docs }: Page): number {
  return [ids, revs, docs].reduce((sum, texts) => texts.reduce((more, text) => more + text.length, sum), 0);
}

const nextId = ({ page, index }: RangeCursor): string => page.ids[index] as string;

export async function listDocuments(
  reads: Reads,
  router: Pick<Router, "acrossSplits">,
  account: ReadAccount,
  db: DatabaseRecord,
  options: ListOptions,
): Promise<Listing> {
  const merge = new ListingMerge(reads, router, account, db, options);
  const firsts = await merge.begin();
  const total = firsts.reduce((sum, { page }) => sum + page.total, 0);
  const before = firsts.reduce((sum, { page }) => sum + (page.before ?? Number.NaN), 0);
  const offset = Number.isNaN(before) ? null : Math.min(total, before + options.skip);
  return { total, offset, pages: merge.pages(firsts) };
}

interface FetchOptions {
  readonly prefer?: string;
  readonly rowsMin?: number;
  /** The bytes already taken from the account, when the merge needs this page's first row next. */
  readonly taken?: number;
}

class ListingMerge {
  /** The cursors that have a row left, sorted so that the one with the next row is at the end. */
  readonly #queue: RangeCursor[] = [];
  #skip: number;
  #limit: number;
  /** The id of the last row that was listed or skipped. */
  #passed: string | undefined;
  /** The bytes that the account is charged for all the pages. */
  #held = 0;

  constructor(
    private readonly reads: Reads,
    private readonly router: Pick<Router, "acrossSplits">,
    private readonly account: ReadAccount,
    private db: DatabaseRecord,
    private readonly options: ListOptions,
  ) {
    this.#skip = options.skip;
    this.#limit = options.limit;
  }

  /** Fetches each range's first page, or after a split, its page from where the listing has got to. */
  begin(): Promise<RangeCursor[]> {
    const id = this.#passed ?? this.options.startKey;
    const from = id === undefined ? undefined : { id, inclusive: this.#passed === undefined };
    return this.router.acrossSplits(this.db, (db) => {
      this.db = db;
      this.#queue.length = 0;
      this.account.release(this.#held);
      this.#held = 0;
      return allRanges(db, (range) => this.#fetch(range, from));
    });
  }

  async *pages(firsts: RangeCursor[]): AsyncIterable<ListedDocument[]> {
    try {
      yield* this.#merge(firsts);
    } catch (error) {
      if (!(error instanceof RangeSplit)) throw error;
      yield* this.pages(await this.begin());
    }
  }

  async *#merge(firsts: RangeCursor[]): AsyncIterable<ListedDocument[]> {
    if (this.#limit > 0) await allOf(firsts.splice(0).map((cursor) => this.#refill(cursor)));
    let rows: ListedDocument[] = [];
    for (let cursor = this.#queue.pop(); cursor && this.#limit > 0; cursor = this.#queue.pop()) {
      const { page, index, discardedBytes } = cursor;
      if (discardedBytes === undefined) {
        this.#passed = nextId(cursor);
        if (this.#skip > 0) this.#skip--;
        else {
          rows.push({ id: nextId(cursor), rev: page.revs[index] as string, doc: page.docs[index] });
          this.#limit--;
        }
        if (++cursor.index < page.ids.length) this.#enqueue(cursor);
        if (cursor.index < page.ids.length || this.#limit === 0) continue;
      }
      yield rows;
      rows = [];
      await this.#refill(discardedBytes === undefined ? cursor : await this.#refetch(cursor, discardedBytes));
    }
    yield rows;
  }

  async #fetch(range: number, from: Params<"list">["from"], fetchOptions: FetchOptions = {}): Promise<RangeCursor> {
    const { prefer, rowsMin = PAGE_ROWS_MIN, taken } = fetchOptions;
    const { endKey, inclusiveEnd, descending, includeDocs, conflicts, local, uncounted } = this.options;
    const { account, reads, db } = this;
    const bytesMax = this.#pageBytes;
    // Skip documents that may be discarded: in a crowd, as their size is unknown, or when they are known not to fit.
    const skipDocs = (): boolean =>
      includeDocs &&
      taken === undefined &&
      ((prefer === undefined && reads.crowded) || !account.hasRoom(account.oversize || bytesMax, "ahead"));
    const { node, page, idsOnly } = await reads.send<{ node: string; page: Page; idsOnly: boolean }>({
      account,
      target: { db, range, local, intent: { kind: "continue", node: prefer } },
      bytes: bytesMax,
      unbounded: includeDocs,
      lengthOf: (answer) => (answer.idsOnly ? 0 : pageLength(answer.page)),
      attempt: async (connection, to) => {
        const idsOnly = skipDocs();
        const page = await connection.call("list", {
          ...to,
          from,
          to: endKey === undefined ? undefined : { id: endKey, inclusive: inclusiveEnd },
          limit: Math.min(PAGE_ROWS_MAX, Math.max(rowsMin, idsOnly ? 0 : this.#skip + this.#limit)),
          bytesMax,
          descending,
          includeDocs: includeDocs && !idsOnly,
          conflicts,
          uncounted,
        });
        return { node: connection.peer, page, idsOnly };
      },
    });
    const length = pageLength(page);
    const cursor: RangeCursor = { range, node, page, index: 0, held: 0, discardedBytes: undefined };
    if (!idsOnly && account.exchange(taken ?? 0, length, taken === undefined ? "ahead" : "next")) cursor.held = length;
    else if (page.ids.length > 0) this.#discardPage(cursor, idsOnly ? account.oversize : length);
    this.#held += cursor.held - (taken ?? 0);
    return cursor;
  }

  get #pageBytes(): number {
    const share = Math.floor(Math.min(BUFFER_BYTES, this.account.allowance) / this.db.q);
    return Math.max(PAGE_BYTES_MIN, this.reads.crowded ? Math.min(share, CROWDED_BYTES) : share);
  }

  #enqueue(cursor: RangeCursor): void {
    const queue = this.#queue;
    const { descending } = this.options;
    const after = queue.findIndex((other) => compareUtf8(nextId(other), nextId(cursor)) < 0 !== descending);
    queue.splice(after < 0 ? queue.length : after, 0, cursor);
  }

  async #refill(exhausted: RangeCursor): Promise<void> {
    let cursor = exhausted;
    while (cursor.index === cursor.page.ids.length) {
      const { range, node, page } = cursor;
      this.#discardPage(cursor, 0);
      if (page.next === undefined) return;
      // A page that held only tombstones may be the first of many, so the next request asks for a full page.
      const rowsMin = page.ids.length > 0 ? PAGE_ROWS_MIN : PAGE_ROWS_MAX;
      cursor = await this.#fetch(range, { id: page.next, inclusive: false }, { prefer: node, rowsMin });
    }
    this.#enqueue(cursor);
  }

  async #refetch(cursor: RangeCursor, length: number): Promise<RangeCursor> {
    const taken = Math.max(length, this.#pageBytes);
    if (!this.account.tryTake(taken, "next")) {
      for (const other of this.#queue) this.#discardPage(other, other.discardedBytes ?? other.held);
      await this.account.take(taken, "next");
    }
    this.#held += taken;
    return this.#fetch(cursor.range, { id: nextId(cursor), inclusive: true }, { prefer: cursor.node, taken });
  }

  /** Discards a page except for its next id, which keeps the range's place in the merge. */
  #discardPage(cursor: RangeCursor, length: number): void {
    const { page, index, held } = cursor;
    this.account.release(held);
    this.#held -= held;
    const rest = { ...page, ids: page.ids.slice(index, index + 1), revs: [], docs: [] };
    Object.assign(cursor, { page: rest, index: 0, held: 0, discardedBytes: length });
  }
}
