import { ApiError, type Env } from "@shardfeed/core";
import { type Job, keyOf, type Order, type Turn } from "./job.js";
import { Thread } from "./thread.js";

interface Waiter {
  readonly order: Order;
  readonly length: number;
  /** It has waited long enough to be worth another thread. */
  impatient: boolean;
  /** Counted in steps, so that a pause of the process counts as one. */
  waitedMs: number;
  cancelTimer(): void;
  resolve(turn: Turn): void;
  reject(error: unknown): void;
}

const THREADS_MAX = 4;
/** So that one database cannot hold every thread, nor one program all those of its database. */
const THREADS_PER_DATABASE_MAX = 2;
const SPILL_MS = 100;
const WAIT_STEP_MS = 1000;
const WAIT_MS_MAX = 12_000;
/** For waiting and running together, however busy the machine. Within the 30 s that a call between processes may take. */
const JOB_MS_MAX = 27_000;
const WAITING_PER_DATABASE_MAX = 10_000;
const WAITING_LENGTH_PER_DATABASE_MAX = 64 * 1024 * 1024;
/** Of the inputs that go to a thread at once, unless the first alone is longer. */
const INPUT_LENGTH_MAX = 1024 * 1024;

/** Runs what users wrote on other threads, which start when needed and end when idle. */
export class Sandbox {
  readonly #env: Env;
  /** By database, the one whose turn is next first. */
  readonly #queues = new Map<string, Waiter[]>();
  #threads: Thread[] = [];
  #closed = false;

  constructor(env: Env) {
    this.#env = env;
  }

  /** Fails with an `ApiError`, which is `service_unavailable` whenever the fault is not the program's. */
  run(job: Job): Promise<Turn> {
    let length = 0;
    const beyond = job.inputs.findIndex((input) => {
      if (length > 0 && length + input.length > INPUT_LENGTH_MAX) return true;
      length += input.length;
      return false;
    });
    const order = { ...job, inputs: beyond < 0 ? job.inputs : job.inputs.slice(0, beyond), key: keyOf(job) };
    const queue = this.#queues.get(job.database) ?? [];
    const waiting = queue.reduce((sum, waiter) => sum + waiter.length, 0);
    if (this.#closed || queue.length >= WAITING_PER_DATABASE_MAX || waiting > WAITING_LENGTH_PER_DATABASE_MAX) {
      return Promise.reject(busy());
    }
    return new Promise((resolve, reject) => {
      const cancelTimer = this.#env.after(SPILL_MS, () => {
        waiter.impatient = true;
        this.#wait(waiter);
        this.#dispatch();
      });
      const waiter: Waiter = { order, length, impatient: false, waitedMs: 0, cancelTimer, resolve, reject };
      queue.push(waiter);
      this.#queues.set(job.database, queue);
      this.#dispatch();
    });
  }

  close(): void {
    this.#closed = true;
    for (const waiter of [...this.#queues.values()].flat()) this.#remove(waiter).reject(busy());
    for (const thread of this.#threads) thread.end();
  }

  #wait(waiter: Waiter): void {
    waiter.cancelTimer = this.#env.after(WAIT_STEP_MS, () => {
      waiter.waitedMs += WAIT_STEP_MS;
      // If the job that it waits behind turns out to be endless, that is the answer to this one too.
      const sharesFate = this.#threads.some(({ order }) => order && isSameRequest(order, waiter.order));
      if (waiter.waitedMs < (sharesFate ? JOB_MS_MAX : WAIT_MS_MAX)) this.#wait(waiter);
      else this.#remove(waiter).reject(busy());
    });
  }

  #dispatch(): void {
    this.#threads = this.#threads.filter(({ ended }) => !ended);
    for (const [database, queue] of [...this.#queues]) {
      const running = this.#threads.flatMap(({ order }) => (order?.database === database ? [order.key] : []));
      const waiter =
        running.length < THREADS_PER_DATABASE_MAX && queue.find(({ order }) => !running.includes(order.key));
      const thread = waiter && this.#threadFor(waiter);
      if (waiter && thread) void this.#serve(this.#remove(waiter), thread);
    }
  }

  #threadFor({ order, impatient }: Waiter): Thread | undefined {
    const idle = this.#threads.filter((thread) => !thread.order);
    if (idle.length > 0) return idle.find(({ key }) => key === order.key) ?? idle[0];
    if (this.#threads.length >= (impatient ? THREADS_MAX : 1)) return undefined;
    this.#threads.push(new Thread(this.#env, () => this.#threads.filter(({ order }) => order).length));
    return this.#threads.at(-1);
  }

  async #serve({ order, waitedMs, resolve, reject }: Waiter, thread: Thread): Promise<void> {
    const { database } = order;
    try {
      const { verdicts, cpuMs, failure, logged, overran } = await thread.run(order, JOB_MS_MAX - waitedMs);
      for (const text of logged) this.#env.log.info({ database, text }, "a script logged");
      const error = failure && new ApiError(failure.error, failure.reason);
      if (error) reject(error);
      else resolve({ verdicts, cpuMs });
      // The other ranges of the same feed would each take as long to fail.
      if (overran) {
        const same = (other: Waiter): boolean => isSameRequest(other.order, order);
        for (const other of this.#queues.get(database)?.filter(same) ?? []) this.#remove(other).reject(error);
      }
    } catch (error) {
      reject(error);
    }
    const queue = this.#queues.get(database);
    if (queue && this.#queues.delete(database)) this.#queues.set(database, queue);
    this.#dispatch();
  }

  #remove(waiter: Waiter): Waiter {
    const { database } = waiter.order;
    const queue = this.#queues.get(database) as Waiter[];
    queue.splice(queue.indexOf(waiter), 1);
    if (queue.length === 0) this.#queues.delete(database);
    waiter.cancelTimer();
    return waiter;
  }
}

/** Whether both are of one filter with one `req`, as the ranges of a feed are. */
function isSameRequest(a: Order, b: Order): boolean {
  return a.program.kind !== "validator" && a.key === b.key && a.shared === b.shared;
}

function busy(): ApiError {
  return new ApiError("service_unavailable", "Too many filters or validators are waiting to run.");
}
