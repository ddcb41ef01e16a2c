import type { DatabaseRecord, Env } from "@shardfeed/core";
import type { Connection, Params, Result, View } from "@shardfeed/wire";
import type { Router } from "../router.js";
import type { Tail } from "./tail.js";

/** Never changed, because several feeds may be reading it. */
export interface Batch extends Result<"scan"> {
  readonly nodeIndex: number;
  readonly connection: Connection;
  /** When it was asked for. */
  readonly readAt: number;
  readonly count: number;
}

export interface RangeSource {
  readonly router: Router;
  readonly env: Env;
  readonly db: DatabaseRecord;
  readonly range: number;
  readonly view: View;
  readonly tail: Tail | undefined;
}

const BATCH_ROWS_MAX = 2000;
/** What a feed's batches may hold, over all its ranges. It has at most two of each. */
const BUFFER_BYTES = 1024 * 1024;
const BATCH_BYTES_MIN = 16 * 1024;

/** Fetches one range of one feed, batch after batch, from whichever copy can serve it. */
export class RangeReader {
  readonly #source: RangeSource;
  #from: Params<"scan">["from"];
  #node: string | undefined;
  #continuing = false;
  #behind = true;
  #woken = false;
  /** The moves of the tail that the last fetch can have seen. */
  #moves = 0;

  constructor(source: RangeSource, from: Params<"scan">["from"], node: string | undefined) {
    this.#source = source;
    this.#from = from;
    this.#node = node;
  }

  /** Whether another fetch may find rows. */
  get hasMore(): boolean {
    return this.#behind || this.#woken;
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
    const { view, tail } = this.#source;
    const limit = Math.min(rows, BATCH_ROWS_MAX);
    const shared = this.#woken && this.#continuing && tail;
    this.#woken = false;
    this.#moves = tail?.moves ?? 0;
    this.#behind = true;
    const batch = await (shared
      ? shared.share(JSON.stringify([this.#from, limit, view]), () => this.#scan(limit))
      : this.#scan(limit));
    this.#continuing = true;
    return this.resume(batch);
  }

  /** Goes on after a batch that begins where this reader is. */
  resume(batch: Batch): Batch {
    this.#from = batch.reached;
    if (!this.#woken) this.#node = batch.connection.peer;
    this.#behind = batch.pending > 0;
    return batch;
  }

  #scan(limit: number): Promise<Batch> {
    const { router, env, db, range, view } = this.#source;
    const bytesMax = Math.max(BATCH_BYTES_MIN, Math.floor(BUFFER_BYTES / db.q));
    const from = this.#from;
    const readAt = env.now();
    return router.send({ db, range, prefer: this.#node, continuing: this.#continuing }, async (connection, to) => {
      const batch = await connection.call("scan", { ...to, from, limit, bytesMax, view });
      return {
        ...batch,
        connection,
        readAt,
        nodeIndex: router.indexOf(db, connection.peer),
        count: batch.runs.reduce((sum, { seqs }) => sum + seqs.length, 0),
      };
    });
  }
}
