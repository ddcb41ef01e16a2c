import type { DatabaseRecord, Env } from "@shardfeed/core";
import type { Order, Params, View } from "@shardfeed/wire";
import type { Router } from "../router.js";
import { type Batch, batchOf } from "./batch.js";
import type { Tail } from "./tail.js";

export interface RangeSource {
  readonly router: Router;
  readonly env: Env;
  readonly db: DatabaseRecord;
  readonly range: number;
  readonly view: View;
  readonly tail: Tail | undefined;
}

const BATCH_ROWS_MAX = 2000;

/** A feed holds at most two batches of each range, so they shrink as the ranges multiply: to 32 KiB at q=256. */
export function batchBytesMax({ q }: DatabaseRecord): number {
  return Math.floor((512 * 1024) / Math.sqrt(q));
}

/** Fetches one range of one feed, batch after batch, from whichever copy can serve it. */
export class RangeReader {
  readonly #source: RangeSource;
  #from: Params<"scan">["from"];
  #node: string | undefined;
  #continuing = false;
  #behind = true;
  #woken = false;
  #adrift = false;
  /** The moves of the tail that the last fetch can have seen. */
  #moves = 0;

  constructor(source: RangeSource, from: Params<"scan">["from"], node: string | undefined) {
    this.#source = source;
    this.#from = from;
    this.#node = node;
  }

  get db(): DatabaseRecord {
    return this.#source.db;
  }

  get range(): number {
    return this.#source.range;
  }

  /** Another reader of the same rows, which begins where `batch` ends. */
  after(batch: Batch): RangeReader {
    return new RangeReader({ ...this.#source, tail: undefined }, batch.reached, batch.connection.peer);
  }

  /** Whether another fetch may find rows. */
  get hasMore(): boolean {
    return this.#behind || this.#woken;
  }

  /** Whether it may yet be rolled back, of which no change to the range would tell it. */
  get adrift(): boolean {
    return this.#adrift;
  }

  recheck(): void {
    this.#woken ||= this.#adrift;
  }

  /** Reads on from the copy that saw the change, because another may not know of it yet. */
  wake(node: string): void {
    this.#woken = true;
    this.#node = node;
  }

  /** Wakes itself if the range has moved without waking it. */
  refresh(): void {
    const { tail } = this.#source;
    if (tail?.node && tail.moves !== this.#moves) this.wake(tail.node);
  }

  /** One at a time. */
  async fetch(rows: number): Promise<Batch> {
    const { db, view, tail } = this.#source;
    const order = { limit: Math.min(rows, BATCH_ROWS_MAX), bytesMax: batchBytesMax(db), view };
    const shared = this.#woken && this.#continuing && tail;
    this.#woken = false;
    this.#moves = tail?.moves ?? 0;
    this.#behind = true;
    const batch = await (shared ? shared.scans.share(this.#from, order, () => this.#scan(order)) : this.#scan(order));
    this.#continuing = true;
    return this.resume(batch);
  }

  /** Goes on after a batch that begins where this reader is. */
  resume(batch: Batch): Batch {
    this.#from = batch.reached;
    if (!this.#woken) this.#node = batch.connection.peer;
    this.#behind = batch.pending > 0;
    this.#adrift = batch.adrift === true;
    return batch;
  }

  #scan(order: Order): Promise<Batch> {
    const { router, env, db, range } = this.#source;
    const from = this.#from;
    const readAt = env.now();
    return router.send({ db, range, prefer: this.#node, continuing: this.#continuing }, async (connection, to) =>
      batchOf(await connection.call("scan", { ...to, from, ...order }), router, db, connection, readAt),
    );
  }
}
