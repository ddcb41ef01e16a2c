import { OperatorError } from "@shardfeed/core";
import { buildProgram } from "./program.js";
import { tuneV8 } from "./server/v8.js";
import { CommandError, EXIT } from "./terminal/exit.js";
import { complain } from "./terminal/terminal.js";

/** Runs the `shardfeed` command to its end, and exits. Anything but an operator's fault keeps its stack trace. */
export async function main(version: string): Promise<never> {
  tuneV8();
  try {
    await buildProgram(version).parseAsync();
  } catch (error) {
    if (!(error instanceof OperatorError)) throw error;
    complain(error.message);
    process.exit(error instanceof CommandError ? error.exitCode : EXIT.failed);
  }
  process.exit(0);
}
