/** Fetches one range of one feed, batch after batch, from whichever copy can serve it. */
import type { DatabaseRecord, Env, ReadNeed } from "@shardfeed/core";
import type { Params, ScanRequest, View } from "@shardfeed/wire";
import { internalAccount, type ReadAccount } from "../routing/read-budget.js";
import { CROWDED_BYTES, type ReadQueue } from "../routing/read-queue.js";
import type { Router } from "../routing/router.js";
import { type Batch, toBatch, withoutRows } from "./batch.js";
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
/** A row is mostly a quarter of its entry or less. A scan of rows alone may read that much more, within these limits. */
const READ_BYTES = { perRowByte: 4, perRow: 1024, max: 256 * 1024 };
/** Looking up one channel costs a node about as much as sending this many bytes. */
const CHANNEL_EFFORT = 1024;
/** A filter may read much and return nothing. Each scan is charged this, so that it does not stay a light reader. */
const FILTER_EFFORT = 16 * 1024;

/** A feed holds at most two batches of each range, so they shrink as the ranges multiply: to 32 KiB at q=256. */
export function batchBytesMax({ q }: DatabaseRecord): number {
  return Math.floor((512 * 1024) / Math.sqrt(q));
}

export class RangeReader {
  /** The reader's place has positions that the copy lacks. It may yet be rolled back, with no change to wake it. */
  hasUnknownPositions = false;
  #hasFetched = false;
  #isBehind = true;
  #isWoken = false;
  /** The tail's count of changes when the last fetch began. */
  #changesSeen = 0;
  /** The length of the last batch if there was no room for it, and otherwise 0. */
  #discardedBytes = 0;

  constructor(
    readonly source: RangeSource,
    private from: Params<"scan">["from"],
    private node: string | undefined,
  ) {}

  /** A second reader of the same rows that begins where `batch` ends. No response is charged for what it reads. */
  after(batch: Batch): RangeReader {
    const source = { ...this.source, tail: undefined, account: internalAccount(this.source.env) };
    return new RangeReader(source, batch.reached, batch.connection.peer);
  }

  /** How many bytes to ask for in the next batch. */
  get batchBytes(): number {
    const { db, account, reads } = this.source;
    return Math.min(batchBytesMax(db), reads.crowded ? CROWDED_BYTES : account.allowance);
  }

  /** The room that the next batch will probably need. After catching up, batches are mostly tiny and count as 0. */
  get expectedBytes(): number {
    return this.#isBehind ? Math.max(this.#discardedBytes || this.source.account.oversize, this.batchBytes) : 0;
  }

  /** Whether another fetch may find rows. */
  get hasMore(): boolean {
    return this.#isBehind || this.#isWoken;
  }

  /** Makes a reader with unknown positions scan again, to learn whether they are lost. */
  recheck(): void {
    this.#isWoken ||= this.hasUnknownPositions;
  }

  /** Makes the next fetch go to the copy that saw a change, because another copy may not have the change yet. */
  wake(node: string): void {
    this.#isWoken = true;
    this.node = node;
  }

  /** Wakes the reader if the range has had changes that did not wake it, such as those in other channels. */
  refresh(): void {
    const { tail } = this.source;
    if (tail?.node && tail.changes !== this.#changesSeen) this.wake(tail.node);
  }

  /** Fetches the first batch, which every range must give before the feed opens. It may be short, or have no rows. */
  begin(rows: number): Promise<Batch> {
    const { db, view, account, reads } = this.source;
    const share = Math.max(BATCH_BYTES_MIN, Math.floor((reads.crowded ? CROWDED_BYTES : account.allowance) / db.q));
    const bytesMax = Math.min(share, this.batchBytes);
    // Skip documents that may be discarded: in a crowd, as their size is unknown, or when they are known not to fit.
    const skipRows = (): boolean => view.includeDocs && (reads.crowded || !account.hasRoom(account.oversize, "ahead"));
    return this.fetch(rows, bytesMax, skipRows);
  }

  /** Only one fetch may run at a time. `skipRows` is called as the scan is sent, and true makes it return no rows. */
  async fetch(rows: number, bytesMax = this.batchBytes, skipRows?: () => boolean): Promise<Batch> {
    const { view, tail } = this.source;
    const request = { limit: Math.min(rows, BATCH_ROWS_MAX), bytesMax, view };
    const shared = this.#isWoken && this.#hasFetched && tail;
    this.#isWoken = false;
    this.#changesSeen = tail?.changes ?? 0;
    this.#isBehind = true;
    const scan = (): Promise<Batch> => this.#scan(request, !!shared, skipRows);
    const batch = await (shared ? shared.scans.share(this.from, request, scan) : scan());
    this.#hasFetched = true;
    return this.resume(batch);
  }

  /** Charges the account for the latest batch in place of `taken`. Rows that do not fit are left to be read again. */
  keep(batch: Batch, taken: number, need: ReadNeed): Batch {
    const isKept = this.source.account.exchange(taken, batch.rows.length, need);
    this.#discardedBytes = isKept ? 0 : batch.rows.length;
    return isKept ? batch : this.resume(withoutRows(batch));
  }

  /** Moves the reader to the end of a batch that begins at the reader's place. */
  resume(batch: Batch): Batch {
    this.from = batch.reached;
    if (!this.#isWoken) this.node = batch.connection.peer;
    this.#isBehind = batch.pending > 0;
    // Release 0.1.0 fixed `adrift` as this member's name in a message.
    this.hasUnknownPositions = batch.adrift === true;
    return batch;
  }

  /** With many ranges the batches are short, and each would otherwise bring only a fraction of the rows that fit. */
  #readBytesMax({ limit, bytesMax, view }: ScanRequest): number | undefined {
    if (view.includeDocs || view.filter || view.channels || view.change || this.source.reads.crowded) return undefined;
    const bytes = Math.min(READ_BYTES.perRowByte * bytesMax, READ_BYTES.perRow * limit, READ_BYTES.max);
    return bytes > bytesMax ? bytes : undefined;
  }

  #scan(request: ScanRequest, shared: boolean, skipRows?: () => boolean): Promise<Batch> {
    const { router, reads, account, env, db, range, view } = this.source;
    const from = this.from;
    const readAt = env.now();
    const readBytesMax = shared ? undefined : this.#readBytesMax(request);
    return reads.send({
      account,
      shared,
      target: { db, range, intent: { kind: this.#hasFetched ? "continue" : "resume", node: this.node } },
      bytes: readBytesMax ?? request.bytesMax,
      unbounded: view.includeDocs,
      kind: view.filter ? "filter" : "scan",
      effort: (view.channels?.length ?? 0) * CHANNEL_EFFORT + (view.filter && !shared ? FILTER_EFFORT : 0),
      lengthOf: ({ rows }) => rows.length,
      attempt: async (connection, { copy, route }): Promise<Batch> => {
        const limit = skipRows?.() ? 0 : request.limit;
        const params = { copy, route, from, limit, bytesMax: request.bytesMax, view, readBytesMax };
        return toBatch(await connection.call("scan", params), router, db, connection, readAt);
      },
    });
  }
}
