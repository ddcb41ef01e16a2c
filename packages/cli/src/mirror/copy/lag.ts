/** Sums up how far the mirror is, and tells a Shardfeed target, which shows it in `status` and in its metrics. */
import type { MirrorReport } from "@shardfeed/core";
import { MIRROR_REPORT_SECONDS } from "@shardfeed/core";
import { hasStatus } from "../../client/client.js";
import type { Context } from "../context.js";
import { digestOf } from "./checkpoint.js";
import type { Job } from "./job.js";

const SILENCE_MS_MAX = 5000;
const ID_LENGTH = 12;

export interface Totals extends MirrorReport {
  readonly written: number;
  readonly problems: number;
}

export function sumUp({ source, named }: Context, jobs: Iterable<Job>): Totals {
  const nowMs = performance.now();
  const totals = { databases: 0, written: 0, pending: 0, refused: 0, problems: 0 };
  // While the source cannot be reached, nobody knows what it has been given.
  let behindSinceMs = source.unreachableSinceMs ?? nowMs;
  for (const { tally } of jobs) {
    totals.databases++;
    totals.written += tally.written;
    totals.pending += tally.pending;
    totals.refused += tally.refused;
    totals.problems += tally.problems + Number(tally.hasMissedDeletions);
    behindSinceMs = Math.min(behindSinceMs, tally.behindSinceMs ?? nowMs);
  }
  const lag_seconds = Math.round((nowMs - behindSinceMs) / 100) / 10;
  return {
    source: named?.source.url ?? source.settings.url,
    database: named?.target.name ?? null,
    lag_seconds,
    ...totals,
  };
}

/** Reports are sent once and never retried: the next one is only moments away. */
export class LagReporter {
  readonly #path: string;
  #isWanted: boolean;
  #last = { text: "", atMs: 0 };
  #sending: Promise<void> | undefined;

  constructor(private readonly context: Context) {
    const { source, target, named } = context;
    const id = digestOf(named?.source.url ?? source.settings.url, named?.target.name ?? "").slice(0, ID_LENGTH);
    this.#path = `/_mirrors/${id}`;
    this.#isWanted = target.settings.features.includes("mirror");
  }

  report({ written: _written, problems: _problems, ...report }: Totals): void {
    const text = JSON.stringify(report);
    const atMs = performance.now();
    const isDue = text !== this.#last.text || atMs - this.#last.atMs >= MIRROR_REPORT_SECONDS * 1000;
    if (!isDue || this.#sending) return;
    this.#last = { text, atMs };
    this.#sending = this.#send("PUT", text).finally(() => {
      this.#sending = undefined;
    });
  }

  /** A copy that is complete has no lag. A mirror that was stopped keeps its report, so that its lag is seen to grow. */
  async withdraw(): Promise<void> {
    await this.#sending;
    if (this.#last.text !== "") await this.#send("DELETE");
  }

  async #send(method: string, body?: string): Promise<void> {
    if (!this.#isWanted) return;
    await this.context.target.jsonOnce(method, this.#path, { body, silenceMs: SILENCE_MS_MAX }).catch((error) => {
      if (!hasStatus(error, 401, 403, 409)) return;
      this.context.report.warn(`The target will not show this mirror's lag: ${error.message}`);
      this.#isWanted = error.status === 409;
    });
  }
}
