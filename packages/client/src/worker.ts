/** Runs a consumer's handler: takes batches, keeps their leases, and acks or releases each. */
import { messageOf, ShardfeedError, SinkUnavailableError } from "./errors.js";
import type { Change } from "./feed.js";
import { isLeaseLost, Lease, type ParkedRow } from "./lease.js";
import { ParkGuard } from "./park-guard.js";
import { backoffMs, isTransient, RetryBudget, type RetryOptions, sleep } from "./retry.js";
import { excerpt } from "./text.js";
import type { Transport } from "./transport.js";

/** Shorter than the idle timeout of the usual proxies. */
const WAIT_SECONDS = 25;
/** A stopping coordinator ends every wait at once, and must not be asked in a tight loop. */
const WAIT_MS_MIN = 100;
/** How long a worker that is stopping goes on trying to ack or release a batch. */
const STOP_RETRY_MS_MAX = 10_000;
const CONCURRENCY_MAX = 256;
const PARK_STREAK_DEFAULT = 3;
const REASON_LENGTH_MAX = 200;

export interface Batch<Doc = Record<string, unknown>> {
  readonly rows: readonly Change<Doc>[];
  /** Rises with every batch that can hold a given document. Store it as a 64-bit integer, and refuse a lower one. */
  readonly fence: number;
  /** Counts from 1. */
  readonly attempt: number;
  readonly range: string;
  /** The server's answer as it was sent. Its `results` keep the numbers that `rows` has rounded. */
  readonly text: string;
  /** Aborts when the lease is lost, and another worker may have these rows. Stopping the worker does not abort it. */
  readonly signal: AbortSignal;
  /** Sets one row aside when the batch is acked. */
  park(id: string, reason: string): void;
}

/** The batch is acked when this returns, and given back if it throws. */
export type BatchHandler<Doc = Record<string, unknown>> = (batch: Batch<Doc>) => unknown;

export interface WorkerEvent {
  /**
   * `failed` counts against the batch. `sink_unavailable` does not, and nor does `failing_on_everything`, which is a
   * failure beyond `parkStreak`. After `lease_lost`, the rows may be delivered again.
   */
  readonly type: "failed" | "sink_unavailable" | "failing_on_everything" | "lease_lost";
  readonly range: string;
  readonly rows: number;
  readonly attempt: number;
  readonly error: unknown;
}

export interface WorkerOptions extends RetryOptions {
  /** How many batches are handled at once, each of another range. The default is 1. */
  readonly concurrency?: number | undefined;
  /** The most rows in a batch. */
  readonly limit?: number | undefined;
  /** With false, the worker ends when it finds nothing to take. */
  readonly follow?: boolean | undefined;
  /** How many rows in a row failures may park in one range while no batch succeeds. The default is 3. */
  readonly parkStreak?: number | undefined;
  /** Hears of every batch that was not acked. By default, `console.error` does. */
  readonly onEvent?: ((event: WorkerEvent) => void) | undefined;
  /** Stops the worker, after the batches under way. */
  readonly signal?: AbortSignal | undefined;
}

/** A batch as the server sends it, with the answer's text. */
interface Taken<Doc> {
  readonly batch: string;
  readonly fence: number;
  readonly attempt: number;
  readonly range: string;
  readonly lease: number;
  readonly results: readonly Change<Doc>[];
  readonly text: string;
}

/** A batch that the handler has finished, and that the server does not yet know to be. */
interface Handled<Doc> {
  readonly taken: Taken<Doc>;
  readonly failed: readonly ParkedRow[];
}

export class Worker<Doc> {
  readonly #retries: RetryBudget;
  readonly #guard: ParkGuard;
  /** One for each loop, because Node warns of a signal with more than ten listeners. */
  readonly #stops: readonly AbortController[];
  /** Until then, the sink has asked for no more batches. */
  #pausedUntil = 0;

  constructor(
    private readonly transport: Transport,
    private readonly path: string,
    private readonly handler: BatchHandler<Doc>,
    private readonly options: WorkerOptions,
  ) {
    const { concurrency = 1, parkStreak = PARK_STREAK_DEFAULT } = options;
    if (!Number.isInteger(concurrency) || concurrency < 1 || concurrency > CONCURRENCY_MAX) {
      throw new RangeError(`\`concurrency\` must be a whole number from 1 to ${CONCURRENCY_MAX}.`);
    }
    this.#retries = new RetryBudget(options);
    this.#guard = new ParkGuard(parkStreak);
    this.#stops = Array.from({ length: concurrency }, () => new AbortController());
  }

  /** If one loop fails, the others finish their batches before the error is thrown. */
  async run(): Promise<void> {
    const { signal } = this.options;
    const errors: unknown[] = [];
    const stopAll = (): void => {
      for (const stop of this.#stops) stop.abort();
    };
    const fail = (error: unknown): void => {
      errors.push(error);
      stopAll();
    };
    if (signal?.aborted) return;
    signal?.addEventListener("abort", stopAll);
    await Promise.all(this.#stops.map((stop) => this.#loop(stop.signal).catch(fail)));
    signal?.removeEventListener("abort", stopAll);
    if (errors.length > 0) throw errors[0];
  }

  async #loop(stop: AbortSignal): Promise<void> {
    let handled: Handled<Doc> | undefined;
    let failures = 0;
    let isIdle = false;
    while (!stop.aborted) {
      if (this.#pauseMs() > 0) {
        if (handled) await this.#ack(handled, stop);
        handled = undefined;
        await sleep(this.#pauseMs(), stop);
        continue;
      }
      let taken: Taken<Doc> | undefined;
      try {
        taken = isIdle ? await this.#waitForBatch(stop) : await this.#take(handled);
        handled = undefined;
        this.#retries.succeeded();
      } catch (error) {
        isIdle = false;
        if (handled && !isTransient(error)) {
          // Either half of the request may have been refused, and sending them apart shows which.
          await this.#ack(handled, stop);
          handled = undefined;
        } else if (!stop.aborted) await this.#retries.waitToRetry(error, stop);
        continue;
      }
      isIdle = !taken;
      if (!taken) {
        if (this.options.follow === false) return;
      } else if (stop.aborted || this.#pauseMs() > 0) await this.#release(taken, { failed: false }, stop);
      else {
        handled = await this.#handle(taken, failures + 1, stop);
        failures = handled ? 0 : failures + 1;
        if (!handled) await sleep(backoffMs(failures), stop);
      }
    }
    if (handled) await this.#ack(handled, stop);
  }

  #pauseMs(): number {
    return this.#pausedUntil - performance.now();
  }

  /** A take that does not wait is never aborted, so that a batch is not left leased to a worker that has gone. */
  #take(handled: Handled<Doc> | undefined): Promise<Taken<Doc> | undefined> {
    return this.#requestBatch(handled ? { ack: ackOf(handled) } : {});
  }

  async #waitForBatch(stop: AbortSignal): Promise<Taken<Doc> | undefined> {
    const began = performance.now();
    const taken = await this.#requestBatch({ wait: WAIT_SECONDS }, stop);
    if (!taken && performance.now() - began < WAIT_MS_MIN) await sleep(WAIT_MS_MIN, stop);
    return taken;
  }

  async #requestBatch(body: object, signal?: AbortSignal): Promise<Taken<Doc> | undefined> {
    const text = await this.#post("_take", { limit: this.options.limit, ...body }, signal);
    const answer = this.transport.parse<Taken<Doc> | { batch: null }>(text);
    if (answer.batch === null) return undefined;
    if (Array.isArray(answer.results)) return { ...answer, text };
    throw new ShardfeedError("bad_response", `This is no batch: ${excerpt(text)}`);
  }

  /** Resolves with undefined if the handler failed, and the batch has then been given back. */
  async #handle(taken: Taken<Doc>, failures: number, stop: AbortSignal): Promise<Handled<Doc> | undefined> {
    const { batch, results: rows, fence, attempt, range, text } = taken;
    const lease = new Lease(this.transport, this.path, batch, taken.lease);
    const parked = new Map<string, ParkedRow>();
    const park = (id: string, reason: string): void => {
      if (!rows.some((row) => row.id === id)) throw new RangeError(`The batch has no row ${JSON.stringify(id)}.`);
      parked.set(id, { id, reason: reasonOf(reason) });
    };
    try {
      await this.handler({ rows, fence, attempt, range, text, signal: lease.lost, park });
      this.#guard.succeeded();
      return { taken, failed: [...parked.values()] };
    } catch (error) {
      lease.stopRenewing();
      const type = lease.lost.aborted ? "lease_lost" : this.#judge(taken, error, stop);
      if (error instanceof SinkUnavailableError && error.retryAfterMs) {
        this.#pausedUntil = Math.max(this.#pausedUntil, performance.now() + backoffMs(failures, error.retryAfterMs));
      }
      this.#report(type, taken, error);
      await this.#release(taken, type === "failed" ? { reason: reasonOf(error) } : { failed: false }, stop);
      return undefined;
    } finally {
      lease.stopRenewing();
    }
  }

  #judge({ range, results }: Taken<Doc>, error: unknown, stop: AbortSignal): WorkerEvent["type"] {
    // Whatever stops the worker is likely to be stopping its sink too.
    if (error instanceof SinkUnavailableError || stop.aborted) return "sink_unavailable";
    return this.#guard.mayBlame(range, results) ? "failed" : "failing_on_everything";
  }

  async #ack(handled: Handled<Doc>, stop: AbortSignal): Promise<void> {
    try {
      await this.#settle("_ack", ackOf(handled), stop);
    } catch (error) {
      if (!isLeaseLost(error)) throw error;
      this.#report("lease_lost", handled.taken, error);
    }
  }

  async #release({ batch }: Taken<Doc>, verdict: object, stop: AbortSignal): Promise<void> {
    try {
      await this.#settle("_release", { batch, ...verdict }, stop);
    } catch (error) {
      if (!isLeaseLost(error)) throw error;
    }
  }

  /** Retries through an outage, and for a short while even after the worker was told to stop. */
  async #settle(action: string, body: object, stop: AbortSignal): Promise<void> {
    let deadline = Number.POSITIVE_INFINITY;
    for (;;) {
      try {
        await this.#post(action, body);
        return this.#retries.succeeded();
      } catch (error) {
        if (stop.aborted) deadline = Math.min(deadline, performance.now() + STOP_RETRY_MS_MAX);
        if (performance.now() >= deadline) throw error;
        await this.#retries.waitToRetry(error, stop.aborted ? AbortSignal.timeout(STOP_RETRY_MS_MAX) : stop);
      }
    }
  }

  async #post(action: string, body: object, signal?: AbortSignal): Promise<string> {
    try {
      return await this.transport.text("POST", `${this.path}/${action}`, { body, signal });
    } catch (error) {
      // A worker runs unattended, and each of its requests is safe to repeat, so it also outlasts a 500.
      if (!(error instanceof ShardfeedError) || error.status !== 500) throw error;
      throw new ShardfeedError(error.code, error.message, { status: error.status, transient: true });
    }
  }

  #report(type: WorkerEvent["type"], { range, results, attempt }: Taken<Doc>, error: unknown): void {
    const { onEvent = logEvent } = this.options;
    onEvent({ type, range, rows: results.length, attempt, error });
  }
}

function ackOf({ taken, failed }: Handled<unknown>): object {
  return { batch: taken.batch, ...(failed.length > 0 && { failed }) };
}

function reasonOf(error: unknown): string {
  return excerpt(messageOf(error), REASON_LENGTH_MAX) || "The handler gave no reason.";
}

function logEvent({ type, range, attempt, error }: WorkerEvent): void {
  console.error(`shardfeed: ${type} in range ${range}, attempt ${attempt}:`, error);
}
