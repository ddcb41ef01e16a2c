/** How a bad file of a backup, or a failure of the disk, is told to the operator. */
import { CommandError, EXIT } from "../../terminal/exit.js";

/** A file of a backup is missing, or is not what was written. */
export class DamageError extends CommandError {
  constructor(path: string, problem: string) {
    super(EXIT.problemsFound, `${path} ${problem}.`);
  }
}

/** Turns a failed system call, such as a write to a full disk, into one line that names the directory. */
export async function inDirectory<T>(dir: string, work: () => Promise<T>): Promise<T> {
  try {
    return await work();
  } catch (error) {
    if (!(error instanceof Error && "syscall" in error)) throw error;
    throw new CommandError(EXIT.failed, `Cannot use ${dir}: ${error.message}.`);
  }
}
