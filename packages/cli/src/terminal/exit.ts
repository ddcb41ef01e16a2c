/** The exit statuses of the commands, and the error that carries one. */
import { OperatorError } from "@shardfeed/core/basics";

/** Each status is documented in docs/reference/commands.md. */
export const EXIT = {
  /** A bad flag, or a request that the server refused. */
  failed: 1,
  /** The server did not answer, or cannot serve for now. */
  unavailable: 2,
  /** The command stopped waiting at its timeout, while the cluster carries on with the work. */
  timedOut: 3,
  /** The command ran to its end, and found bad records, a node that is down or a missed row. */
  problemsFound: 4,
  /** The token names writes that were lost. */
  rolledBack: 5,
  /** The token is older than the feed's trimmed history. */
  trimmed: 6,
} as const;

export class CommandError extends OperatorError {
  constructor(
    readonly exitCode: (typeof EXIT)[keyof typeof EXIT],
    message: string,
  ) {
    super(message);
  }

  /** Whether a `RetryBudget` tries again after this error. */
  get transient(): boolean {
    return this.exitCode === EXIT.unavailable;
  }
}
