import { ApiError, type Env, type ReadNeed } from "@shardfeed/core";
import type { ReadAccount } from "../routing/read-budget.js";
import { CROWDED_BYTES, type ReadQueue } from "../routing/read-queue.js";
import type { Feed, FeedEnd, FeedOptions, RowSink } from "../service.js";
import type { Batch } from "./batch.js";
import type { FeedPosition } from "./position.js";
import type { RangeReader } from "./range-reader.js";

interface Lane {
  readonly range: number;
  readonly reader: RangeReader;
  /** A batch that has been read ahead. */
  next: Batch | undefined;
  fetching: boolean;
  /** Whether its last fetch failed. The other ranges then do not wait for it. */
  failing: boolean;
  /** Set while a live feed waits to try an unavailable range again. */
  cancelRetry: (() => void) | undefined;
}

export interface FeedParts {
  readonly env: Env;
  readonly reads: ReadQueue;
  readonly account: ReadAccount;
  readonly options: FeedOptions;
  readonly readers: ReadonlyMap<number, RangeReader>;
  readonly position: FeedPosition;
  readonly rollback: Feed["rollback"];
  release(): void;
}

const READ_LENGTH_MAX = 256 * 1024;
const RETRY_MS = 500;
const RECHECK_MS = 1000;

/** Merges the ranges' batches into one feed, taking from each in turn. */
export class MergedFeed implements Feed {
  readonly rollback: Feed["rollback"];
  ended: FeedEnd | undefined;
  readonly #parts: FeedParts;
  readonly #lanes: Lane[];
  #remaining: number;
  #turn: number;
  /** The batches that the last `read` finished. They count as held until the caller comes back for more. */
  #givenBytes = 0;
  #failure: unknown;
  #resume: (() => void) | undefined;
  #cancelRecheck: (() => void) | undefined;

  constructor(parts: FeedParts) {
    this.#parts = parts;
    this.rollback = parts.rollback;
    this.#lanes = [...parts.readers].map(([range, reader]) => ({
      range,
      reader,
      next: undefined,
      fetching: false,
      failing: false,
      cancelRetry: undefined,
    }));
    this.#remaining = parts.options.limit;
    // Successive pages begin with different ranges, so that even `limit=1` starves none.
    this.#turn = Number.parseInt(parts.position.token, 10) % this.#lanes.length;
    if (this.#remaining === 0) this.ended = "limit";
  }

  async read(sink: RowSink): Promise<boolean> {
    const { position, options, account, reads } = this.#parts;
    account.give(this.#givenBytes);
    this.#givenBytes = 0;
    for (;;) {
      if (this.ended) return false;
      if (this.#failure) throw this.#failure;
      const active = this.#refill();
      if (active.length === 0) {
        reads.forgive(account);
        return false;
      }
      const ready = active.filter((lane) => position.left(lane.range) > 0).length;
      // A cut-off page waits for every range, so that the quickest node does not fill it.
      const fair = Number.isFinite(this.#remaining) && !options.live;
      const isAwaited = ({ range, fetching, next }: Lane): boolean =>
        position.left(range) === 0 && (fetching || !!next);
      if (ready > 0 && !(fair && active.some(isAwaited))) {
        this.#takeTurns(Math.max(1, Math.floor(this.#remaining / active.length)), sink);
        return !this.ended;
      }
      await this.#change();
    }
  }

  async wait(): Promise<void> {
    if (!this.ended && this.#lanes.some(({ reader }) => reader.adrift))
      this.#cancelRecheck ??= this.#parts.env.after(RECHECK_MS, () => this.#recheck());
    while (!this.ended && !this.#failure && !this.#lanes.some((lane) => this.#isActive(lane))) await this.#change();
  }

  /** A range may have more. */
  nudge(): void {
    const resume = this.#resume;
    this.#resume = undefined;
    resume?.();
  }

  refresh(): boolean {
    for (const { reader } of this.#lanes) reader.refresh();
    this.nudge();
    return this.#lanes.some((lane) => this.#isActive(lane));
  }

  get consistent(): boolean {
    return this.#lanes.every(({ range }) => this.#parts.position.isConsistent(range));
  }

  lastSeq(): string {
    return this.#parts.position.token;
  }

  pending(): number {
    const unread = this.#lanes.filter((lane) => lane.cancelRetry || lane.next?.count).length;
    const cutShort = this.ended === "rollback" || this.ended === "trimmed";
    return Math.max(this.#parts.position.pending, unread, Number(cutShort));
  }

  close(): void {
    this.end("closed");
  }

  end(cause: FeedEnd): void {
    this.ended ??= cause;
    for (const lane of this.#lanes) lane.cancelRetry?.();
    this.#cancelRecheck?.();
    this.#parts.release();
    this.nudge();
  }

  #recheck(): void {
    this.#cancelRecheck = undefined;
    for (const { reader } of this.#lanes) reader.recheck();
    this.nudge();
  }

  #change(): Promise<void> {
    const earlier = this.#resume;
    return new Promise((resolve) => {
      this.#resume = () => {
        earlier?.();
        resolve();
      };
    });
  }

  #isActive({ range, reader, next, fetching, cancelRetry }: Lane): boolean {
    return this.#parts.position.left(range) > 0 || !!next || fetching || (reader.hasMore && !cancelRetry);
  }

  /** Moves spent lanes on to their next batch, fetches ahead, and returns the lanes that have or may get rows. */
  #refill(): Lane[] {
    const { position, account, reads } = this.#parts;
    for (const lane of this.#lanes) {
      if (!lane.next || position.left(lane.range) > 0) continue;
      position.begin(lane.range, lane.next);
      lane.next = undefined;
    }
    const first = this.#turn;
    const active = [...this.#lanes.slice(first), ...this.#lanes.slice(0, first)].filter((lane) => this.#isActive(lane));
    const share = Math.ceil(this.#remaining / active.length);
    let isIdle = !active.some(({ range, fetching, failing }) => (fetching && !failing) || position.left(range) > 0);
    for (const lane of active) {
      const wanted = share - position.left(lane.range);
      if (wanted <= 0 || lane.next || lane.fetching || lane.cancelRetry || !lane.reader.hasMore) continue;
      const bytes = lane.reader.expectedBytes;
      // Only a feed that holds nothing waits for room, so no two wait for each other.
      if (isIdle) void this.#fetch(lane, wanted, bytes, "next");
      else if (bytes === 0 || (!reads.crowded && account.tryTake(bytes, "ahead")))
        void this.#fetch(lane, wanted, bytes, "ahead");
      isIdle &&= lane.failing;
    }
    return active;
  }

  /** For a batch that is read ahead, `bytes` have been taken from the account. */
  async #fetch(lane: Lane, rows: number, bytes: number, need: ReadNeed): Promise<void> {
    const { account } = this.#parts;
    const { reader } = lane;
    lane.fetching = true;
    try {
      if (need === "next" && !account.tryTake(bytes, need)) await account.take(bytes, need);
      const fetched = await reader.fetch(rows).catch((error) => {
        account.give(bytes);
        throw error;
      });
      lane.failing = false;
      const batch = reader.keep(fetched, bytes, need);
      if (batch.rollback === undefined) lane.next = batch;
      else this.end("rollback");
    } catch (error) {
      lane.failing = true;
      this.#failed(lane, error);
    }
    lane.fetching = false;
    this.nudge();
  }

  #failed(lane: Lane, error: unknown): void {
    const { env, options } = this.#parts;
    const code = error instanceof ApiError ? error.code : undefined;
    if (code === "since_trimmed") this.end("trimmed");
    else if ((code !== "service_unavailable" && code !== "too_many_requests") || !options.live) this.#failure = error;
    else if (!this.ended) {
      lane.cancelRetry = env.after(RETRY_MS, () => {
        lane.cancelRetry = undefined;
        this.nudge();
      });
    }
  }

  #takeTurns(share: number, sink: RowSink): void {
    const { position, account, reads } = this.#parts;
    const lengthMax = Math.min(reads.crowded ? CROWDED_BYTES : READ_LENGTH_MAX, account.allowance);
    let length = 0;
    let next = this.#turn;
    for (let turns = 0; turns < this.#lanes.length && length < lengthMax && this.#remaining > 0; turns++) {
      const { range } = this.#lanes[next] as Lane;
      next = (next + 1) % this.#lanes.length;
      const left = position.left(range);
      if (left === 0) continue;
      const held = position.heldBytes(range);
      length += position.take(range, Math.min(share, left, this.#remaining), lengthMax, sink);
      this.#remaining -= left - position.left(range);
      this.#givenBytes += held - position.heldBytes(range);
      // The range after it is also the first to be fetched, when there is room for only one.
      this.#turn = next;
    }
    if (this.#remaining === 0) this.end("limit");
  }
}
