/** What `backup` and `restore` share while they run: the server, the retries, the lanes and the terminal. */
import { setMaxListeners } from "node:events";
import { RetryBudget } from "@shardfeed/client";
import { OperatorError } from "@shardfeed/core/basics";
import type { Client } from "../client/client.js";
import { type ClientOptions, createClient } from "../client/options.js";
import { CommandError, EXIT } from "../terminal/exit.js";
import { stopSignal } from "../terminal/signals.js";
import { Report } from "./report.js";

const RETRY_SECONDS_DEFAULT = 300;
/** How many logs or files are worked on at once. Each holds a few batches, so this bounds the memory. */
const LANES = 6;
/** One outage fails the requests of every lane, and is told once. */
const OUTAGE_NOTICE_INTERVAL_MS = 10_000;

export interface SessionOptions extends ClientOptions {
  readonly retryFor?: number;
}

export class Session {
  readonly client: Client;
  readonly report: Report;
  /** Aborts on Ctrl-C. */
  readonly stop = stopSignal();
  readonly #retryForSeconds: number;
  #hasAnswered = false;
  #outageToldAt = Number.NEGATIVE_INFINITY;

  constructor(options: SessionOptions) {
    this.client = createClient(options);
    this.report = new Report(options);
    this.#retryForSeconds = options.retryFor ?? RETRY_SECONDS_DEFAULT;
  }

  /** Repeats an attempt through an outage. Each has a budget of its own, so that a healthy range hides no dead one. */
  async retry<T>(signal: AbortSignal, attempt: () => Promise<T>, secondsMax = this.#retryForSeconds): Promise<T> {
    const budget = new RetryBudget(
      {
        retryForSeconds: Math.min(secondsMax, this.#retryForSeconds),
        waitForServer: this.#hasAnswered,
        onOutage: (error) => this.#tellOutage(error),
      },
      (message) => new CommandError(EXIT.unavailable, message),
    );
    for (;;) {
      throwIfStopped(signal);
      try {
        const result = await attempt();
        this.#hasAnswered = true;
        return result;
      } catch (error) {
        throwIfStopped(signal);
        await budget.waitToRetry(error, signal);
      }
    }
  }

  /** Works on the databases in turn. Among several, one that fails is reported, and the others are still done. */
  async eachDatabase<T>(items: readonly T[], work: (item: T) => Promise<void>): Promise<void> {
    let failed = 0;
    for (const item of items) {
      try {
        await work(item);
      } catch (error) {
        this.report.clear();
        if (items.length === 1 || this.stop.aborted || !(error instanceof OperatorError)) throw error;
        this.report.warn(error.message);
        failed++;
      }
    }
    if (failed > 0) throw new CommandError(EXIT.problemsFound, `${failed} of ${items.length} databases failed.`);
  }

  #tellOutage({ message }: Error): void {
    if (performance.now() - this.#outageToldAt < OUTAGE_NOTICE_INTERVAL_MS) return;
    this.#outageToldAt = performance.now();
    this.report.warn(`${message} Trying again.`);
  }
}

/** Works on a few items at once. The first failure stops the others, and is thrown when all have come to rest. */
export async function inLanes<T>(
  items: readonly T[],
  stop: AbortSignal,
  work: (item: T, signal: AbortSignal) => Promise<void>,
): Promise<void> {
  const failure = new AbortController();
  const onStop = (): void => failure.abort(stopped());
  setMaxListeners(0, failure.signal);
  throwIfStopped(stop);
  stop.addEventListener("abort", onStop);
  const waiting = items.values();
  const lane = async (): Promise<void> => {
    for (const item of waiting) if (!failure.signal.aborted) await work(item, failure.signal);
  };
  await Promise.all(Array.from({ length: LANES }, () => lane().catch((error) => failure.abort(error))));
  stop.removeEventListener("abort", onStop);
  failure.signal.throwIfAborted();
}

function throwIfStopped(signal: AbortSignal): void {
  if (signal.aborted) throw stopped();
}

function stopped(): Error {
  return new OperatorError("Stopped before the end.");
}
