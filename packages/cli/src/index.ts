/** The entry point of the `shardfeed` command. */
import { OperatorError } from "@shardfeed/core/basics";
import { buildProgram } from "./program.js";
import { CommandError, EXIT } from "./terminal/exit.js";
import { printError } from "./terminal/output.js";

/** Runs the command and exits. An `OperatorError` is printed as one line, and any other error keeps its stack trace. */
export async function main(version: string): Promise<never> {
  try {
    await buildProgram(version).parseAsync();
  } catch (error) {
    if (!(error instanceof OperatorError)) throw error;
    printError(error.message);
    process.exit(error instanceof CommandError ? error.exitCode : EXIT.failed);
  }
  process.exit(0);
}
