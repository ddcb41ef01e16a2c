/** Keeps a batch's lease alive while its handler runs, and tells the handler when the lease is lost. */
import { ShardfeedError } from "./errors.js";
import { sleep } from "./retry.js";
import type { Transport } from "./transport.js";

/** Renewals are this frequent, so that two of them can fail before the lease runs out. */
const RENEWALS_PER_LEASE = 4;
const ANSWER_MS_MIN = 1000;

export interface ParkedRow {
  readonly id: string;
  readonly reason: string;
}

/** Whether the server says that the batch is no longer this worker's. */
export function isLeaseLost(error: unknown): boolean {
  return error instanceof ShardfeedError && error.code === "conflict";
}

export class Lease {
  readonly #lost = new AbortController();
  readonly #ended = new AbortController();

  /** Begins to renew at once. `path` is the consumer's. */
  constructor(transport: Transport, path: string, batch: string, seconds: number) {
    void this.#renew(transport, path, batch, seconds * 1000);
  }

  /** Aborts when the server refuses a renewal, or when the lease has run out because no renewal got through. */
  get lost(): AbortSignal {
    return this.#lost.signal;
  }

  stopRenewing(): void {
    this.#ended.abort();
  }

  async #renew(transport: Transport, path: string, batch: string, firstMs: number): Promise<void> {
    const { signal } = this.#ended;
    let leaseMs = firstMs;
    let renewedAt = performance.now();
    for (;;) {
      const intervalMs = leaseMs / RENEWALS_PER_LEASE;
      await sleep(intervalMs, signal);
      if (signal.aborted) return;
      const sentAt = performance.now();
      try {
        const parts = { body: { batch }, silenceMs: Math.max(intervalMs, ANSWER_MS_MIN), signal };
        leaseMs = (await transport.json<{ lease: number }>("POST", `${path}/_extend`, parts)).lease * 1000;
        renewedAt = sentAt;
      } catch (cause) {
        if (signal.aborted) return;
        if (!isLeaseLost(cause) && performance.now() - renewedAt < leaseMs) continue;
        return this.#lost.abort(new ShardfeedError("conflict", "The batch's lease was lost.", { cause }));
      }
    }
  }
}
