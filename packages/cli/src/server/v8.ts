import { PerformanceObserver } from "node:perf_hooks";
import { getHeapSpaceStatistics, setFlagsFromString } from "node:v8";

/** Both halves of V8's young generation. Left alone, it grows to 32 MiB in every process at the first burst of work. */
const YOUNG_BYTES_MAX = 16 * 1024 * 1024;
/** How far the old generation may grow past what is alive before it is collected. V8's own choice is up to 300. */
const GROWTH_PERCENT = 40;
/** How much of a function runs before it is optimised. With V8's 132 KiB a new process is slow for 10,000 writes. */
const WARM_BYTES = 10_000;

/**
 * Keeps a server's heap close to what it uses, and has it warm up soon. `--max-semi-space-size` would do part of this,
 * but works only on Node's own command line, which an installed command does not control. Where an operator has set it,
 * it is left to decide.
 */
export function tuneV8(): void {
  setFlagsFromString(`--heap-growing-percent=${GROWTH_PERCENT}`);
  // Later versions count calls instead, and have no such flag.
  if (process.versions.v8.startsWith("11.3.")) setFlagsFromString(`--interrupt-budget=${WARM_BYTES}`);
  if (/max.semi.space.size/.test(`${process.execArgv} ${process.env.NODE_OPTIONS}`)) return;
  let growing = true;
  new PerformanceObserver(() => {
    const young = getHeapSpaceStatistics().find(({ space_name }) => space_name === "new_space");
    if (growing === (young?.space_size ?? 0) < YOUNG_BYTES_MAX) return;
    growing = !growing;
    setFlagsFromString(`--semi-space-growth-factor=${growing ? 2 : 1}`);
  }).observe({ entryTypes: ["gc"] });
}
