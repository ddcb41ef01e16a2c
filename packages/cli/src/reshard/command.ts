/** The definition of `shardfeed reshard`. */
import { LIMITS } from "@shardfeed/core/basics";
import { type Command, Option } from "commander";
import { addClientCommand, TIMEOUT_SECONDS_MAX } from "../client/options.js";
import { integerIn, nonEmpty } from "../terminal/flags.js";
import type { ReshardOptions } from "./reshard.js";

export function defineReshard(program: Command): void {
  addClientCommand(program, "reshard", "split a database's ranges, or change its number of copies")
    .argument("<db>", "the database; with no flag, its q, its n and any reshard are shown", nonEmpty)
    .option("--q <ranges>", "a multiple of the present number of ranges", integerIn(1, LIMITS.rangesMax))
    .option("--n <copies>", "the number of copies of each range", integerIn(1, LIMITS.nodeNamesMax))
    .addOption(new Option("--cancel", "call the reshard off, unless the ranges have been split").conflicts(["q", "n"]))
    .option("--no-wait", "return as soon as the change is recorded")
    .option(
      "--timeout <seconds>",
      "stop waiting after this long, with status 3; the reshard goes on",
      integerIn(1, TIMEOUT_SECONDS_MAX),
    )
    .action(async (db: string, options: ReshardOptions) => (await import("./reshard.js")).reshard(db, options));
}
