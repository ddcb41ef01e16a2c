/**
 * One range of one consumer, as this coordinator knows it: finds its next rows, leases them, and tracks whether it may
 * have more. Every change of progress goes through its `ProgressCell`.
 */
import type { Checkpoint, Env, RangeProgress } from "@shardfeed/core";
import { ApiError, Progress, rangeName } from "@shardfeed/core";
import type { ReadAccount } from "../routing/read-budget.js";
import type { ConsumerBatch, FeedService, TakeRequest } from "../service.js";
import { formatBatchName } from "./batch-name.js";
import { OutOfDate, ProgressCell } from "./progress-cell.js";
import type { ProgressReader, Stored } from "./progress-reader.js";
import { type ProgressStore, progressId } from "./progress-store.js";
import { type Found, RangeSource, type Subject, startOf } from "./range-source.js";

export interface SlotParts {
  readonly env: Env;
  readonly store: ProgressStore;
  readonly reader: ProgressReader;
  readonly feeds: FeedService;
  /** The cluster's time. */
  date(): number;
  /** Fails with `not_found` once the consumer is deleted. */
  subject(): Subject;
  /** Whether a worker that finds nothing should be recorded as seen all the same. */
  isActivityStale(): boolean;
  onChange(): void;
}

const LEASE_ID_BYTES = 8;
/** A checkpoint that moves without any rows, as under a filter, is stored at most this often. */
const SKIP_SAVE_MS = 1000;

export class RangeSlot {
  readonly cell: ProgressCell;
  /** The range has no rows while these two are equal. */
  #wakes = 1;
  #emptyAtWake = 0;
  #emptyAtMs = 0;
  /** The node that reported the last change. Another copy may not have it yet. */
  #node: string | undefined;
  /** There are no rows between the stored checkpoint, whose key is `from`, and `to`. */
  #skipped: { readonly from: string; readonly to: Checkpoint } | undefined;
  #skipSavedAtMs = Number.NEGATIVE_INFINITY;

  constructor(
    private readonly parts: SlotParts,
    readonly range: number,
  ) {
    const { db, consumer } = parts.subject();
    const events = { onDone: parts.onChange, onForeignChange: () => this.#wakes++ };
    const read = async (): Promise<Stored> => (await parts.reader.load([range]))[0] as Stored;
    this.cell = new ProgressCell(parts.store, progressId(db, consumer, range), read, events);
  }

  /** The progress as last seen, if it is thought to be up to date. */
  get known(): RangeProgress | undefined {
    const { subject } = this.parts;
    const stored = this.cell.fresh;
    return stored && this.#progressIn(stored, subject());
  }

  /** Whether a take may find a batch here. */
  mayOffer(date: number): boolean {
    const { known } = this;
    if (known && Progress.isLeased(known)) return Progress.hasRunOut(known, date);
    return !known || this.#wakes !== this.#emptyAtWake;
  }

  /** The range may have new rows. With `ageMs`, that is assumed only if it was last found empty that long ago. */
  wake(node?: string, ageMs = 0): void {
    if (this.parts.env.now() - this.#emptyAtMs >= ageMs) this.#wakes++;
    this.#node = node ?? this.#node;
  }

  /** Applies a transition. A refusal, or a finding that there is nothing to do, is believed only of fresh progress. */
  update(change: (progress: RangeProgress, subject: Subject, date: number) => RangeProgress): Promise<RangeProgress> {
    return this.cell.repeat(async (stored, isJustRead) => {
      const subject = this.parts.subject();
      const before = this.#progressIn(stored, subject);
      let after = before;
      try {
        after = change(before, subject, this.parts.date());
      } catch (error) {
        if (isJustRead || !(error instanceof ApiError)) throw error;
      }
      if (after === before) return isJustRead ? { value: before } : undefined;
      this.#wakes++;
      return (await this.cell.save(stored, after)) ? { value: after } : undefined;
    });
  }

  /**
   * Leases the next rows, if the range is free and has any. With `leaseId`, that batch is acked in the same write. If no
   * batch results, the ack may not have been stored.
   */
  take(request: TakeRequest, leaseId?: string): Promise<ConsumerBatch | undefined> {
    return this.cell.repeat(async (stored) => {
      const subject = this.parts.subject();
      const wakes = this.#wakes;
      const before = this.#progressIn(stored, subject);
      if (leaseId !== undefined && before.lease?.id !== leaseId) return { value: undefined };
      const acked = leaseId === undefined ? before : Progress.ack(before, leaseId, [], this.parts.date());
      const settled = Progress.atDate(acked, subject.consumer, this.parts.date());
      if (Progress.isLeased(settled)) return { value: undefined };
      const limit = Math.min(request.limit, settled.search?.rowsMax ?? request.limit);
      const { progress, found, isRetry } = await this.#find(stored, settled, subject, limit, request.account);
      if (found.rows.length === 0) {
        const seen = this.parts.isActivityStale() ? { ...progress, activeAt: this.parts.date() } : progress;
        if (!(await this.#skip(stored, seen, found.to, seen !== before))) return undefined;
        // Parked documents that await their retry are rows too.
        if (!seen.parked.some(({ retry }) => retry))
          [this.#emptyAtWake, this.#emptyAtMs] = [wakes, this.parts.env.now()];
        return { value: undefined };
      }
      await request.authorize();
      if (request.signal.aborted) return { value: undefined };
      const value = await this.#lease(stored, progress, subject, { ...found, isRetry });
      return value && { value };
    });
  }

  /** Stores the furthest checkpoint that passes no row, or halts the range if that finds a gap. */
  tidy(): Promise<RangeProgress> {
    return this.cell.repeat(async (stored) => {
      const subject = this.parts.subject();
      const progress = this.#progressIn(stored, subject);
      if (progress.halted || Progress.isLeased(progress)) return { value: progress };
      const source = this.#source(subject, undefined);
      const { rows, to } = await this.#haltOnLoss(stored, progress, source.next(this.#resumeAt(progress), 1));
      if (rows.length > 0 || isSamePlace(to, progress.checkpoint)) return { value: progress };
      const skipped = Progress.skipTo(progress, to);
      return (await this.cell.save(stored, skipped)) ? { value: skipped } : undefined;
    });
  }

  async #find(
    stored: Stored,
    before: RangeProgress,
    subject: Subject,
    limit: number,
    account: ReadAccount | undefined,
  ): Promise<{ progress: RangeProgress; found: Found; isRetry: boolean }> {
    if (before.halted) throw new ApiError(before.halted.error, before.halted.reason);
    const source = this.#source(subject, account);
    const retries = before.parked.flatMap(({ id, retry }) => (retry ? [id] : []));
    let progress = before;
    // The rest are read only if every one of the first turns out to be obsolete.
    for (const ids of [retries.slice(0, limit), retries.slice(limit)]) {
      if (ids.length === 0) break;
      const { rows, obsolete } = await this.#haltOnLoss(stored, before, source.again(before.checkpoint, ids));
      progress = Progress.unpark(progress, obsolete);
      const found = { rows: rows.slice(0, limit), to: before.checkpoint };
      if (rows.length > 0) return { progress, found, isRetry: true };
    }
    const found = await this.#haltOnLoss(stored, before, source.next(this.#resumeAt(progress), limit));
    return { progress, found, isRetry: false };
  }

  async #lease(
    stored: Stored,
    progress: RangeProgress,
    { db, consumer }: Subject,
    { rows, to, isRetry }: Found & { readonly isRetry: boolean },
  ): Promise<ConsumerBatch | undefined> {
    const id = this.parts.env.randomHex(LEASE_ID_BYTES);
    const offer = { id, rows, to, isRetry };
    const leased = Progress.grant(progress, consumer, offer, this.parts.date());
    const isSaved = await this.cell.save(stored, leased).catch((error) => {
      // The lease may be stored although no worker has it. Its running out must not count against the rows.
      const giveBack = this.update((now, _, date) => Progress.release(now, consumer, { id, failure: undefined }, date));
      giveBack.catch(() => {});
      throw error;
    });
    if (!isSaved) return undefined;
    return {
      batch: formatBatchName({ range: this.range, q: db.q, leaseId: id }),
      fence: leased.fence,
      attempt: leased.attempts + 1,
      range: rangeName(this.range, db.q),
      leaseMs: consumer.leaseMs,
      rows: rows.map(({ json }) => json),
    };
  }

  /** Resolves with false if the progress was out of date. */
  async #skip(stored: Stored, progress: RangeProgress, to: Checkpoint, mustSave: boolean): Promise<boolean> {
    const { env } = this.parts;
    const hasMoved = !isSamePlace(to, progress.checkpoint);
    this.#skipped = { from: keyOf(progress), to };
    if (!mustSave && (!hasMoved || env.now() - this.#skipSavedAtMs < SKIP_SAVE_MS)) return true;
    this.#skipSavedAtMs = env.now();
    return this.cell.save(stored, hasMoved ? Progress.skipTo(progress, to) : progress);
  }

  #resumeAt(progress: RangeProgress): Checkpoint {
    const checkpoint = this.#skipped?.from === keyOf(progress) ? this.#skipped.to : progress.checkpoint;
    const node = this.#node === undefined ? -1 : this.parts.subject().db.nodes.indexOf(this.#node);
    return node < 0 ? checkpoint : { ...checkpoint, node };
  }

  /** A loss is stored, so that the other ranges stop too, and so that it shows in the consumer's status. */
  async #haltOnLoss<T>(stored: Stored, progress: RangeProgress, reading: Promise<T>): Promise<T> {
    try {
      return await reading;
    } catch (error) {
      if (!(error instanceof ApiError) || (error.code !== "rolled_back" && error.code !== "since_trimmed")) throw error;
      if (await this.cell.save(stored, { ...progress, halted: { error: error.code, reason: error.message } }))
        throw error;
      throw new OutOfDate();
    }
  }

  #source(subject: Subject, account: ReadAccount | undefined): RangeSource {
    return new RangeSource(this.parts.feeds, this.parts.env, subject, this.range, account);
  }

  #progressIn({ progress }: Stored, subject: Subject): RangeProgress {
    return Progress.inEpoch(progress, subject.consumer, startOf(subject, this.range));
  }
}

function keyOf({ epoch, checkpoint }: RangeProgress): string {
  return JSON.stringify([epoch, checkpoint]);
}

function isSamePlace(one: Checkpoint, other: Checkpoint): boolean {
  const text = ({ place }: Checkpoint): string => JSON.stringify([place.clock, place.end, place.start]);
  return text(one) === text(other);
}
