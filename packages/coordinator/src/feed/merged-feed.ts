/** Merges the batches of a database's ranges into one feed: round-robin, or in order as `syncsInOrder` says. */
import { ApiError, type Env, type ReadNeed } from "@shardfeed/core";
import type { ReadAccount } from "../routing/read-budget.js";
import { CROWDED_BYTES, type ReadQueue } from "../routing/read-queue.js";
import type { Feed, FeedEnd, FeedOptions, RowSink } from "../service.js";
import type { Batch } from "./batch.js";
import { firstRange, runMin, syncsInOrder } from "./page-share.js";
import type { FeedPosition } from "./position.js";
import type { RangeReader } from "./range-reader.js";

interface RangeState {
  readonly range: number;
  readonly reader: RangeReader;
  /** The batch after the current one, if it has been read ahead. */
  next?: Batch | undefined;
  fetching: boolean;
  /** Whether the last fetch failed. The other ranges then do not wait for this one. */
  failing: boolean;
}

/** A feed's reader for each of its ranges, and how far it has got in them. */
export interface Lanes {
  readonly readers: ReadonlyMap<number, RangeReader>;
  readonly position: FeedPosition;
}

export interface FeedParts {
  readonly env: Env;
  readonly reads: ReadQueue;
  readonly account: ReadAccount;
  readonly options: FeedOptions;
  readonly rollback: Feed["rollback"];
  release(): void;
}

/** V8 takes fresh pages from the system for each string above 128 KiB, which costs more than the text's own handling. */
const READ_LENGTH_MAX = 96 * 1024;
const RETRY_MS = 500;
const RECHECK_MS = 1000;
const REVISIT_AGE_MS = 1000;

function statesOf(readers: Lanes["readers"]): RangeState[] {
  return [...readers].map(([range, reader]) => ({ range, reader, fetching: false, failing: false }));
}

export class MergedFeed implements Feed {
  readonly rollback: Feed["rollback"];
  ended: FeedEnd | undefined;
  #ranges: RangeState[];
  #position: FeedPosition;
  #remaining: number;
  #nextRange: number;
  readonly #runMin: number;
  readonly #syncsInOrder: boolean;
  #hasRevisited = false;
  /** The length of the batches that the last `read` finished. They count as held until the next `read`. */
  #emittedBytes = 0;
  #error: unknown;
  #isAbandoned = false;
  readonly #waiters: (() => void)[] = [];
  /** A live feed has a timer for each unavailable range that it will retry, and one to recheck unknown positions. */
  readonly #timers = new Map<RangeState | "recheck", () => void>();

  constructor(
    private readonly parts: FeedParts,
    { readers, position }: Lanes,
  ) {
    this.rollback = parts.rollback;
    this.#ranges = statesOf(readers);
    this.#position = position;
    this.#remaining = parts.options.limit;
    this.#runMin = runMin(this.#remaining, this.#ranges.length);
    this.#syncsInOrder = syncsInOrder(this.#remaining, this.#ranges.length, parts.options.includeDocs);
    this.#nextRange = firstRange(position.passed, this.#remaining, this.#ranges.length);
    if (this.#remaining === 0) this.ended = "limit";
  }

  /** Goes on with the children of its ranges, as a reader would that came back with the last row's token. */
  split({ readers, position }: Lanes): void {
    this.#dropBatches();
    this.#ranges = statesOf(readers);
    this.#position = position;
    this.notify();
  }

  /** Closes the feed while its response goes on, so the account must get back all that the feed was charged. */
  abandon(): void {
    this.#dropBatches();
    this.parts.account.release(this.#emittedBytes);
    this.#emittedBytes = 0;
    this.#isAbandoned = true;
    this.close();
  }

  async read(sink: RowSink): Promise<boolean> {
    const { options, account, reads } = this.parts;
    account.release(this.#emittedBytes);
    this.#emittedBytes = 0;
    for (;;) {
      if (this.ended) return false;
      if (this.#error) throw this.#error;
      const atHand = this.#rangesAtHand();
      if (atHand > 0) {
        this.#emitRows(Math.max(this.#runMin, Math.ceil(this.#remaining / atHand)), sink);
        return !this.ended;
      }
      const position = this.#position;
      const active = this.#refill();
      if (active.length === 0) {
        if (this.#revisitEarlyRanges()) continue;
        reads.markCaughtUp(account);
        return false;
      }
      const ready = active.filter((state) => position.left(state.range) > 0).length;
      // A page with a limit waits for every range, so that the quickest node does not fill it alone.
      const waitsForAll = Number.isFinite(this.#remaining) && !options.live;
      const isAwaited = ({ range, fetching, next }: RangeState): boolean =>
        position.left(range) === 0 && (fetching || !!next);
      if (ready > 0 && !(waitsForAll && active.some(isAwaited))) {
        this.#emitRows(Math.max(this.#runMin, Math.floor(this.#remaining / active.length)), sink);
        return !this.ended;
      }
      await this.#untilNotified();
    }
  }

  async wait(): Promise<void> {
    if (this.#ranges.some(({ reader }) => reader.hasUnknownPositions)) this.#startTimer("recheck", RECHECK_MS);
    while (!this.ended && !this.#error && !this.#ranges.some((state) => this.#isActive(state)))
      await this.#untilNotified();
  }

  /** Wakes a pending `read` or `wait`, because a range may have more rows. */
  notify(): void {
    while (this.#waiters.length > 0) this.#waiters.shift()?.();
  }

  refresh(): boolean {
    for (const { reader } of this.#ranges) reader.refresh();
    this.notify();
    return this.#ranges.some((state) => this.#isActive(state));
  }

  get consistent(): boolean {
    return this.#ranges.every(({ range }) => this.#position.isConsistent(range));
  }

  lastSeq(): string {
    return this.#position.token;
  }

  pending(): number {
    const isUnread = (state: RangeState): boolean =>
      this.#timers.has(state) || !!state.next?.count || !this.#position.progressIn(state.range);
    const unread = this.#ranges.filter(isUnread).length;
    const cutShort = this.ended === "rollback" || this.ended === "trimmed";
    return Math.max(this.#position.pending, unread, Number(cutShort));
  }

  close(): void {
    this.end("closed");
  }

  end(cause: FeedEnd): void {
    this.ended ??= cause;
    for (const cancel of this.#timers.values()) cancel();
    this.parts.release();
    this.notify();
  }

  #dropBatches(): void {
    for (const state of this.#ranges) {
      this.parts.account.release(this.#position.heldBytes(state.range) + (state.next?.rows.length ?? 0));
      this.#timers.get(state)?.();
      this.#timers.delete(state);
    }
  }

  #startTimer(key: RangeState | "recheck", delayMs: number): void {
    if (this.ended || this.#timers.has(key)) return;
    const cancel = this.parts.env.after(delayMs, () => {
      this.#timers.delete(key);
      if (key === "recheck") for (const { reader } of this.#ranges) reader.recheck();
      this.notify();
    });
    this.#timers.set(key, cancel);
  }

  #untilNotified(): Promise<void> {
    return new Promise((resolve) => this.#waiters.push(resolve));
  }

  /** Whether the range has rows, or may get some without another change. */
  #isActive(state: RangeState): boolean {
    return this.#position.left(state.range) > 0 || !!state.next || state.fetching || this.#canFetch(state);
  }

  #canFetch(state: RangeState): boolean {
    return state.reader.hasMore && !this.#timers.has(state);
  }

  /**
   * A page of many ranges takes rows from only a few, so it fetches none while the rows at hand can fill it. Returns
   * how many ranges then have any, and otherwise 0.
   */
  #rangesAtHand(): number {
    if (this.#runMin === 1) return 0;
    let [rows, ranges] = [0, 0];
    for (const { range } of this.#ranges) {
      const left = this.#position.left(range);
      rows += left;
      if (left > 0) ranges++;
    }
    return rows >= this.#remaining ? ranges : 0;
  }

  /** Moves each range that has used up its batch to the next one, starts fetches, and returns the active ranges. */
  #refill(): RangeState[] {
    const { account, reads } = this.parts;
    const position = this.#position;
    const active: RangeState[] = [];
    let isIdle = true;
    for (let visited = 0; visited < this.#ranges.length; visited++) {
      const state = this.#ranges[(this.#nextRange + visited) % this.#ranges.length] as RangeState;
      if (state.next && position.left(state.range) === 0) {
        position.begin(state.range, state.next);
        state.next = undefined;
      }
      if (this.#isActive(state)) active.push(state);
      if ((state.fetching && !state.failing) || position.left(state.range) > 0) isIdle = false;
    }
    const share = Math.ceil(this.#remaining / active.length);
    for (const state of active) {
      const wanted = share - position.left(state.range);
      if (wanted <= 0 || state.next || state.fetching || !this.#canFetch(state)) continue;
      const bytes = state.reader.expectedBytes;
      // Only a feed that holds nothing may wait for room, so that two feeds never wait for each other.
      if (isIdle) void this.#fetch(state, wanted, bytes, "next");
      else if (bytes === 0 || (!reads.crowded && account.tryTake(bytes, "ahead")))
        void this.#fetch(state, wanted, bytes, "ahead");
      isIdle &&= state.failing;
    }
    return active;
  }

  /** When `need` is "ahead", the caller has already taken `bytes` from the account. */
  async #fetch(state: RangeState, rows: number, bytes: number, need: ReadNeed): Promise<void> {
    const { account } = this.parts;
    const { reader } = state;
    const position = this.#position;
    const isObsolete = (): boolean => position !== this.#position || this.#isAbandoned;
    state.fetching = true;
    try {
      if (need === "next" && !account.tryTake(bytes, need)) await account.take(bytes, need);
      const fetched = await reader.fetch(rows).catch((error) => {
        account.release(bytes);
        throw error;
      });
      if (isObsolete()) return account.release(bytes);
      state.failing = false;
      const batch = reader.keep(fetched, bytes, need);
      if (batch.rollback === undefined) state.next = batch;
      else this.end("rollback");
    } catch (error) {
      if (isObsolete()) return;
      state.failing = true;
      this.#handleError(state, error);
    }
    state.fetching = false;
    this.notify();
  }

  #handleError(state: RangeState, error: unknown): void {
    const code = error instanceof ApiError ? error.code : undefined;
    const isTemporary = code === "service_unavailable" || code === "too_many_requests";
    if (code === "since_trimmed") this.end("trimmed");
    else if (isTemporary && this.parts.options.live) this.#startTimer(state, RETRY_MS);
    else this.#error = error;
  }

  /** A first sync is finite, so going back to its earliest range starves no other. */
  #firstRange(): number {
    if (!this.#syncsInOrder) return this.#nextRange;
    const syncing = this.#ranges.findIndex(({ range }) => this.#position.isSyncing(range));
    return syncing < 0 ? this.#nextRange : syncing;
  }

  /**
   * A sync in order finishes its first ranges long before its last. They are read once more at its end, or `last_seq`
   * would be that old in them, and a trim made meanwhile would refuse it. Tells whether there were any.
   */
  #revisitEarlyRanges(): boolean {
    if (!this.#syncsInOrder || this.#hasRevisited || this.parts.options.live) return false;
    this.#hasRevisited = true;
    const before = this.parts.env.now() - REVISIT_AGE_MS;
    for (const { range, reader } of this.#ranges) {
      const batch = this.#position.progressIn(range)?.batch;
      if (batch && batch.readAt < before) reader.wake(batch.connection.peer);
    }
    return this.#ranges.some(({ reader }) => reader.hasMore);
  }

  #emitRows(share: number, sink: RowSink): void {
    const { account, reads } = this.parts;
    const position = this.#position;
    const lengthMax = Math.min(reads.crowded ? CROWDED_BYTES : READ_LENGTH_MAX, account.allowance);
    let length = 0;
    let next = this.#firstRange();
    for (let visited = 0; visited < this.#ranges.length && length < lengthMax && this.#remaining > 0; visited++) {
      const { range } = this.#ranges[next] as RangeState;
      next = (next + 1) % this.#ranges.length;
      const left = position.left(range);
      if (left === 0) continue;
      const held = position.heldBytes(range);
      length += position.take(range, Math.min(share, left, this.#remaining), lengthMax - length, sink);
      this.#remaining -= left - position.left(range);
      this.#emittedBytes += held - position.heldBytes(range);
      // The next range is also the first to be fetched when there is room for only one batch.
      this.#nextRange = next;
    }
    if (this.#remaining === 0) this.end("limit");
  }
}
