/** Queues jobs fairly by database, and hands them to worker threads, which start when needed and end when idle. */
import { ApiError, type Env } from "@shardfeed/core";
import { type Job, type JobResult, programKey, type Task } from "./job.js";
import { Thread } from "./thread.js";

interface Waiter {
  readonly task: Task;
  readonly length: number;
  /** Whether the task has waited long enough to justify starting another thread. */
  mayAddThread: boolean;
  /** Counted in timer steps, so that a pause of the process counts as only one step. */
  waitedMs: number;
  cancelTimer(): void;
  resolve(result: JobResult): void;
  reject(error: unknown): void;
}

const THREADS_MAX = 4;
/** Keeps one database from taking every thread. Its threads run different scripts, so no script takes all of them. */
const THREADS_PER_DATABASE_MAX = 2;
const ADD_THREAD_AFTER_MS = 100;
const WAIT_STEP_MS = 1000;
const WAIT_MS_MAX = 12_000;
/** Bounds waiting and running together, however busy the machine, to within the 30 s timeout of a call. */
const JOB_MS_MAX = 27_000;
const WAITING_PER_DATABASE_MAX = 10_000;
const WAITING_LENGTH_PER_DATABASE_MAX = 64 * 1024 * 1024;
/** The total length of the inputs that go to a thread at once. A longer first input goes alone. */
const INPUT_LENGTH_MAX = 1024 * 1024;

export class Sandbox {
  /** A queue for each database. The map's own sequence is the rotation: the first is served next. */
  readonly #queues = new Map<string, Waiter[]>();
  #threads: Thread[] = [];
  #closed = false;

  constructor(private readonly env: Env) {}

  /** Fails with an `ApiError`, which is `service_unavailable` whenever the program is not to blame. */
  run(job: Job): Promise<JobResult> {
    let length = 0;
    const beyond = job.inputs.findIndex((input) => {
      if (length > 0 && length + input.length > INPUT_LENGTH_MAX) return true;
      length += input.length;
      return false;
    });
    const task = { ...job, inputs: beyond < 0 ? job.inputs : job.inputs.slice(0, beyond), key: programKey(job) };
    const queue = this.#queues.get(job.database) ?? [];
    const waiting = queue.reduce((sum, waiter) => sum + waiter.length, 0);
    if (this.#closed || queue.length >= WAITING_PER_DATABASE_MAX || waiting > WAITING_LENGTH_PER_DATABASE_MAX) {
      return Promise.reject(busyError());
    }
    return new Promise((resolve, reject) => {
      const cancelTimer = this.env.after(ADD_THREAD_AFTER_MS, () => {
        waiter.mayAddThread = true;
        this.#wait(waiter);
        this.#dispatch();
      });
      const waiter: Waiter = { task, length, mayAddThread: false, waitedMs: 0, cancelTimer, resolve, reject };
      queue.push(waiter);
      this.#queues.set(job.database, queue);
      this.#dispatch();
    });
  }

  close(): void {
    this.#closed = true;
    for (const waiter of [...this.#queues.values()].flat()) this.#remove(waiter).reject(busyError());
    for (const thread of this.#threads) thread.end();
  }

  #wait(waiter: Waiter): void {
    waiter.cancelTimer = this.env.after(WAIT_STEP_MS, () => {
      waiter.waitedMs += WAIT_STEP_MS;
      // Wait longer while the same feed's filter is running: if that overruns, this task gets its error, not a 503.
      const isBehindSameRequest = this.#threads.some(({ task }) => task && isSameRequest(task, waiter.task));
      if (waiter.waitedMs < (isBehindSameRequest ? JOB_MS_MAX : WAIT_MS_MAX)) this.#wait(waiter);
      else this.#remove(waiter).reject(busyError());
    });
  }

  #dispatch(): void {
    this.#threads = this.#threads.filter(({ ended }) => !ended);
    for (const [database, queue] of [...this.#queues]) {
      const running = this.#threads.flatMap(({ task }) => (task?.database === database ? [task.key] : []));
      const waiter = running.length < THREADS_PER_DATABASE_MAX && queue.find(({ task }) => !running.includes(task.key));
      const thread = waiter && this.#threadFor(waiter);
      if (waiter && thread) void this.#serve(this.#remove(waiter), thread);
    }
  }

  #threadFor({ task, mayAddThread }: Waiter): Thread | undefined {
    const idle = this.#threads.filter((thread) => !thread.task);
    if (idle.length > 0) return idle.find(({ key }) => key === task.key) ?? idle[0];
    if (this.#threads.length >= (mayAddThread ? THREADS_MAX : 1)) return undefined;
    this.#threads.push(new Thread(this.env, () => this.#threads.filter(({ task }) => task).length));
    return this.#threads.at(-1);
  }

  async #serve({ task, waitedMs, resolve, reject }: Waiter, thread: Thread): Promise<void> {
    const { database } = task;
    try {
      const { verdicts, cpuMs, failure, logged, overran } = await thread.run(task, JOB_MS_MAX - waitedMs);
      for (const text of logged) this.env.log.info({ database, text }, "a script logged");
      const error = failure && new ApiError(failure.error, failure.reason);
      if (error) reject(error);
      else resolve({ verdicts, cpuMs });
      // The other ranges of the same feed would each take as long to fail.
      if (overran) {
        const same = (other: Waiter): boolean => isSameRequest(other.task, task);
        for (const other of this.#queues.get(database)?.filter(same) ?? []) this.#remove(other).reject(error);
      }
    } catch (error) {
      reject(error);
    }
    const queue = this.#queues.get(database);
    // Inserting the queue again moves this database to the back of the rotation.
    if (queue && this.#queues.delete(database)) this.#queues.set(database, queue);
    this.#dispatch();
  }

  #remove(waiter: Waiter): Waiter {
    const { database } = waiter.task;
    const queue = this.#queues.get(database) as Waiter[];
    queue.splice(queue.indexOf(waiter), 1);
    if (queue.length === 0) this.#queues.delete(database);
    waiter.cancelTimer();
    return waiter;
  }
}

/** Whether both tasks run the same filter with the same `req`, as the ranges of one feed do. */
function isSameRequest(a: Task, b: Task): boolean {
  return a.program.kind !== "validator" && a.key === b.key && a.shared === b.shared;
}

function busyError(): ApiError {
  return new ApiError("service_unavailable", "Too many filters or validators are waiting to run.");
}
