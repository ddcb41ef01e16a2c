/** Lets a command outlast an outage of the server, by retrying with growing delays for a bounded time. */
import { setTimeout as delay } from "node:timers/promises";
import { CommandError, EXIT } from "../terminal/exit.js";
import { HttpError, hasStatus, isUnavailable } from "./client.js";

const RETRY_SECONDS_DEFAULT = 300;
const DELAY_MS_MIN = 100;
const DELAY_MS_MAX = 5000;
/** A longer `Retry-After` is cut to this, so that one wrong header cannot stop a command for days. */
const RETRY_AFTER_MS_MAX = 600_000;

export class RetryBudget {
  readonly #limitMs: number;
  readonly #report: (message: string) => void;
  /** A server that has never answered is more likely a wrong URL than an outage, unless the user said to wait. */
  #expectsServer: boolean;
  #outage: { readonly began: number; delayMs: number } | undefined;

  constructor(seconds: number | undefined, report: (message: string) => void) {
    this.#limitMs = (seconds ?? RETRY_SECONDS_DEFAULT) * 1000;
    this.#expectsServer = seconds !== undefined;
    this.#report = report;
  }

  succeeded(): void {
    this.#expectsServer = true;
    this.#outage = undefined;
  }

  /** Resolves when it is time to try again. Throws if a retry cannot help, or if the time is used up. */
  async waitToRetry(error: unknown, signal?: AbortSignal): Promise<void> {
    if (!isUnavailable(error) && !hasStatus(error, 429)) throw error;
    if (!this.#expectsServer && !(error instanceof HttpError)) throw error;
    const now = performance.now();
    const outage = this.#outage ?? { began: now, delayMs: DELAY_MS_MIN };
    const leftMs = outage.began + this.#limitMs - now;
    if (leftMs <= 0)
      throw new CommandError(EXIT.unavailable, `${error.message} Gave up after ${this.#limitMs / 1000} s.`);
    if (!this.#outage) this.#report(`${error.message} Trying again.`);
    this.#outage = outage;
    const askedMs = Math.min((error instanceof HttpError && error.retryAfterMs) || 0, RETRY_AFTER_MS_MAX);
    // An abort only cuts the wait short.
    await delay(Math.min(Math.max(outage.delayMs, askedMs), leftMs), undefined, { signal }).catch(() => {});
    outage.delayMs = Math.min(outage.delayMs * 2, DELAY_MS_MAX);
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
