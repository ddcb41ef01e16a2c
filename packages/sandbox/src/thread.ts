/** Supervises one worker thread, which runs one task at a time. Only ending it is sure to stop an endless script. */
import { Worker } from "node:worker_threads";
import { ApiError, type Env, LIMITS } from "@shardfeed/core";
import { CpuMeter, newThreadState } from "./cpu-meter.js";
import { type Answer, failedAnswer, type Task } from "./job.js";

const IDLE_MS = 30_000;
const SAMPLE_MS = 50;
/** A longer gap between two samples means that the process was paused, and does not count against the timeout. */
const GAP_MS_MAX = 1000;
/** These limit the thread's own heap, which holds documents and selectors. Scripts use WebAssembly memory. */
const RESOURCE_LIMITS = { maxOldGenerationSizeMb: 512, maxYoungGenerationSizeMb: 8 };

export interface Outcome extends Answer {
  /** Whether the program failed by using up its processor time. */
  readonly overran?: boolean;
  /** The processor time that the program took, less at most one interval between samples. */
  readonly cpuMs: number;
}

interface Running {
  readonly task: Task;
  readonly meter: CpuMeter;
  resolve(outcome: Outcome): void;
  reject(error: Error): void;
}

export class Thread {
  ended = false;
  /** The key of the program that the thread ran last, and therefore has compiled. */
  key = "";
  readonly #state = newThreadState();
  readonly #worker = new Worker(new URL("./worker.js", import.meta.url), {
    resourceLimits: RESOURCE_LIMITS,
    env: {},
    workerData: this.#state,
  });
  #running: Running | undefined;
  #cancelTimer: (() => void) | undefined;

  constructor(
    private readonly env: Env,
    private readonly busyThreads: () => number,
  ) {
    this.#worker.on("message", (answer: Answer) => this.#finish(answer));
    this.#worker.on("error", (err: NodeJS.ErrnoException) => {
      if (err.code === "ERR_WORKER_OUT_OF_MEMORY") this.#fail("ran out of memory", false);
      else env.log.error({ err }, "a sandbox thread failed");
      this.end();
    });
  }

  get task(): Task | undefined {
    return this.#running?.task;
  }

  /** Fails with `service_unavailable` if, after `timeoutMs`, the program has neither ended nor used up its CPU time. */
  run(task: Task, timeoutMs: number): Promise<Outcome> {
    this.key = task.key;
    return new Promise((resolve, reject) => {
      this.#running = { task, meter: new CpuMeter(this.#state), resolve, reject };
      this.#watch(this.#running.meter, timeoutMs);
      this.#worker.postMessage(task);
    });
  }

  end(reason = "The sandbox has stopped."): void {
    this.ended = true;
    this.#cancelTimer?.();
    this.#running?.reject(new ApiError("service_unavailable", reason));
    this.#running = undefined;
    void this.#worker.terminate();
  }

  #watch(meter: CpuMeter, timeoutMs: number): void {
    const since = this.env.now();
    this.#setTimer(SAMPLE_MS, () => {
      meter.sample(this.busyThreads());
      const leftMs = timeoutMs - Math.min(this.env.now() - since, GAP_MS_MAX);
      if (meter.usedMs > LIMITS.scriptMsMax) this.#fail(`ran for more than ${LIMITS.scriptMsMax} ms at a time`, true);
      else if (leftMs > 0) this.#watch(meter, leftMs);
      else this.end("The machine is too busy to finish a filter or a validator.");
    });
  }

  #fail(what: string, overran: boolean): void {
    if (this.task) this.#finish({ ...failedAnswer(this.task.program, what, true), overran });
  }

  #finish(outcome: Omit<Outcome, "cpuMs">): void {
    const running = this.#running;
    running?.meter.sample(this.busyThreads());
    running?.resolve({ ...outcome, cpuMs: running.meter.usedMs });
    this.#running = undefined;
    if (outcome.endThread || this.ended) this.end();
    else this.#setTimer(IDLE_MS, () => this.end());
  }

  #setTimer(delayMs: number, action: () => void): void {
    this.#cancelTimer?.();
    this.#cancelTimer = this.env.after(delayMs, action);
  }
}
