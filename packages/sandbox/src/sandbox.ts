import { ApiError, type Env } from "@shardfeed/core";
import { type Job, keyOf, type Order, type Verdict } from "./job.js";
import { Thread } from "./thread.js";

interface Waiter {
  readonly order: Order;
  readonly length: number;
  /** It has waited long enough to be worth another thread. */
  impatient: boolean;
  cancelTimer(): void;
  resolve(verdicts: readonly Verdict[]): void;
  reject(error: unknown): void;
}

const THREADS_MAX = 4;
/** So that one database cannot hold every thread, nor one program all those of its database. */
const THREADS_PER_DATABASE_MAX = 2;
const SPILL_MS = 100;
/** Together with a script's own time, well within what a call between processes may take. */
const WAIT_MS_MAX = 12_000;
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

  /** The verdicts on as many of the first inputs as one turn allows, which is at least one. Fails with an `ApiError`. */
  run(job: Job): Promise<readonly Verdict[]> {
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
        waiter.cancelTimer = this.#env.after(WAIT_MS_MAX, () => this.#remove(waiter).reject(busy()));
        this.#dispatch();
      });
      const waiter: Waiter = { order, length, impatient: false, cancelTimer, resolve, reject };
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
    this.#threads.push(new Thread(this.#env));
    return this.#threads.at(-1);
  }

  async #serve({ order, resolve, reject }: Waiter, thread: Thread): Promise<void> {
    const { database, program } = order;
    try {
      const { verdicts, failure, logged, overran } = await thread.run(order);
      for (const text of logged) this.#env.log.info({ database, text }, "a script logged");
      const error = failure && new ApiError(failure.error, failure.reason);
      if (error) reject(error);
      else resolve(verdicts);
      // The other ranges of the same feed would each take as long to fail.
      if (overran && program.kind !== "validator") {
        const same = (other: Waiter): boolean => other.order.key === order.key && other.order.shared === order.shared;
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

function busy(): ApiError {
  return new ApiError("service_unavailable", "Too many filters or validators are waiting to run.");
}
