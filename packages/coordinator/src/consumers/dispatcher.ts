/**
 * Hands one consumer's ranges to the workers that ask this coordinator. A take that finds nothing waits until a range is
 * written to, acked or released, or until a lease runs out.
 *
 * It serves the ranges of one `q`. After a split its requests fail with `RangeSplit`, and go on in a new dispatcher.
 */
import type { Consumer, Env, ParkedRow, RangeProgress } from "@shardfeed/core";
import { ApiError, Condition, descendantsOf, everyQ, Progress, rangeOf } from "@shardfeed/core";
import { allOf } from "../all-of.js";
import type { Feeds } from "../feed/feeds.js";
import { RangeSplit } from "../routing/range-split.js";
import type { ConsumerBatch, TakeRequest } from "../service.js";
import { type BatchName, parseBatchName } from "./batch-name.js";
import { ProgressReader, type ReaderParts } from "./progress-reader.js";
import { RangeSlot } from "./range-slot.js";
import type { Subject } from "./range-source.js";

export interface DispatcherParts extends ReaderParts {
  readonly env: Env;
  readonly feeds: Pick<Feeds, "open" | "counts" | "listen">;
  /** Whether other coordinators may change the progress. */
  readonly isShared: boolean;
  date(): number;
  subject(): Subject;
}

/** What a worker does to its lease in one range. */
export type LeaseChange = (progress: RangeProgress, consumer: Consumer, leaseId: string, date: number) => RangeProgress;

/** A waiting take believes for this long that a range is empty. If that is wrong, a wake is already on its way. */
const EMPTY_TRUSTED_MS = 1000;
/** A range that could not answer is left out for this long, so that it does not hold up the others. */
const FAILURE_PAUSE_MS = 2000;
const ACTIVITY_MS_MAX = 30_000;

export class Dispatcher {
  readonly slots: readonly RangeSlot[];
  /** Least recently tried first, so that a busy range cannot starve the others. */
  readonly #rotation: Set<RangeSlot>;
  readonly #failures = new Map<RangeSlot, { readonly error: ApiError; readonly untilMs: number }>();
  readonly #changed: Condition;
  readonly #reader: ProgressReader;
  #lastSubject: Subject;
  #changes = 0;
  #unsubscribes: (() => void)[] | undefined;

  constructor(private readonly parts: DispatcherParts) {
    this.#lastSubject = parts.subject();
    const { db, consumer } = this.#lastSubject;
    this.#reader = new ProgressReader(parts, db, consumer);
    const slotParts = {
      ...parts,
      reader: this.#reader,
      subject: () => this.#subject(),
      isActivityStale: () => this.#isActivityStale(),
      onChange: () => this.notify(),
    };
    this.slots = db.placement.map((_, range) => new RangeSlot(slotParts, range));
    this.#rotation = new Set(this.slots);
    this.#changed = new Condition(parts.env);
  }

  /** `onAcked` is called if the take goes on to look for rows after its `ack` is stored. */
  async take(request: TakeRequest, onAcked: () => void): Promise<ConsumerBatch | undefined> {
    const { env, isShared } = this.parts;
    const { waitMs, signal } = request;
    const deadlineMs = env.now() + waitMs;
    if (waitMs > 0) this.#subscribe();
    // A take that does not wait must see every write and ack that was answered before it began.
    for (const slot of this.slots) slot.wake(undefined, waitMs > 0 ? EMPTY_TRUSTED_MS : 0);
    await this.load(isShared && waitMs === 0).catch(throwUnlessTemporary);
    const next = request.ack === undefined ? undefined : await this.#ackAndStay(request, request.ack);
    if (next) return next;
    onAcked();
    const onAbort = (): void => this.notify();
    signal.addEventListener("abort", onAbort);
    try {
      for (;;) {
        const batch = await this.#tryRanges(request);
        if (batch || signal.aborted) return batch;
        this.#checkUnsplit();
        const leftMs = deadlineMs - env.now();
        if (leftMs <= 0) break;
        const changes = this.#changes;
        // This is worked out first, so that a lease which runs out between the two lines is seen by the second.
        const waitingMs = Math.min(leftMs, this.#untilFreeMs());
        if (!this.#nextSlot(new Set(), false)) await this.#changed.until(() => this.#changes !== changes, waitingMs);
      }
    } finally {
      signal.removeEventListener("abort", onAbort);
    }
    // "No rows" would be a lie if some range could not be asked.
    for (const { error } of this.#failures.values()) throw error;
    return undefined;
  }

  async ack(batch: string, failed: readonly ParkedRow[]): Promise<void> {
    const name = parseBatchName(batch);
    const slots = await this.#slotsOf(name);
    const ackIn = (slot: RangeSlot, progress: RangeProgress, date: number): RangeProgress => {
      const own = slots.length > 1 ? failed.filter(({ id }) => rangeOf(id, this.slots.length) === slot.range) : failed;
      return Progress.ack(progress, name.leaseId, own, date);
    };
    if (slots.length > 1 && failed.length > 0) {
      // A wrong id, or a lack of room to park one, must refuse the ack before any child has stored it.
      const rehearse = (slot: RangeSlot): Promise<unknown> =>
        slot.update((progress, _, date) => {
          if (progress.lease?.id === name.leaseId) ackIn(slot, progress, date);
          return progress;
        });
      await allOf(slots.map(rehearse));
    }
    await allOrLost(slots.map((slot) => slot.update((progress, _, date) => ackIn(slot, progress, date))));
  }

  async changeLease(batch: string, change: LeaseChange): Promise<void> {
    const name = parseBatchName(batch);
    const changeIn = (slot: RangeSlot): Promise<unknown> =>
      slot.update((progress, { consumer }, date) => change(progress, consumer, name.leaseId, date));
    await allOrLost((await this.#slotsOf(name)).map(changeIn));
  }

  /** Reads the progress of the ranges for which it is not known or, with `all`, of every range. */
  async load(all: boolean): Promise<void> {
    const slots = this.slots.filter((slot) => all || (!slot.known && !this.#isPaused(slot)));
    if (slots.length === 0) return;
    const finishers = slots.map((slot) => slot.cell.beginLoad());
    const loaded = await this.#reader.load(slots.map(({ range }) => range));
    for (const [index, stored] of loaded.entries()) finishers[index]?.(stored);
    this.notify();
  }

  /** Makes the waiting takes look again. */
  notify(): void {
    this.#changes++;
    this.#changed.notify();
  }

  close(): void {
    for (const unsubscribe of this.#unsubscribes?.splice(0) ?? []) unsubscribe();
    this.notify();
  }

  /** The range that a batch is of or, if that has been split since, all that have inherited its lease. */
  async #slotsOf({ range, q }: BatchName): Promise<RangeSlot[]> {
    if (q > this.slots.length) {
      // The batch may be from a coordinator that heard of the flip first.
      await this.parts.catalog.refresh();
      this.#checkUnsplit();
      if (q === this.#subject().db.reshard?.q) throw new RangeSplit();
    }
    if (range >= q || !everyQ(this.#subject().db).includes(q)) throw Progress.batchLost();
    return descendantsOf(range, q, this.slots.length).map((each) => this.slots[each] as RangeSlot);
  }

  /**
   * Unless another range is waiting for a worker, the next batch is of the same range, and one write stores both the ack
   * and the lease. A selector's scan has no bound, so an ack never waits for one.
   */
  async #ackAndStay(request: TakeRequest, batch: string): Promise<ConsumerBatch | undefined> {
    const { range, q, leaseId } = parseBatchName(batch);
    const slot = q === this.slots.length ? this.slots[range] : undefined;
    if (!slot) {
      await this.ack(batch, []);
      return undefined;
    }
    const mayStay =
      this.#subject().consumer.selector === undefined &&
      this.#failures.size === 0 &&
      !this.#knownProgress().some(({ halted }) => halted) &&
      !this.#nextSlot(new Set([slot]), false);
    let next: ConsumerBatch | undefined;
    try {
      next = mayStay ? await slot.take(request, leaseId) : undefined;
    } finally {
      // The ack counts even if the range could not be read.
      const isAcked = next !== undefined || (mayStay && slot.known?.lastAck === leaseId);
      if (!isAcked) await slot.update((progress, _, date) => Progress.ack(progress, leaseId, [], date));
    }
    return next;
  }

  async #tryRanges(request: TakeRequest): Promise<ConsumerBatch | undefined> {
    const tried = new Set<RangeSlot>();
    while (!request.signal.aborted) {
      this.#checkUnsplit();
      const halted = this.#knownProgress().find((progress) => progress.halted)?.halted;
      if (halted) throw new ApiError(halted.error, halted.reason);
      const slot = this.#nextSlot(tried, request.waitMs === 0);
      if (!slot) break;
      tried.add(slot);
      this.#rotation.delete(slot);
      this.#rotation.add(slot);
      try {
        const batch = await slot.take(request);
        this.#failures.delete(slot);
        if (batch) return batch;
      } catch (error) {
        throwUnlessTemporary(error);
        this.#failures.set(slot, { error: error as ApiError, untilMs: this.parts.env.now() + FAILURE_PAUSE_MS });
      }
    }
    return undefined;
  }

  /** With `mayQueue`, a range that another request is working on is chosen if there is no other. */
  #nextSlot(tried: ReadonlySet<RangeSlot>, mayQueue: boolean): RangeSlot | undefined {
    const date = this.parts.date();
    let busy: RangeSlot | undefined;
    for (const slot of this.#rotation) {
      if (tried.has(slot) || this.#isPaused(slot)) continue;
      if (slot.cell.busy > 0) busy ??= slot;
      // A range that has failed counts as failing until it has been asked again.
      else if (slot.mayOffer(date) || this.#failures.has(slot)) return slot;
    }
    return mayQueue ? busy : undefined;
  }

  #isPaused(slot: RangeSlot): boolean {
    return (this.#failures.get(slot)?.untilMs ?? Number.NEGATIVE_INFINITY) > this.parts.env.now();
  }

  /** How long until a lease runs out, or a range that failed may be tried again. */
  #untilFreeMs(): number {
    const [date, nowMs] = [this.parts.date(), this.parts.env.now()];
    const leases = this.#knownProgress().flatMap(({ lease }) => (lease && !lease.ended ? [lease.until - date] : []));
    const pauses = [...this.#failures.values()].map(({ untilMs }) => untilMs - nowMs);
    // What is already due belongs to a range that is busy, and that notifies when it is done.
    return Math.min(...[...leases, ...pauses].filter((ms) => ms > 0)) + 1;
  }

  #knownProgress(): RangeProgress[] {
    return this.slots.flatMap(({ known }) => known ?? []);
  }

  #isActivityStale(): boolean {
    const { consumer } = this.#subject();
    const idleMs = this.parts.date() - Progress.lastActive(consumer, this.#knownProgress());
    return idleMs > Math.max(Math.min(consumer.holdMs / 4, ACTIVITY_MS_MAX), EMPTY_TRUSTED_MS / 4);
  }

  /** After a split this stays as it was, so that what is under way can end. The seal decides whether that counts. */
  #subject(): Subject {
    const subject = this.parts.subject();
    if (subject.db.q === this.#lastSubject.db.q) this.#lastSubject = subject;
    return this.#lastSubject;
  }

  #checkUnsplit(): void {
    if (this.parts.subject().db.q !== this.slots.length) throw new RangeSplit();
  }

  #subscribe(): void {
    const { db, consumer } = this.#subject();
    this.#unsubscribes ??= this.slots.map((slot) => {
      // The range is listened to before it is scanned again, so no write can fall between the two.
      slot.wake();
      return this.parts.feeds.listen(db, slot.range, consumer.channels, (node) => {
        slot.wake(node);
        this.notify();
      });
    });
  }
}

/** Fails with a `conflict` only if nothing else failed, since after any other error the worker should ask again. */
async function allOrLost(changes: readonly Promise<unknown>[]): Promise<void> {
  const outcomes = await Promise.allSettled(changes);
  const errors = outcomes.flatMap((outcome): unknown[] => (outcome.status === "rejected" ? [outcome.reason] : []));
  if (errors.length > 0)
    throw errors.find((error) => !(error instanceof ApiError && error.code === "conflict")) ?? errors[0];
}

function throwUnlessTemporary(error: unknown): void {
  if (error instanceof RangeSplit || !(error instanceof ApiError) || error.code !== "service_unavailable") throw error;
}
