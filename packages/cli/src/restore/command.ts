/** The definition of `shardfeed restore`. */
import type { Command } from "commander";
import { addClientCommand, RETRY_FOR } from "../client/options.js";
import { nonEmpty } from "../terminal/flags.js";
import type { RestoreOptions } from "./restore.js";
import { pointInTime } from "./time.js";

export function defineRestore(program: Command): void {
  addClientCommand(program, "restore", "bring databases back from a backup; it never overwrites one")
    .argument("<dir>", "the backup's directory, which is only read", nonEmpty)
    .option("--db <name>", "restore only this database (default: all that the directory holds)", nonEmpty)
    .option("--as <name>", "give the database another name", nonEmpty)
    .option("--at <time>", "use the last run that had finished by then, such as 2026-03-01T14:30Z", pointInTime)
    .addOption(RETRY_FOR)
    .action(async (dir: string, options: RestoreOptions) => (await import("./restore.js")).restore(dir, options));
}
