import { Worker } from "node:worker_threads";
import { ApiError, type Env, LIMITS } from "@shardfeed/core";
import { CpuMeter, newThreadState } from "./cpu-meter.js";
import { type Answer, failureOf, type Order } from "./job.js";

const IDLE_MS = 30_000;
const SAMPLE_MS = 50;
/** A longer gap between two samples is a pause of the process, which does not use up an order's patience. */
const GAP_MS_MAX = 1000;
/** Of the thread's own heap, which holds documents and selectors. Scripts have their memory elsewhere. */
const RESOURCE_LIMITS = { maxOldGenerationSizeMb: 512, maxYoungGenerationSizeMb: 8 };

export interface Outcome extends Answer {
  readonly overran?: boolean;
  /** The processor time that the program took, less at most one interval between samples. */
  readonly cpuMs: number;
}

interface Running {
  readonly order: Order;
  readonly meter: CpuMeter;
  resolve(outcome: Outcome): void;
  reject(error: Error): void;
}

/** A worker thread that takes one order at a time. Ending it is the only deadline that always holds. */
export class Thread {
  ended = false;
  /** The program that it ran last, and so has compiled. */
  key = "";
  readonly #env: Env;
  readonly #busyThreads: () => number;
  readonly #state = newThreadState();
  readonly #worker = new Worker(new URL("./worker.js", import.meta.url), {
    resourceLimits: RESOURCE_LIMITS,
    env: {},
    workerData: this.#state,
  });
  #running: Running | undefined;
  #cancelTimer: (() => void) | undefined;

  constructor(env: Env, busyThreads: () => number) {
    this.#env = env;
    this.#busyThreads = busyThreads;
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

  /** Fails with `service_unavailable` if, after `patienceMs`, the program has neither ended nor had all its time. */
  run(order: Order, patienceMs: number): Promise<Outcome> {
    this.key = order.key;
    return new Promise((resolve, reject) => {
      this.#running = { order, meter: new CpuMeter(this.#state), resolve, reject };
      this.#watch(this.#running.meter, patienceMs);
      this.#worker.postMessage(order);
    });
  }

  end(reason = "The sandbox has stopped."): void {
    this.ended = true;
    this.#cancelTimer?.();
    this.#running?.reject(new ApiError("service_unavailable", reason));
    this.#running = undefined;
    void this.#worker.terminate();
  }

  #watch(meter: CpuMeter, patienceMs: number): void {
    const since = this.#env.now();
    this.#setTimer(SAMPLE_MS, () => {
      meter.sample(this.#busyThreads());
      const leftMs = patienceMs - Math.min(this.#env.now() - since, GAP_MS_MAX);
      if (meter.usedMs > LIMITS.scriptMsMax) this.#fail(`ran for more than ${LIMITS.scriptMsMax} ms at a time`, true);
      else if (leftMs > 0) this.#watch(meter, leftMs);
      else this.end("The machine is too busy to finish a filter or a validator.");
    });
  }

  #fail(what: string, overran: boolean): void {
    const { order } = this;
    if (order)
      this.#finish({ verdicts: [], failure: failureOf(order.program, what), logged: [], spent: true, overran });
  }

  #finish(outcome: Omit<Outcome, "cpuMs">): void {
    const running = this.#running;
    running?.meter.sample(this.#busyThreads());
    running?.resolve({ ...outcome, cpuMs: running.meter.usedMs });
    this.#running = undefined;
    if (outcome.spent || this.ended) this.end();
    else this.#setTimer(IDLE_MS, () => this.end());
  }

  #setTimer(delayMs: number, action: () => void): void {
    this.#cancelTimer?.();
    this.#cancelTimer = this.#env.after(delayMs, action);
  }
}
