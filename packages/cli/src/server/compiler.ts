/**
 * Settings of V8's compilers for a server. With the defaults, optimising takes much of a process's CPU for the first
 * seconds of each kind of work. These make it cheaper, and docs/measurements.md says what that gains.
 */
import { setFlagsFromString } from "node:v8";

const FLAGS = [
  // A function is otherwise compiled once more for each caller that inlines it, and again whenever that is deoptimised.
  "--max-inlined-bytecode-size=100",
  "--max-inlined-bytecode-size-cumulative=150",
  "--no-turbo-loop-peeling",
  // Each function leaves the interpreter as soon as it is due, without waiting for others.
  "--no-baseline-batch-compilation",
];

/** The flags only steer later compilations, so they are safe to set while the process runs. */
export function tuneCompiler(): void {
  for (const flag of FLAGS) setFlagsFromString(flag);
}
