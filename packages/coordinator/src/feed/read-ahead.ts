/**
 * Spares a paging reader a request to every range for every page. A fetch reads several pages' worth, and the rows that
 * a page did not send are cached under its last token. They last 0.5 s, or until this coordinator writes.
 */
import type { Env, Place } from "@shardfeed/core";
import type { View } from "@shardfeed/wire";
import { LRUCache } from "lru-cache";
import type { Router } from "../routing/router.js";
import { type Batch, joinBatches } from "./batch.js";
import { batchBytesMax, type RangeReader } from "./range-reader.js";

/** One request for a feed, with a reader for each of its ranges. */
export interface Page {
  readonly view: View;
  readonly limit: number;
  readonly readers: ReadonlyMap<number, RangeReader>;
}

/** A background fetch of the rows that follow a cached batch. `batch` stays unset if it fails or is too long. */
interface Prefetch {
  readonly done: Promise<void>;
  batch?: Batch;
}

/** How many pages one fetch reads. */
const PAGES_AHEAD = 16;
/** This also bounds how long a write through another coordinator can go unnoticed, as within one slow response. */
const AGE_MS_MAX = 500;
const QUIET_MS = 50;
const CACHED_PAGES_MAX = 256;
const CACHED_LENGTH_MAX = 16 * 1024 * 1024;
/** A batch ends with the entry that takes it past the bytes requested, so a prefetch may be this much longer. */
const PREFETCH_OVERSHOOT = 1.25;

const rowsPerRange = ({ limit, readers }: Page): number => Math.ceil(limit / readers.size);
const cacheKey = (token: string, { view }: Page): string => token + JSON.stringify(view);
const prefetchLengthMax = ({ source }: RangeReader): number => PREFETCH_OVERSHOOT * batchBytesMax(source.db);

export class ReadAhead {
  /** Unsent rows by range. The cache has no `ttl`, which would use the real clock: `#isUsable` checks their age. */
  readonly #cache = new LRUCache<string, Map<number, Batch>>({ max: CACHED_PAGES_MAX, maxSize: CACHED_LENGTH_MAX });
  /** The key is the `reached` of a cached batch, which stays the same object while pages take the batch's rows. */
  readonly #prefetches = new WeakMap<Place, Prefetch>();

  constructor(
    private readonly router: Pick<Router, "changedAt">,
    private readonly env: Env,
  ) {}

  /** Gets the first batch of each range. Pages are read ahead only for a paging reader, which passes its `token`. */
  begin(token: string | undefined, page: Page): Promise<readonly [range: number, batch: Batch]>[] {
    const key = token && cacheKey(token, page);
    const cached = key ? this.#cache.get(key) : undefined;
    if (key) this.#cache.delete(key);
    const rows = rowsPerRange(page);
    return [...page.readers].map(async ([range, reader]): Promise<[number, Batch]> => {
      const ifUsable = (batch?: Batch): Batch | undefined =>
        batch && this.#isUsable(batch, reader, page) ? batch : undefined;
      let batch = ifUsable(cached?.get(range));
      const prefetch = batch && this.#prefetches.get(batch.reached);
      if (batch && prefetch) {
        if (batch.count <= rows) await prefetch.done;
        // The range may have changed during the wait, and the joined batch may turn out to be the last.
        batch = ifUsable(prefetch.batch ? joinBatches(batch, prefetch.batch) : batch);
      }
      const pages = key && this.#isQuiet(reader) ? PAGES_AHEAD : 1;
      return [range, reader.keep(batch ? reader.resume(batch) : await reader.begin(rows * pages), 0, "ahead")];
    });
  }

  /** Caches the rows that a page did not send, under the page's last token. */
  keep(token: string, page: Page, unsent: Map<number, Batch>): void {
    const key = cacheKey(token, page);
    this.#cache.delete(key);
    if (unsent.size === 0) return;
    let size = key.length;
    for (const [range, batch] of unsent) {
      const reader = page.readers.get(range) as RangeReader;
      this.#prefetchIfLow(batch, reader, rowsPerRange(page) * PAGES_AHEAD);
      size += batch.rows.length + (this.#prefetches.has(batch.reached) ? prefetchLengthMax(reader) : 0);
    }
    this.#cache.set(key, unsent, { size: Math.ceil(size) });
  }

  /** Starts the next fetch once half of a batch is used, so that it arrives while the client reads the other half. */
  #prefetchIfLow(cached: Batch, reader: RangeReader, rows: number): void {
    const { db, reads } = reader.source;
    const isLow = cached.count < rows / 2 && cached.rows.length < batchBytesMax(db) / 2;
    if (!isLow || cached.pending === 0 || this.#prefetches.has(cached.reached)) return;
    if (reads.crowded || !this.#isQuiet(reader)) return;
    const accept = (batch: Batch): void => {
      const follows = batch.connection === cached.connection && batch.rollback === undefined;
      if (follows && batch.rows.length <= prefetchLengthMax(reader)) prefetch.batch = batch;
    };
    const fetched = reader.after(cached).fetch(rows);
    // A failure is ignored here. The page that needs the rows fetches them itself, and reports any error.
    const prefetch: Prefetch = { done: fetched.then(accept, () => undefined) };
    this.#prefetches.set(cached.reached, prefetch);
  }

  /** Only a node may say that a range has no more rows, so a range's last page is never served from the cache. */
  #isUsable({ readAt, connection, pending, count }: Batch, { source }: RangeReader, { limit }: Page): boolean {
    const isFresh = readAt > Math.max(this.router.changedAt(source.db, source.range), this.env.now() - AGE_MS_MAX);
    return isFresh && connection.open && (pending > 0 || count > limit);
  }

  /** In a range that is being written to, rows that were read ahead would only be discarded. */
  #isQuiet({ source }: RangeReader): boolean {
    return this.router.changedAt(source.db, source.range) < this.env.now() - QUIET_MS;
  }
}
