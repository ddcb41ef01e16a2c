/** The definition of `shardfeed backup`. */
import { OperatorError } from "@shardfeed/core/basics";
import { type Command, Option } from "commander";
import { addClientCommand, RETRY_FOR } from "../client/options.js";
import { integerIn, nonEmpty } from "../terminal/flags.js";
import type { BackupOptions } from "./backup.js";

const KEEP_MAX = 1_000_000;

interface Options extends BackupOptions {
  readonly all?: boolean;
  readonly check?: boolean;
}

export function defineBackup(program: Command): void {
  addClientCommand(program, "backup", "back a database up while it is in use; a later run adds only what changed")
    .usage("[options] <db> <dir> | --all <dir> | --check [db] <dir>")
    .argument("[db]", "the database", nonEmpty)
    .argument("[dir]", "the backup's directory, which is created if need be", nonEmpty)
    .option("--all", "back up every database, with _users")
    .option("--keep <runs>", "keep this many runs, and those that they build on (default: all)", integerIn(1, KEEP_MAX))
    .option("--full", "start a new chain, instead of building on the last run")
    .addOption(new Option("--check", "read the backup through, without a server").conflicts(["keep", "full"]))
    .addOption(RETRY_FOR)
    .action(async (first: string | undefined, second: string | undefined, options: Options) => {
      const dir = second ?? (options.all || options.check ? first : undefined);
      if (dir === undefined) throw new OperatorError("Name a database and a directory, or --all and a directory.");
      const db = options.all || second === undefined ? undefined : first;
      if (options.check) await (await import("./check.js")).check(db, dir, options);
      else await (await import("./backup.js")).backup(db, dir, options);
    });
}
