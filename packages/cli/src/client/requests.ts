/** What the tools' requests share. */
import type { IncomingMessage } from "node:http";
import { setTimeout as delay } from "node:timers/promises";
import { messageOf } from "@shardfeed/core";
import { CommandError, EXIT } from "../terminal/exit.js";
import { isUnavailable, Refused } from "./client.js";

const RETRY_SECONDS_DEFAULT = 300;
const DELAY_MS_MIN = 100;
const DELAY_MS_MAX = 5000;

export function pathOf(db: string): string {
  return `/${encodeURIComponent(db)}`;
}

export function isRefusal(error: unknown, ...statuses: number[]): error is Refused {
  return error instanceof Refused && statuses.includes(error.status);
}

/** The seq that each range was put back to, as JSON, if the request's token names writes that were lost. */
export function rollbackOf(response: IncomingMessage): string | undefined {
  return response.headers["x-shardfeed-rollback"] as string | undefined;
}

/** A response's text as it arrives. A broken connection is an outage like any other. */
export async function* textOf(response: IncomingMessage): AsyncGenerator<string> {
  try {
    yield* response.setEncoding("utf8") as AsyncIterable<string>;
  } catch (error) {
    throw new CommandError(EXIT.unavailable, `The connection broke: ${messageOf(error)}.`);
  }
}

/** Waits out an outage with growing delays, for a bounded time. */
export class Patience {
  readonly #limitMs: number;
  readonly #report: (message: string) => void;
  /** A server that has never answered is more likely a wrong URL than an outage, unless the user said to wait. */
  #expected: boolean;
  #outage: { readonly began: number; delayMs: number } | undefined;

  constructor(seconds: number | undefined, report: (message: string) => void) {
    this.#limitMs = (seconds ?? RETRY_SECONDS_DEFAULT) * 1000;
    this.#expected = seconds !== undefined;
    this.#report = report;
  }

  succeeded(): void {
    this.#expected = true;
    this.#outage = undefined;
  }

  /** Resolves when it is time to try again. Throws `error` if that is of no use. */
  async endure(error: unknown, signal?: AbortSignal): Promise<void> {
    if (!isUnavailable(error) && !isRefusal(error, 429)) throw error;
    if (!this.#expected && !(error instanceof Refused)) throw error;
    const now = performance.now();
    const outage = this.#outage ?? { began: now, delayMs: DELAY_MS_MIN };
    const leftMs = outage.began + this.#limitMs - now;
    if (leftMs <= 0)
      throw new CommandError(EXIT.unavailable, `${error.message} Gave up after ${this.#limitMs / 1000} s.`);
    if (!this.#outage) this.#report(`${error.message} Trying again.`);
    this.#outage = outage;
    // An abort only cuts the wait short.
    await delay(Math.min(outage.delayMs, leftMs), undefined, { signal }).catch(() => {});
    outage.delayMs = Math.min(outage.delayMs * 2, DELAY_MS_MAX);
  }

  async retry<T>(attempt: (isRepeat: boolean) => Promise<T>): Promise<T> {
    for (let isRepeat = false; ; isRepeat = true) {
      try {
        const result = await attempt(isRepeat);
        this.succeeded();
        return result;
      } catch (error) {
        await this.endure(error);
      }
    }
  }
}
