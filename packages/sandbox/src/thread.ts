import { Worker } from "node:worker_threads";
import { ApiError, type Env, LIMITS } from "@shardfeed/core";
import { type Answer, failureOf, type Order } from "./job.js";

const IDLE_MS = 30_000;
/** Of the thread's own heap, which holds documents and selectors. Scripts have their memory elsewhere. */
const RESOURCE_LIMITS = { maxOldGenerationSizeMb: 512, maxYoungGenerationSizeMb: 8 };

export interface Outcome extends Answer {
  readonly overran?: boolean;
}

/** A worker thread that takes one order at a time. Ending it is the only deadline that always holds. */
export class Thread {
  ended = false;
  /** The program that it ran last, and so has compiled. */
  key = "";
  readonly #env: Env;
  readonly #worker = new Worker(new URL("./worker.js", import.meta.url), { resourceLimits: RESOURCE_LIMITS, env: {} });
  #running: { order: Order; resolve(outcome: Outcome): void; reject(error: Error): void } | undefined;
  #cancelTimer: (() => void) | undefined;

  constructor(env: Env) {
    this.#env = env;
    this.#worker.on("message", (answer: Answer) => this.#finish(answer));
    this.#worker.on("error", (err: NodeJS.ErrnoException) => {
      if (err.code === "ERR_WORKER_OUT_OF_MEMORY") this.#fail("ran out of memory", false);
      else env.log.error({ err }, "a sandbox thread failed");
      this.end();
    });
  }

  get order(): Order | undefined {
    return this.#running?.order;
  }

  run(order: Order): Promise<Outcome> {
    this.key = order.key;
    this.#setTimer(LIMITS.scriptMsMax, () => this.#fail(`ran for more than ${LIMITS.scriptMsMax} ms at a time`, true));
    return new Promise((resolve, reject) => {
      this.#running = { order, resolve, reject };
      this.#worker.postMessage(order);
    });
  }

  end(): void {
    this.ended = true;
    this.#cancelTimer?.();
    this.#running?.reject(new ApiError("service_unavailable", "The sandbox has stopped."));
    this.#running = undefined;
    void this.#worker.terminate();
  }

  #fail(what: string, overran: boolean): void {
    const { order } = this;
    if (order)
      this.#finish({ verdicts: [], failure: failureOf(order.program, what), logged: [], spent: true, overran });
  }

  #finish(outcome: Outcome): void {
    this.#running?.resolve(outcome);
    this.#running = undefined;
    if (outcome.spent || this.ended) this.end();
    else this.#setTimer(IDLE_MS, () => this.end());
  }

  #setTimer(delayMs: number, action: () => void): void {
    this.#cancelTimer?.();
    this.#cancelTimer = this.#env.after(delayMs, action);
  }
}
