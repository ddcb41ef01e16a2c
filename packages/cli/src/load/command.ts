/** The definition of `shardfeed load`. */
import type { Command } from "commander";
import { Option } from "commander";
import { addClientCommand, RETRY_FOR } from "../client/options.js";
import { nonEmpty } from "../terminal/flags.js";
import type { LoadOptions } from "./load.js";

export function defineLoad(program: Command): void {
  addClientCommand(program, "load", "write documents from JSON, or from a file of dump, couchbackup or pouchdb-dump")
    .argument("<db>", "the database, which is created if need be", nonEmpty)
    .argument("[file]", "perhaps gzipped; - or none for standard input", nonEmpty)
    .option("--keep-revs", "store each _rev as it is, as a replicator does (new_edits=false)")
    .addOption(new Option("--update", "take each _rev for the revision to replace").conflicts("keepRevs"))
    .option("--no-unwrap", "take objects with `docs`, `rows` or `doc` for documents like any other")
    .option("--dry-run", "check the records, and send nothing")
    .addOption(RETRY_FOR)
    .action(async (db: string, file: string | undefined, options: LoadOptions) =>
      (await import("./load.js")).load(db, file, options),
    );
}
