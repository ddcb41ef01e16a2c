/**
 * Spares a paging reader a request to every range for every page. A fetch reads several pages' worth, and the rows that
 * a page did not send are cached under its last token. They last 0.5 s, or until this coordinator writes.
 */
import type { Env, Place } from "@shardfeed/core";
import type { View } from "@shardfeed/wire";
import { LRUCache } from "lru-cache";
import { allOf } from "../all-of.js";
import type { Router } from "../routing/router.js";
import { type Batch, joinBatches } from "./batch.js";
import { rowsPerRange } from "./page-share.js";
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

const cacheKey = (token: string, { view }: Page): string => token + JSON.stringify(view);
const prefetchLengthMax = ({ source }: RangeReader): number => PREFETCH_OVERSHOOT * batchBytesMax(source.db);

export class ReadAhead {
  /** Unsent rows by range. The cache has no `ttl`, which would use the real clock: `#isFresh` checks their age. */
  readonly #cache = new LRUCache<string, Map<number, Batch>>({ max: CACHED_PAGES_MAX, maxSize: CACHED_LENGTH_MAX });
  /** The key is the `reached` of a cached batch, which stays the same object while pages take the batch's rows. */
  readonly #prefetches = new WeakMap<Place, Prefetch>();

  constructor(
    private readonly router: Pick<Router, "changedAt">,
    private readonly env: Env,
  ) {}

  /** Gets the first batch of each range. Pages are read ahead only for a paging reader, which passes its `token`. */
  async begin(token: string | undefined, page: Page): Promise<[range: number, batch: Batch][]> {
    const { limit, readers } = page;
    const cached = token === undefined ? undefined : await this.#take(cacheKey(token, page), page);
    const batches = new Map<number, Batch>();
    const fetches: Promise<void>[] = [];
    for (const [range, reader] of readers) {
      const keep = (batch: Batch): void => void batches.set(range, reader.keep(batch, 0, "ahead"));
      const batch = cached?.get(range);
      const rows = Math.ceil(limit / readers.size) * (token && this.#isQuiet(reader) ? PAGES_AHEAD : 1);
      if (batch) keep(reader.resume(batch));
      else fetches.push(reader.begin(Math.max(rows, rowsPerRange(limit, readers.size))).then(keep));
    }
    // `#take` counted on all the cached rows. If some found no room, this page could be the last after all.
    if ([...batches].some(([range, batch]) => batch !== cached?.get(range)))
      for (const [range, { connection }] of batches) readers.get(range)?.wake(connection.peer);
    await allOf(fetches);
    return [...readers.keys()].map((range) => [range, batches.get(range) as Batch]);
  }

  /** Takes out of the cache the batches that a page may use, each joined with what has been prefetched behind it. */
  async #take(key: string, { limit, readers }: Page): Promise<Map<number, Batch> | undefined> {
    const cached = this.#cache.get(key);
    if (!cached) return undefined;
    this.#cache.delete(key);
    for (const [range, batch] of cached) {
      const prefetch = this.#prefetches.get(batch.reached);
      const isNeeded = batch.count <= rowsPerRange(limit, readers.size);
      if (prefetch && isNeeded && this.#isFresh(batch, readers.get(range))) await prefetch.done;
      if (prefetch?.batch) cached.set(range, joinBatches(batch, prefetch.batch));
    }
    let rows = 0;
    // This comes after the waits, during which a range may have changed.
    for (const [range, batch] of cached) {
      if (this.#isFresh(batch, readers.get(range))) rows += batch.count;
      else cached.delete(range);
    }
    // Only the nodes may say that a feed has no more rows, so its last page is never served from the cache.
    if (rows <= limit) for (const [range, { pending }] of cached) if (pending === 0) cached.delete(range);
    return cached;
  }

  /** Caches the rows that a page did not send, under the page's last token. */
  keep(token: string, page: Page, unsent: Map<number, Batch>): void {
    const key = cacheKey(token, page);
    this.#cache.delete(key);
    if (![...unsent.values()].some(({ count }) => count > 0)) return;
    let size = key.length;
    for (const [range, batch] of unsent) {
      const reader = page.readers.get(range) as RangeReader;
      this.#prefetchIfLow(batch, reader, page);
      size += batch.rows.length + (this.#prefetches.has(batch.reached) ? prefetchLengthMax(reader) : 0);
    }
    this.#cache.set(key, unsent, { size: Math.ceil(size) });
  }

  /** Starts the next fetch once half of a batch is used, so that it arrives while the client reads the other half. */
  #prefetchIfLow(cached: Batch, reader: RangeReader, { limit, readers }: Page): void {
    const { db, reads } = reader.source;
    const isLow =
      cached.count < (limit / readers.size) * (PAGES_AHEAD / 2) && cached.rows.length < batchBytesMax(db) / 2;
    if (!isLow || cached.pending === 0 || this.#prefetches.has(cached.reached)) return;
    if (reads.crowded || !this.#isQuiet(reader)) return;
    const accept = (batch: Batch): void => {
      const follows = batch.connection === cached.connection && batch.rollback === undefined;
      if (follows && batch.rows.length <= prefetchLengthMax(reader)) prefetch.batch = batch;
    };
    const fetched = reader.after(cached).fetch(rowsPerRange(limit, readers.size) * PAGES_AHEAD);
    // A failure is ignored here. The page that needs the rows fetches them itself, and reports any error.
    const prefetch: Prefetch = { done: fetched.then(accept, () => undefined) };
    this.#prefetches.set(cached.reached, prefetch);
  }

  /** A range has no `reader` if the page that left the batch was of other ranges than this one is. */
  #isFresh({ readAt, connection }: Batch, reader: RangeReader | undefined): boolean {
    if (!reader || !connection.open) return false;
    return readAt > Math.max(this.router.changedAt(reader.source.db, reader.source.range), this.env.now() - AGE_MS_MAX);
  }

  /** In a range that is being written to, rows that were read ahead would only be discarded. */
  #isQuiet({ source }: RangeReader): boolean {
    return this.router.changedAt(source.db, source.range) < this.env.now() - QUIET_MS;
  }
}
