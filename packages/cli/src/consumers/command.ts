/** The definitions of `shardfeed consumers` and its subcommands. */
import { type Command, Option } from "commander";
import { addClientCommand, type ClientOptions } from "../client/options.js";
import { duration, integerIn, nonEmpty, repeatable } from "../terminal/flags.js";
import type { CreateOptions, ResetOptions } from "./consumers.js";

const actions = (): Promise<typeof import("./consumers.js")> => import("./consumers.js");

export function defineConsumers(program: Command): void {
  const consumers = program.command("consumers").description("list, create, reset and delete a database's consumers");
  const addCommand = (name: string, description: string): Command =>
    addClientCommand(consumers, name, description).argument("<db>", "the database", nonEmpty);
  const addNamedCommand = (name: string, description: string): Command =>
    addCommand(name, description).argument("<name>", "the consumer", nonEmpty);

  addCommand("list", "show each consumer's lag").action(async (db: string, options: ClientOptions) =>
    (await actions()).list(db, options),
  );
  addNamedCommand("show", "show a consumer's settings, ranges, leases and parked rows").action(
    async (db: string, name: string, options: ClientOptions) => (await actions()).show(db, name, options),
  );
  addNamedCommand("create", "create a consumer, or replace all its settings; an existing position stays")
    .option("--since <token>", "where to begin: 0, now, a token or a time (default: 0)", nonEmpty)
    .option("--docs, --include-docs", "add each document to its row")
    .option("--channels <a,b>", "only these channels", repeatable(nonEmpty))
    .addOption(new Option("--selector <json>", "only documents that match").conflicts("channels"))
    .option("--lease <duration>", "how long a batch stays with a silent worker (default: 30s)", duration)
    .option(
      "--max-attempts <count>",
      "park a row that has failed alone this often (default: 5)",
      integerIn(1, Number.MAX_SAFE_INTEGER),
    )
    .option("--hold <duration>", "hold back trims for this long after the last activity (default: 7d)", duration)
    .action(async (db: string, name: string, options: CreateOptions) => (await actions()).create(db, name, options));
  addNamedCommand("reset", "move a consumer's position, and void the batches that are out")
    .requiredOption("--since <token>", "the new position: 0, now, a token or a time", nonEmpty)
    .option("--accept-gap", "allow a position behind a trim, although deletions may be missed")
    .action(async (db: string, name: string, options: ResetOptions) => (await actions()).reset(db, name, options));
  addNamedCommand("retry", "have parked documents delivered again")
    .argument("[id...]", "the documents (default: all that are parked)")
    .action(async (db: string, name: string, ids: string[], options: ClientOptions) =>
      (await actions()).retry(db, name, ids, options),
    );
  addNamedCommand("delete", "delete a consumer, with its position and its list of parked rows").action(
    async (db: string, name: string, options: ClientOptions) => (await actions()).remove(db, name, options),
  );
}
