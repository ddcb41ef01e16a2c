/**
 * Measures the processor time of a script from outside its thread, which a script that never returns cannot do itself.
 * Elapsed time would also count a pause of the process, and every wait for a core.
 */
import { readFileSync, readlinkSync } from "node:fs";
import { performance } from "node:perf_hooks";

/** What a worker tells its meter, in memory that both share. */
export type ThreadState = Int32Array;

const THREAD_ID = 0;
const IN_SCRIPT = 1;
/** Linux counts a thread's time in hundredths of a second, whatever the kernel's own tick. */
const CLOCK_TICK_MS = 10;

export function newThreadState(): ThreadState {
  return new Int32Array(new SharedArrayBuffer(2 * Int32Array.BYTES_PER_ELEMENT));
}

/** The worker calls this to publish its thread id. Without Linux's `/proc` the id stays 0, and the meter estimates. */
export function announceThread(state: ThreadState): void {
  try {
    Atomics.store(state, THREAD_ID, Number(readlinkSync("/proc/thread-self").split("/").at(-1)));
  } catch {
    Atomics.store(state, THREAD_ID, 0);
  }
}

/** Called by the worker. Only what happens within `work` counts as the script's time. */
export function metered<T>(state: ThreadState, work: () => T): T {
  Atomics.store(state, IN_SCRIPT, 1);
  try {
    return work();
  } finally {
    Atomics.store(state, IN_SCRIPT, 0);
  }
}

interface Reading {
  readonly wallMs: number;
  readonly threadMs: number | undefined;
  readonly processMs: number;
  /** How long the main thread has been at work. */
  readonly mainMs: number;
}

/** Meters one task, from the first sample that finds the script running, so it errs in the script's favour. */
export class CpuMeter {
  usedMs = 0;
  #last: Reading | undefined;

  constructor(private readonly state: ThreadState) {}

  /** `busyThreads` is how many of the sandbox's threads have a task, this one included. */
  sample(busyThreads: number): void {
    const last = this.#last;
    if (!last && Atomics.load(this.state, IN_SCRIPT) === 0) return;
    const { user, system } = process.cpuUsage();
    const now: Reading = {
      wallMs: performance.now(),
      threadMs: readThreadMs(Atomics.load(this.state, THREAD_ID)),
      processMs: (user + system) / 1000,
      mainMs: performance.eventLoopUtilization().active,
    };
    if (last) this.usedMs += usedBetween(last, now, busyThreads);
    this.#last = now;
  }
}

/** Where a thread's own time cannot be read, the process's is shared out among the threads that were at work. */
function usedBetween(from: Reading, to: Reading, busyThreads: number): number {
  if (from.threadMs !== undefined && to.threadMs !== undefined) return to.threadMs - from.threadMs;
  const wallMs = to.wallMs - from.wallMs;
  const mainShare = wallMs > 0 ? (to.mainMs - from.mainMs) / wallMs : 0;
  return Math.min(wallMs, (to.processMs - from.processMs) / (busyThreads + mainShare));
}

function readThreadMs(id: number): number | undefined {
  if (id === 0) return undefined;
  try {
    const stat = readFileSync(`/proc/self/task/${id}/stat`, "latin1");
    // The thread's name, in brackets, may hold spaces. The 12th and 13th fields after it are user and system time.
    const fields = stat.slice(stat.lastIndexOf(")") + 2).split(" ");
    const ticks = Number(fields[11]) + Number(fields[12]);
    return Number.isFinite(ticks) ? ticks * CLOCK_TICK_MS : undefined;
  } catch {
    return undefined;
  }
}
