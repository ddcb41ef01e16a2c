/** The definition of `shardfeed consume`. */
import { type Command, Option } from "commander";
import { addClientCommand, RETRY_SECONDS_MAX } from "../client/options.js";
import { integerIn, nonEmpty } from "../terminal/flags.js";
import type { ConsumeOptions } from "./consume.js";

const CONCURRENCY_MAX = 256;
const TIMEOUT_SECONDS_MAX = 24 * 3600;

const HELP = `
A command reads the rows as JSON lines, and finds SHARDFEED_DB, SHARDFEED_CONSUMER, SHARDFEED_RANGE, SHARDFEED_FENCE
and SHARDFEED_ATTEMPT in its environment. Status 0 acks the batch, 75 means "try later", and any other is a failure.

An endpoint acks with a 2xx, and blames the batch with 400, 413 or 422. Anything else means "try later". Posts are
signed if SHARDFEED_POST_SECRET is set, or SHARDFEED_POST_SECRET_FILE names a file that holds the secret.`;

export function defineConsume(program: Command): void {
  const count = integerIn(1, Number.MAX_SAFE_INTEGER);
  addClientCommand(program, "consume", "hand a consumer's batches to a command or a URL, and ack those that succeed")
    .argument("<db>", "the database", nonEmpty)
    .argument("<name>", 'the consumer, from "consumers create"', nonEmpty)
    .option("--exec <command>", "run this shell command for each batch", nonEmpty)
    .addOption(new Option("--post <url>", "post each batch to this URL").conflicts("exec"))
    .option("--concurrency <count>", "handle this many batches at once (default: 1)", integerIn(1, CONCURRENCY_MAX))
    .option("--batch-size <rows>", "the most rows in a batch (default: 100)", count)
    .option(
      "--timeout <seconds>",
      "give up on a batch after this long (default: 600 for --exec, 60 for --post)",
      integerIn(1, TIMEOUT_SECONDS_MAX),
    )
    .option("--park-streak <rows>", "while no batch succeeds, park at most this many of a range (default: 3)", count)
    .option("--no-follow", "stop when there is nothing to take")
    .option(
      "--retry-for <seconds>",
      "give up after an outage of the server this long (default: never)",
      integerIn(0, RETRY_SECONDS_MAX),
    )
    .addHelpText("after", HELP)
    .action(async (db: string, name: string, options: ConsumeOptions) =>
      (await import("./consume.js")).consume(db, name, options),
    );
}
