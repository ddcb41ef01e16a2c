import type { Env, Place } from "@shardfeed/core";
import type { View } from "@shardfeed/wire";
import type { Router } from "../routing/router.js";
import { type Batch, joinBatches } from "./batch.js";
import { batchBytesMax, type RangeReader } from "./range-reader.js";

/** By range, the rows that a page fetched and did not send. */
export type Leftovers = ReadonlyMap<number, Batch>;

/** One request of a reader that pages. */
export interface Page {
  readonly view: View;
  readonly limit: number;
  readonly readers: ReadonlyMap<number, RangeReader>;
}

/** The batch that follows a leftover. It has none if it failed or was too long to keep. */
interface Sequel {
  readonly fetched: Promise<void>;
  batch?: Batch;
}

/** How many pages one fetch is for. */
const PAGES_AHEAD = 16;
/** Also how long a write through another coordinator can go unnoticed, as it would within one slow response. */
const AGE_MS_MAX = 500;
const QUIET_MS = 50;
const KEPT_MAX = 256;
const KEPT_LENGTH_MAX = 16 * 1024 * 1024;

const shareOf = ({ limit, readers }: Page): number => Math.ceil(limit / readers.size);

/**
 * Spares a reader that pages a request to every range for every page. What a page leaves over is kept under its last
 * token, and is used only while nothing has happened to the range since it was read.
 */
export class ReadAhead {
  readonly #router: Router;
  readonly #env: Env;
  /** Oldest first. */
  readonly #kept = new Map<string, { leftovers: Leftovers; length: number }>();
  /** By the `reached` of the leftover, which stays one object as pages take its rows. */
  readonly #sequels = new WeakMap<Place, Sequel>();
  #length = 0;

  constructor(router: Router, env: Env) {
    this.#router = router;
    this.#env = env;
  }

  /** The first batch of each range, for the page that begins at `token`. */
  begin(token: string, page: Page): Promise<readonly [range: number, batch: Batch]>[] {
    const key = token + JSON.stringify(page.view);
    const leftovers = this.#kept.get(key)?.leftovers;
    this.#drop(key);
    return [...page.readers].map(async ([range, reader]): Promise<[number, Batch]> => {
      const kept = leftovers?.get(range);
      const leftover = kept && this.#isUsable(kept, reader, page) ? kept : undefined;
      const sequel = leftover && this.#sequels.get(leftover.reached);
      if (leftover && sequel && leftover.count <= shareOf(page)) await sequel.fetched;
      const batch = leftover && sequel?.batch ? joinBatches(leftover, sequel.batch) : leftover;
      if (batch && this.#isUsable(batch, reader, page)) return [range, reader.keep(reader.resume(batch), 0, "ahead")];
      const rows = shareOf(page) * (this.#isQuiet(reader) ? PAGES_AHEAD : 1);
      return [range, reader.keep(await reader.begin(rows), 0, "ahead")];
    });
  }

  /** Leftovers that run low are topped up while the reader is busy with the pages between. */
  keep(token: string, page: Page, leftovers: Leftovers): void {
    const key = token + JSON.stringify(page.view);
    this.#drop(key);
    if (leftovers.size === 0) return;
    let length = key.length;
    for (const [range, leftover] of leftovers) {
      const reader = page.readers.get(range) as RangeReader;
      this.#topUp(leftover, reader, shareOf(page) * PAGES_AHEAD);
      length += leftover.rows.length + (this.#sequels.has(leftover.reached) ? sequelLengthMax(reader) : 0);
    }
    this.#kept.set(key, { leftovers, length });
    this.#length += length;
    for (const oldest of this.#kept.keys()) {
      if (this.#kept.size <= KEPT_MAX && this.#length <= KEPT_LENGTH_MAX) break;
      this.#drop(oldest);
    }
  }

  #topUp(leftover: Batch, reader: RangeReader, rows: number): void {
    const isLow = leftover.count < rows / 2 && leftover.rows.length < batchBytesMax(reader.db) / 2;
    if (!isLow || leftover.pending === 0 || this.#sequels.has(leftover.reached) || !this.#isQuiet(reader)) return;
    if (reader.crowded) return;
    const take = (batch: Batch): void => {
      const follows = batch.connection === leftover.connection && batch.rollback === undefined;
      if (follows && batch.rows.length <= sequelLengthMax(reader)) sequel.batch = batch;
    };
    // After a failure the reader fetches for itself, and is told.
    const sequel: Sequel = {
      fetched: reader
        .after(leftover)
        .fetch(rows)
        .then(take, () => undefined),
    };
    this.#sequels.set(leftover.reached, sequel);
  }

  /** Only a node may say that a range has no more, so a last page is not served. */
  #isUsable({ readAt, connection, pending, count }: Batch, { db, range }: RangeReader, { limit }: Page): boolean {
    const isFresh = readAt > Math.max(this.#router.changedAt(db, range), this.#env.now() - AGE_MS_MAX);
    return isFresh && connection.open && (pending > 0 || count > limit);
  }

  /** In a range that is being written to, what was read ahead would only be thrown away. */
  #isQuiet({ db, range }: RangeReader): boolean {
    return this.#router.changedAt(db, range) < this.#env.now() - QUIET_MS;
  }

  #drop(key: string): void {
    this.#length -= this.#kept.get(key)?.length ?? 0;
    this.#kept.delete(key);
  }
}

/** A batch ends with the entry that takes it past its bytes. */
function sequelLengthMax({ db }: RangeReader): number {
  return 1.25 * batchBytesMax(db);
}
