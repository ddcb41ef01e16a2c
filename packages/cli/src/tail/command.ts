/** The definition of `shardfeed tail`. */
import type { Command } from "commander";
import { Option } from "commander";
import { addClientCommand, RETRY_FOR } from "../client/options.js";
import { integerIn, nonEmpty, repeatable } from "../terminal/flags.js";
import type { TailOptions } from "./tail.js";

const HELP = `
The checkpoint covers every row that a pipe has accepted, so a script that dies loses those that it had not read.
To have rows delivered until a script has succeeded, use "shardfeed consume DB NAME --exec SCRIPT".`;

export function defineTail(program: Command): void {
  addClientCommand(program, "tail", "follow a database's feed, as JSON lines")
    .argument("<db>", "the database", nonEmpty)
    .option("--checkpoint <file>", "keep the position here, and resume from it", nonEmpty)
    .option("--since <token>", "where to begin without a checkpoint: 0, now, a token or a time", nonEmpty, "0")
    .option("--no-follow", "stop at the end of the feed")
    .option("--limit <rows>", "stop after this many rows", integerIn(1, Number.MAX_SAFE_INTEGER))
    .option("--docs, --include-docs", "add each document to its row")
    .option("--channels <a,b>", "only these channels", repeatable(nonEmpty))
    .option("--backfill", "when the channels change, first print the documents of the new ones")
    .option("--revocations", "print a row for each document of the channels that were lost")
    .addOption(new Option("--selector <json>", "only documents that match").conflicts("channels"))
    .addOption(
      new Option("--id <id>", "only this document; repeat for each")
        .argParser(repeatable(nonEmpty))
        .conflicts(["channels", "selector"]),
    )
    .option("--ranges <a,b>", "only these ranges, by name or by number from 0", repeatable(nonEmpty))
    .option("--durable", "show nothing that only a minority of the copies hold")
    .option("--accept-rollback", "report a rollback and go on, rather than stop with status 5")
    .addOption(RETRY_FOR)
    .addHelpText("after", HELP)
    .action(async (db: string, options: TailOptions) => (await import("./tail.js")).tail(db, options));
}
