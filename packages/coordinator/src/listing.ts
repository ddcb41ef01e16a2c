/** `_all_docs`: the ranges' listings, merged in the order of their ids. */
import { compareUtf8, type DatabaseRecord } from "@shardfeed/core";
import type { Params, Result } from "@shardfeed/wire";
import { allOf } from "./all-of.js";
import type { Router } from "./router.js";
import type { ListedDocument, Listing, ListOptions } from "./service.js";

const PAGE_ROWS_MAX = 1000;
const PAGE_ROWS_MIN = 10;
const BUFFER_BYTES = 4 * 1024 * 1024;

interface Source {
  readonly range: number;
  readonly node: string;
  readonly page: Result<"list">;
  index: number;
}

export async function listDocuments(router: Router, db: DatabaseRecord, options: ListOptions): Promise<Listing> {
  const { startKey, endKey, inclusiveEnd, descending, includeDocs, conflicts, local } = options;
  let { skip, limit } = options;
  const fetch = (
    range: number,
    from: Params<"list">["from"],
    prefer?: string,
    rowsMin = PAGE_ROWS_MIN,
  ): Promise<Source> =>
    router.send({ db, range, local, prefer, continuing: true }, async (connection, to) => {
      const page = await connection.call("list", {
        ...to,
        from,
        to: endKey === undefined ? undefined : { id: endKey, inclusive: inclusiveEnd },
        limit: Math.min(PAGE_ROWS_MAX, Math.max(rowsMin, skip + limit)),
        bytesMax: Math.floor(BUFFER_BYTES / db.q),
        descending,
        includeDocs,
        conflicts,
        uncounted: options.uncounted,
      });
      return { range, node: connection.peer, page, index: 0 };
    });
  const start = startKey === undefined ? undefined : { id: startKey, inclusive: true };
  const firsts = await allOf(db.placement.map((_, range) => fetch(range, start)));

  /** The sources that have a row to give, the one whose row comes next at the end. */
  const queue: Source[] = [];
  const idOf = ({ page, index }: Source): string => page.ids[index] as string;
  const enqueue = (source: Source): void => {
    const after = queue.findIndex((other) => compareUtf8(idOf(other), idOf(source)) < 0 !== descending);
    queue.splice(after < 0 ? queue.length : after, 0, source);
  };
  const refill = async (spent: Source): Promise<void> => {
    let source = spent;
    while (source.index === source.page.ids.length && source.page.next !== undefined) {
      // A page of nothing but tombstones may be the first of many.
      const rowsMin = source.page.ids.length > 0 ? PAGE_ROWS_MIN : PAGE_ROWS_MAX;
      source = await fetch(source.range, { id: source.page.next, inclusive: false }, source.node, rowsMin);
    }
    if (source.index < source.page.ids.length) enqueue(source);
  };

  async function* pages(): AsyncIterable<ListedDocument[]> {
    if (limit > 0) await allOf(firsts.map(refill));
    let rows: ListedDocument[] = [];
    for (let source = queue.pop(); source && limit > 0; source = queue.pop()) {
      const { page, index } = source;
      if (skip > 0) skip--;
      else {
        rows.push({ id: idOf(source), rev: page.revs[index] as string, doc: page.docs[index] });
        limit--;
      }
      if (++source.index < page.ids.length) enqueue(source);
      else if (limit > 0) {
        yield rows;
        rows = [];
        await refill(source);
      }
    }
    yield rows;
  }

  const total = firsts.reduce((sum, { page }) => sum + page.total, 0);
  const before = firsts.reduce((sum, { page }) => sum + (page.before ?? Number.NaN), 0);
  return { total, offset: Number.isNaN(before) ? null : Math.min(total, before + skip), pages: pages() };
}
