/** `shardfeed tail`: follows a feed across outages. Rows are passed on as text, so that no document is altered. */
import { type FeedOptions, type RollbackError, ShardfeedError } from "@shardfeed/client";
import { type ClientOptions, readSelector } from "../client/options.js";
import { retryOptions, withDatabase } from "../client/typed-client.js";
import { CommandError, EXIT } from "../terminal/exit.js";
import { printable, printError } from "../terminal/output.js";
import { stopSignal } from "../terminal/signals.js";
import { TailOutput } from "./output.js";

export interface TailOptions extends ClientOptions {
  readonly checkpoint?: string;
  readonly since: string;
  readonly follow: boolean;
  readonly limit?: number;
  readonly includeDocs?: boolean;
  readonly channels?: readonly string[];
  readonly backfill?: boolean;
  readonly revocations?: boolean;
  readonly selector?: string;
  readonly id?: readonly string[];
  readonly ranges?: readonly string[];
  readonly durable?: boolean;
  readonly acceptRollback?: boolean;
  readonly retryFor?: number;
}

export function tail(name: string, options: TailOptions): Promise<void> {
  return withDatabase(name, options, async (db) => {
    const feedOptions = feedOptionsOf(options);
    const output = new TailOutput(options.checkpoint, options.since);
    let isAccepted = false;
    try {
      for await (const { lines, seq } of db.changes({ ...feedOptions, since: output.since }).pages()) {
        isAccepted = true;
        if (!(await output.write(lines.length > 0 ? `${lines.join("\n")}\n` : "", seq))) break;
      }
    } catch (error) {
      const isTrimmed = error instanceof ShardfeedError && (error.status === 410 || error.code === "since_trimmed");
      throw isTrimmed ? trimmedError(name, options) : error;
    } finally {
      // A `--since` that the server never accepted must not become the checkpoint.
      if (isAccepted) output.save();
    }
  });
}

function feedOptionsOf(options: TailOptions): FeedOptions {
  const { follow, limit, includeDocs, channels, backfill, revocations, ranges, durable } = options;
  const onRollback = ({ message }: RollbackError): void => {
    if (!options.acceptRollback)
      throw new CommandError(EXIT.rolledBack, `${message} To go on, give --accept-rollback.`);
    printError(message);
  };
  return {
    ...retryOptions(options.retryFor, (message) => printError(printable(message))),
    follow,
    limit,
    includeDocs,
    channels,
    backfill,
    revocations,
    selector: readSelector(options.selector),
    docIds: options.id,
    ranges,
    durable,
    onRollback,
    signal: stopSignal(),
  };
}

function trimmedError(db: string, { checkpoint }: TailOptions): CommandError {
  const advice = `${checkpoint ? `Delete ${checkpoint}, and read` : "Read"} again with --since 0.`;
  const message = `410: ${db} was trimmed past this position, so deletions may have been missed. ${advice}`;
  return new CommandError(EXIT.trimmed, message);
}
