/** The definition of `shardfeed status`. */
import type { Command } from "commander";
import { addClientCommand, type ClientOptions } from "../client/options.js";
import { nonEmpty } from "../terminal/flags.js";

export function defineStatus(program: Command): void {
  addClientCommand(program, "status", "show nodes, ranges, owners, watermarks and lag")
    .argument("[db]", "show each copy of this database", nonEmpty)
    .action(async (db: string | undefined, options: ClientOptions) =>
      (await import("./status.js")).status(db, options),
    );
}
