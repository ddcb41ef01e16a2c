// How any workload is warmed up, repeated and timed.
import { cpuSecondsOf, withPeak } from "./proc.js";

const PASSES_MAX = 1000;
const TIME_SCALE_MIN = 0.02;

/** The sizes and times for warm processes at a `--scale`. Times shrink with it, but do not grow. */
export function planAt(scale) {
  const count = (full) => Math.max(1, Math.round(full * scale));
  const ms = (full) => full * Math.min(1, Math.max(scale, TIME_SCALE_MIN));
  return { count, ms, documents: count(20_000), settleMs: ms(3000), warmMs: ms(700), measureMs: ms(1500) };
}

/** Gives a workload no warm-up of its own, and times only its first few passes. */
export function coldPlan(plan) {
  return { ...plan, isCold: true, warmMs: 0, measureMs: 0 };
}

export function quantile(numbers, share) {
  const sorted = numbers.toSorted((a, b) => a - b);
  const at = (sorted.length - 1) * share;
  const [below, above] = [sorted[Math.floor(at)], sorted[Math.ceil(at)]];
  return below + (above - below) * (at % 1);
}

export function median(numbers) {
  return quantile(numbers, 0.5);
}

/** Adds up the time and the CPU of the timed parts. */
export class Stopwatch {
  seconds = 0;
  cpu = {};
  #server;

  constructor(server) {
    this.#server = server;
  }

  /** Resolves with `[ms, what work gave]`. */
  time = async (work) => {
    this.#addServerCpu(-1);
    const usage = process.cpuUsage();
    const start = performance.now();
    const result = await work();
    const ms = performance.now() - start;
    const { user, system } = process.cpuUsage(usage);
    this.#addServerCpu(1);
    this.cpu.client = (this.cpu.client ?? 0) + (user + system) / 1e6;
    this.seconds += ms / 1000;
    return [ms, result];
  };

  #addServerCpu(sign) {
    for (const [role, pids] of Object.entries(this.#server.roles)) {
      this.cpu[role] = (this.cpu[role] ?? 0) + sign * cpuSecondsOf(pids);
    }
  }
}

async function repeat(pass, { ms, passesMin }) {
  const deadline = performance.now() + ms;
  const passes = [];
  while (passes.length < passesMin || (passes.length < PASSES_MAX && performance.now() < deadline)) {
    passes.push(await pass());
  }
  return passes;
}

/**
 * `workload.begin(db, plan)` gives a function that makes and checks one pass, and resolves with `{ ms, count }`.
 * The `figure` is that of the median pass.
 */
export async function measure(workload, db, plan) {
  const { server } = db;
  const { unit, passesMin = 1, coldPasses = passesMin } = workload;
  await server.settle(plan.settleMs);
  return withPeak(server.pids, async () => {
    const pass = await workload.begin(db, plan);
    const warming = { time: new Stopwatch(server).time, isWarmUp: true };
    if (plan.warmMs > 0) await repeat(() => pass(warming), { ms: plan.warmMs, passesMin: 1 });
    const watch = new Stopwatch(server);
    const passes = await repeat(() => pass({ time: watch.time }), {
      ms: plan.measureMs,
      passesMin: plan.isCold ? coldPasses : passesMin,
    });
    return {
      figure: median(passes.map(({ ms, count }) => (unit === "ms" ? ms : (count / ms) * 1000))),
      passes: passes.length,
      count: passes.reduce((total, { count }) => total + count, 0),
      seconds: watch.seconds,
      cpu: watch.cpu,
    };
  });
}
