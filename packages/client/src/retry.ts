/** Outlasts an outage, by retrying with growing delays for a bounded time. */
import { unavailable } from "./errors.js";

const DELAY_MS_MIN = 100;
const DELAY_MS_MAX = 5000;
/** A longer `Retry-After` is cut to this, so that one wrong header cannot stop a program for days. */
const RETRY_AFTER_MS_MAX = 600_000;

export interface RetryOptions {
  /** Gives up after an outage this long. By default it never does. */
  readonly retryForSeconds?: number | undefined;
  /** Retries even if the server has never answered, which otherwise is taken for a wrong URL. */
  readonly waitForServer?: boolean | undefined;
  /** Called once at the start of each outage. */
  readonly onOutage?: ((error: Error) => void) | undefined;
}

/** An error that is worth a retry. `ShardfeedError` has these members, and any other error may. */
interface TransientError extends Error {
  readonly transient: true;
  readonly status?: number;
  readonly retryAfterMs?: number;
}

export function isTransient(error: unknown): error is TransientError {
  return error instanceof Error && "transient" in error && error.transient === true;
}

/** An abort only cuts the wait short. */
export function sleep(ms: number, signal?: AbortSignal): Promise<void> {
  return new Promise((resolve) => {
    const wake = (): void => {
      clearTimeout(timer);
      signal?.removeEventListener("abort", wake);
      resolve();
    };
    const timer = setTimeout(wake, ms);
    if (signal?.aborted) wake();
    else signal?.addEventListener("abort", wake);
  });
}

/** The wait after so many failures in a row. It is never shorter than `askedMs`, from a `Retry-After`. */
export function backoffMs(failures: number, askedMs = 0): number {
  const ownMs = Math.min(DELAY_MS_MIN * 2 ** (failures - 1), DELAY_MS_MAX);
  return Math.max(ownMs, Math.min(askedMs || 0, RETRY_AFTER_MS_MAX));
}

export class RetryBudget {
  readonly #options: RetryOptions;
  readonly #giveUp: (message: string) => Error;
  #expectsServer: boolean;
  #outage: { readonly began: number; failures: number } | undefined;

  /** `giveUp` makes the error that is thrown when the time is used up. */
  constructor(options: RetryOptions = {}, giveUp: (message: string) => Error = unavailable) {
    this.#options = options;
    this.#giveUp = giveUp;
    this.#expectsServer = options.waitForServer ?? false;
  }

  succeeded(): void {
    this.#expectsServer = true;
    this.#outage = undefined;
  }

  /** Resolves when it is time to try again. Throws if a retry cannot help, or if the time is used up. */
  async waitToRetry(error: unknown, signal?: AbortSignal): Promise<void> {
    if (!isTransient(error) || (!this.#expectsServer && error.status === undefined)) throw error;
    const { retryForSeconds = Number.POSITIVE_INFINITY, onOutage } = this.#options;
    const now = performance.now();
    const outage = this.#outage ?? { began: now, failures: 0 };
    const leftMs = outage.began + retryForSeconds * 1000 - now;
    if (leftMs <= 0) throw this.#giveUp(`${error.message} Gave up after ${retryForSeconds} s.`);
    if (!this.#outage) onOutage?.(error);
    this.#outage = outage;
    await sleep(Math.min(backoffMs(++outage.failures, error.retryAfterMs), leftMs), signal);
  }

  async retry<T>(attempt: (isRetry: boolean) => Promise<T>): Promise<T> {
    for (let isRetry = false; ; isRetry = true) {
      try {
        const result = await attempt(isRetry);
        this.succeeded();
        return result;
      } catch (error) {
        await this.waitToRetry(error);
      }
    }
  }
}
