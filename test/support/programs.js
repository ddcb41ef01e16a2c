// Programs that some tests need and a machine may lack. Such tests are skipped, and the run says so.
import { spawnSync } from "node:child_process";

/**
 * Writes past the test runner, which hides the console output of tests that do not fail.
 * @param {string} what The tests that are skipped.
 * @param {string} advice What is missing, and how to get it.
 */
export function reportSkipped(what, advice) {
  process.stderr.write(`\nSkipped ${what}: ${advice}.\n`);
}

/**
 * Whether the program runs. If it does not, this reports that `what` is skipped.
 * @param {string} program
 * @param {string} what
 * @param {string} [versionArgument] An argument with which the program succeeds and does nothing.
 */
export function hasProgram(program, what, versionArgument = "--version") {
  const runs = spawnSync(program, [versionArgument]).status === 0;
  if (!runs) reportSkipped(what, `\`${program}\` is not installed`);
  return runs;
}
