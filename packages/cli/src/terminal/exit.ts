import { OperatorError } from "@shardfeed/core";

/** Exit statuses besides 0. Each is stated in docs/reference/commands.md or docs/guides/tools.md. */
export const EXIT = {
  /** A bad flag, or a request that the server refused. */
  failed: 1,
  /** The server did not answer, or cannot serve for now. */
  unavailable: 2,
  /** The wait ran out, and the work goes on. */
  timedOut: 3,
  /** The command ran to its end, and found bad records, a node that is down or a missed row. */
  faulty: 4,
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
}
