import type { DatabaseRecord, Env, ReadNeed } from "@shardfeed/core";
import type { Params, ScanRequest, View } from "@shardfeed/wire";
import { ownAccount, type ReadAccount } from "../routing/read-budget.js";
import { CROWDED_BYTES, type ReadQueue } from "../routing/read-queue.js";
import type { Router } from "../routing/router.js";
import { type Batch, batchOf, withoutRows } from "./batch.js";
import type { Tail } from "./tail.js";

export interface RangeSource {
  readonly router: Router;
  readonly reads: ReadQueue;
  readonly account: ReadAccount;
  readonly env: Env;
  readonly db: DatabaseRecord;
  readonly range: number;
  readonly view: View;
  readonly tail: Tail | undefined;
}

const BATCH_ROWS_MAX = 2000;
const BATCH_BYTES_MIN = 1024;
/** Looking a channel up costs a node about as much as sending this much. */
const CHANNEL_EFFORT = 1024;
/** A filter may read much and find nothing, and must not pass for a light reader for ever. */
const FILTER_EFFORT = 16 * 1024;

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
  /** The length of the last batch, if there was no room for it. */
  #dropped = 0;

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
    const source = { ...this.#source, tail: undefined, account: ownAccount(this.#source.env) };
    return new RangeReader(source, batch.reached, batch.connection.peer);
  }

  get crowded(): boolean {
    return this.#source.reads.crowded;
  }

  /** How long a batch to ask for now. */
  get batchBytes(): number {
    const { db, account } = this.#source;
    return Math.min(batchBytesMax(db), this.crowded ? CROWDED_BYTES : account.allowance);
  }

  /** What the next batch will probably take. It is 0 for a reader that had caught up, whose next is mostly tiny. */
  get expectedBytes(): number {
    return this.#behind ? Math.max(this.#dropped || this.#source.account.oversize, this.batchBytes) : 0;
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

  /** The first batch, which every range must give before the feed opens. It may be short, or have no rows. */
  begin(rows: number): Promise<Batch> {
    const { db, view, account } = this.#source;
    const share = Math.max(BATCH_BYTES_MIN, Math.floor((this.crowded ? CROWDED_BYTES : account.allowance) / db.q));
    const bytesMax = Math.min(share, this.batchBytes);
    // Documents are not fetched in vain: in a crowd before their size is known, or when they are known not to fit.
    const isBare = (): boolean => view.includeDocs && (this.crowded || !account.hasRoom(account.oversize, "ahead"));
    return this.fetch(rows, bytesMax, isBare);
  }

  /** One at a time. `isBare` is asked when the scan's turn has come, and has it bring no rows. */
  async fetch(rows: number, bytesMax = this.batchBytes, isBare?: () => boolean): Promise<Batch> {
    const { view, tail } = this.#source;
    const order = { limit: Math.min(rows, BATCH_ROWS_MAX), bytesMax, view };
    const shared = this.#woken && this.#continuing && tail;
    this.#woken = false;
    this.#moves = tail?.moves ?? 0;
    this.#behind = true;
    const scan = (): Promise<Batch> => this.#scan(order, !!shared, isBare);
    const batch = await (shared ? shared.scans.share(this.#from, order, scan) : scan());
    this.#continuing = true;
    return this.resume(batch);
  }

  /** Pays for the latest batch with what was `taken` for it. If it does not fit, its rows are left to be read again. */
  keep(batch: Batch, taken: number, need: ReadNeed): Batch {
    const isKept = this.#source.account.settle(taken, batch.rows.length, need);
    this.#dropped = isKept ? 0 : batch.rows.length;
    return isKept ? batch : this.resume(withoutRows(batch));
  }

  /** Goes on after a batch that begins where this reader is. */
  resume(batch: Batch): Batch {
    this.#from = batch.reached;
    if (!this.#woken) this.#node = batch.connection.peer;
    this.#behind = batch.pending > 0;
    this.#adrift = batch.adrift === true;
    return batch;
  }

  #scan(order: ScanRequest, shared: boolean, isBare?: () => boolean): Promise<Batch> {
    const { router, reads, account, env, db, range, view } = this.#source;
    const from = this.#from;
    const readAt = env.now();
    return reads.send({
      account,
      shared,
      target: { db, range, prefer: this.#node, continuing: this.#continuing },
      bytes: order.bytesMax,
      unbounded: view.includeDocs,
      kind: view.filter ? "filter" : "scan",
      effort: (view.channels?.length ?? 0) * CHANNEL_EFFORT + (view.filter && !shared ? FILTER_EFFORT : 0),
      lengthOf: ({ rows }) => rows.length,
      attempt: async (connection, to): Promise<Batch> => {
        const limit = isBare?.() ? 0 : order.limit;
        return batchOf(await connection.call("scan", { ...to, from, ...order, limit }), router, db, connection, readAt);
      },
    });
  }
}
