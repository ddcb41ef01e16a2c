import { type Command, Option } from "commander";
import { type ClientOptions, withClientOptions } from "./client/options.js";
import type { LoadOptions } from "./load/load.js";
import { Lifetime } from "./server/lifetime.js";
import type { TailOptions } from "./tail/tail.js";
import { integerIn, nonEmpty } from "./terminal/flags.js";

const RETRY_SECONDS_MAX = 365 * 24 * 3600;

const addText = (text: string, earlier: readonly string[] = []): string[] => [...earlier, nonEmpty(text)];

export function addToolCommands(program: Command): void {
  const tool = (name: string, description: string): Command =>
    withClientOptions(program.command(name).description(description));
  const retryFor = new Option("--retry-for <seconds>", "give up after an outage this long (default: 300)").argParser(
    integerIn(0, RETRY_SECONDS_MAX),
  );

  tool("tail", "follow a database's feed, as JSON lines")
    .argument("<db>", "the database", nonEmpty)
    .option("--checkpoint <file>", "keep the position here, and resume from it", nonEmpty)
    .option("--since <token>", "where to begin without a checkpoint: 0, now, a token or a time", nonEmpty, "0")
    .option("--no-follow", "stop at the end of the feed")
    .option("--limit <rows>", "stop after this many rows", integerIn(1, Number.MAX_SAFE_INTEGER))
    .option("--docs, --include-docs", "add each document to its row")
    .option("--channels <a,b>", "only these channels", addText)
    .addOption(new Option("--selector <json>", "only documents that match").conflicts("channels"))
    .addOption(
      new Option("--id <id>", "only this document; repeat for each")
        .argParser(addText)
        .conflicts(["channels", "selector"]),
    )
    .option("--durable", "show nothing that only a minority of the copies hold")
    .option("--accept-rollback", "report a rollback and go on, rather than stop with status 5")
    .addOption(retryFor)
    .action(async (db: string, options: TailOptions) => (await import("./tail/tail.js")).tail(db, options));

  tool("load", "write documents from JSON Lines, an array, a _bulk_docs body or an _all_docs dump")
    .argument("<db>", "the database, which is created if need be", nonEmpty)
    .argument("[file]", "perhaps gzipped; - or none for standard input", nonEmpty)
    .option("--keep-revs", "store each _rev as it is, as a replicator does (new_edits=false)")
    .addOption(new Option("--update", "take each _rev for the revision to replace").conflicts("keepRevs"))
    .option("--no-unwrap", "take objects with `docs`, `rows` or `doc` for documents like any other")
    .option("--dry-run", "check the records, and send nothing")
    .addOption(retryFor)
    .action(async (db: string, file: string | undefined, options: LoadOptions) =>
      (await import("./load/load.js")).load(db, file, options),
    );

  tool("status", "show nodes, ranges, owners, watermarks and lag")
    .argument("[db]", "show each copy of this database", nonEmpty)
    .action(async (db: string | undefined, options: ClientOptions) =>
      (await import("./status/status.js")).status(db, options),
    );

  tool("token", "decode a sequence token, and show how far behind it is")
    .argument("<db>", "the database that gave it out", nonEmpty)
    .argument("<token>", "a seq or last_seq, or now", nonEmpty)
    .action(async (db: string, token: string, options: ClientOptions) =>
      (await import("./token/token.js")).token(db, token, options),
    );

  program
    .command("demo")
    .description("kill and wipe the nodes of a temporary cluster, and count missed and repeated rows")
    .option("--json", "print a line of JSON for each step")
    .action(async (options: { json?: boolean }) => {
      const { demo } = await import("./demo/demo.js");
      await Lifetime.run((lifetime) => demo(options, program.version() ?? "", lifetime), { endsByItself: true });
    });
}
