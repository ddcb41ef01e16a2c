/**
 * Spares a paging reader a request to every range for every page. A fetch reads several pages' worth, and the position
 * at which a page ends is cached under its last token, with the rows that it did not send. Those are valid for 0.5 s,
 * or until this coordinator writes.
 */
import type { DatabaseRecord, Env, Place } from "@shardfeed/core";
import type { View } from "@shardfeed/wire";
import { LRUCache } from "lru-cache";
import { allOf } from "../all-of.js";
import type { ReadAccount } from "../routing/read-budget.js";
import type { Router } from "../routing/router.js";
import type { FeedOptions } from "../service.js";
import { type Batch, type FirstBatches, readAtOf } from "./batch.js";
import { firstRange, rowsPerRange, skipsRanges, syncsInOrder } from "./page-share.js";
import type { FeedPosition, Progress } from "./position.js";
import { batchBytesMax, type RangeReader } from "./range-reader.js";

/** One request for a feed, with a reader for each of its ranges. */
export interface Page extends Pick<FeedOptions, "limit" | "seqInterval"> {
  readonly db: DatabaseRecord;
  readonly view: View;
  readonly account: ReadAccount;
  readonly readers: ReadonlyMap<number, RangeReader>;
}

/** A background fetch of the rows that follow a cached batch. `batch` stays unset if it fails or is too long. */
interface Prefetch {
  readonly after: Place;
  readonly done: Promise<void>;
  isOver: boolean;
  batch?: Batch;
}

/** What one page leaves to the next. The prefetches are by range. */
interface Leftovers {
  readonly position: FeedPosition;
  readonly prefetches: Map<number, Prefetch>;
}

/** A page begins with what it may use of the page before, and a first batch of each range that has nothing there. */
export interface Opening {
  readonly inherited: Leftovers | undefined;
  readonly batches: FirstBatches;
}

/** How many pages one fetch reads. */
const PAGES_AHEAD = 16;
/** This also bounds how long a write through another coordinator can go unnoticed, as within one slow response. */
const AGE_MS_MAX = 500;
const QUIET_MS = 50;
const CACHED_PAGES_MAX = 256;
const CACHED_LENGTH_MAX = 16 * 1024 * 1024;
/** About what a cached position takes for each range, beside its rows. */
const RANGE_LENGTH = 1024;
/** A batch ends with the entry that takes it past the bytes requested, so a prefetch may be this much longer. */
const PREFETCH_OVERSHOOT = 1.25;

/** A token does not identify the database, since a restored one takes the tokens of its origin. */
function cacheKey(token: string, { db, view, readers }: Page): string {
  return `${db.uuid} ${readers.size < db.q ? [...readers.keys()] : ""} ${token}${JSON.stringify(view)}`;
}

const prefetchLengthMax = (db: DatabaseRecord): number => PREFETCH_OVERSHOOT * batchBytesMax(db);

export class ReadAhead {
  /** The cache has no `ttl`, which would use the real clock: `#isFresh` checks the age of the rows. */
  readonly #cache = new LRUCache<string, Leftovers>({ max: CACHED_PAGES_MAX, maxSize: CACHED_LENGTH_MAX });

  constructor(
    private readonly router: Pick<Router, "changedAt">,
    private readonly env: Env,
  ) {}

  /** Gets the first rows of each range. Pages are read ahead only for a paging reader, which passes its `token`. */
  async begin(token: string | undefined, page: Page): Promise<Opening> {
    const { db, limit, readers } = page;
    const inherited = token === undefined ? undefined : await this.#take(cacheKey(token, page), page);
    const fetches: Promise<[range: number, batch: Batch]>[] = [];
    for (const [range, reader] of readers) {
      const cached = inherited?.position.progressIn(range);
      if (cached) {
        reader.resume(cached.batch);
        continue;
      }
      const rows = Math.ceil(limit / readers.size) * (token && this.#isQuiet(db, range) ? PAGES_AHEAD : 1);
      const fetched = reader.begin(Math.max(rows, rowsPerRange(limit, readers.size)));
      fetches.push(fetched.then((batch) => [range, reader.keep(batch, 0, "ahead")]));
    }
    return { inherited, batches: await allOf(fetches) };
  }

  /** Caches the position at which a page ended, which must not move again. */
  keep(page: Page, { inherited }: Opening, position: FeedPosition): void {
    const { db, readers } = page;
    const key = cacheKey(position.token, page);
    const leftovers = { position, prefetches: inherited?.prefetches ?? new Map<number, Prefetch>() };
    let [rows, size] = [0, key.length + db.q * RANGE_LENGTH];
    for (const range of readers.keys()) {
      rows += position.left(range);
      size += position.heldBytes(range);
    }
    // Only a reader that has come back in time for cached rows is likely to do so again.
    if (inherited) this.#prefetchLowRanges(leftovers, page, rows);
    const prefetches = leftovers.prefetches.size;
    if (rows + prefetches === 0) return;
    this.#cache.set(key, leftovers, { size: Math.ceil(size + prefetches * prefetchLengthMax(db)) });
  }

  /** Takes a position out of the cache, and charges the page for those of its rows that the page may use. */
  async #take(key: string, page: Page): Promise<Leftovers | undefined> {
    const cached = this.#cache.get(key);
    if (!cached) return undefined;
    this.#cache.delete(key);
    const leftovers = { ...cached, position: cached.position.continued(page.seqInterval, page.limit) };
    await this.#joinPrefetches(leftovers, page);
    // This comes after the waits, during which a range may have changed.
    const bytes = this.#dropUnusable(leftovers.position, page);
    return bytes > 0 && page.account.tryTake(bytes, "ahead") ? leftovers : undefined;
  }

  async #joinPrefetches({ position, prefetches }: Leftovers, { db, limit, readers }: Page): Promise<void> {
    // Where there are many ranges, a page can skip those whose rows are still on their way.
    const neededRows = skipsRanges(limit, readers.size) ? -1 : rowsPerRange(limit, readers.size);
    for (const [range, prefetch] of prefetches) {
      const progress = position.progressIn(range) as Progress;
      const isUseful = prefetch.after === progress.batch.reached && this.#isFresh(progress, db, range, this.env.now());
      if (isUseful && progress.left <= neededRows) await prefetch.done;
      const { batch, isOver } = prefetch;
      // One that has brought nothing stays while the range has rows, so that no page starts it again.
      if (isUseful && !batch && !(isOver && progress.left === 0)) continue;
      prefetches.delete(range);
      if (isUseful && batch && batch.count + progress.left > 0) position.extend(range, batch);
      else if (isUseful) position.drop(range);
    }
  }

  /** Drops the ranges that are stale, or that the page must hear from again. Returns the length of the others. */
  #dropUnusable(position: FeedPosition, { db, limit, readers }: Page): number {
    const now = this.env.now();
    let [rows, bytes] = [0, 0];
    for (const range of readers.keys()) {
      const progress = position.progressIn(range);
      if (progress && this.#isFresh(progress, db, range, now)) rows += progress.left;
      else position.drop(range);
    }
    const mayBeLast = rows <= limit;
    const mayPassRanges = !mayBeLast && skipsRanges(limit, readers.size);
    for (const range of readers.keys()) {
      const progress = position.progressIn(range);
      const isUsedUp = progress?.left === 0 && !mayPassRanges;
      // Only the nodes may say that a feed has no more rows, so its last page is never served from the cache.
      if (progress?.batch.pending === 0 ? mayBeLast : isUsedUp) position.drop(range);
      bytes += position.heldBytes(range);
    }
    return bytes;
  }

  /**
   * Where there are many ranges, only a few are read ahead at a time. Fetching for all would load the nodes in one
   * burst, with more rows than most readers take before they expire.
   */
  #prefetchLowRanges({ position, prefetches }: Leftovers, page: Page, rowsHeld: number): void {
    const { db, view, limit, readers } = page;
    const fetchRows = rowsPerRange(limit, readers.size) * PAGES_AHEAD;
    const rowsMax = skipsRanges(limit, readers.size) ? limit * PAGES_AHEAD : Number.POSITIVE_INFINITY;
    // A first sync takes the ranges in their order, so the rows of the later ones are not yet of any use.
    const inOrder =
      syncsInOrder(limit, readers.size, view.includeDocs) &&
      [...readers.keys()].some((range) => position.isSyncing(range));
    const first = inOrder ? 0 : firstRange(position.passed, limit, db.q);
    let rows = inOrder ? 0 : rowsHeld;
    for (let step = 0; step < db.q && rows + prefetches.size * fetchRows < rowsMax; step++) {
      const range = (first + step) % db.q;
      const progress = position.progressIn(range);
      if (!progress) continue;
      if (inOrder) rows += progress.left;
      if (!isLow(progress, db, fetchRows) || prefetches.get(range)?.after === progress.batch.reached) continue;
      const reader = readers.get(range) as RangeReader;
      if (!reader.source.reads.crowded && this.#isQuiet(db, range))
        prefetches.set(range, startPrefetch(reader, progress.batch, fetchRows));
    }
  }

  #isFresh({ batch, left }: Progress, db: DatabaseRecord, range: number, now: number): boolean {
    const readAt = readAtOf(batch, left);
    return batch.connection.open && readAt > now - AGE_MS_MAX && readAt > this.router.changedAt(db, range);
  }

  /** In a range that is being written to, rows that were read ahead would only be discarded. */
  #isQuiet(db: DatabaseRecord, range: number): boolean {
    return this.router.changedAt(db, range) < this.env.now() - QUIET_MS;
  }
}

/** The next fetch starts once half of a batch is used, so that it arrives while the client reads the other half. */
function isLow({ batch, left, offset }: Progress, db: DatabaseRecord, fetchRows: number): boolean {
  return batch.pending > 0 && left < fetchRows / 2 && batch.rows.length - offset < batchBytesMax(db) / 2;
}

function startPrefetch(reader: RangeReader, cached: Batch, rows: number): Prefetch {
  const settle = (batch: Batch | undefined): void => {
    const follows = batch?.connection === cached.connection && batch.rollback === undefined;
    prefetch.isOver = true;
    if (follows && batch.rows.length <= prefetchLengthMax(reader.source.db)) prefetch.batch = batch;
  };
  // A failure is ignored here. The page that needs the rows fetches them itself, and reports any error.
  const fetched = reader
    .after(cached)
    .fetch(rows)
    .catch(() => undefined);
  const prefetch: Prefetch = { after: cached.reached, done: fetched.then(settle), isOver: false };
  return prefetch;
}
