/** The definition of `shardfeed dump`. */
import type { Command } from "commander";
import { addClientCommand, RETRY_FOR } from "../client/options.js";
import { nonEmpty } from "../terminal/flags.js";
import type { DumpOptions } from "./dump.js";

export function defineDump(program: Command): void {
  addClientCommand(program, "dump", "write a database as JSON Lines, with histories, conflicts and attachments")
    .argument("<db>", "the database", nonEmpty)
    .argument("[file]", "gzipped if it ends in .gz; - or none for standard output", nonEmpty)
    .addOption(RETRY_FOR)
    .action(async (db: string, file: string | undefined, options: DumpOptions) =>
      (await import("./dump.js")).dump(db, file ?? "-", options),
    );
}
