/** The definition of `shardfeed token`. */
import type { Command } from "commander";
import { addClientCommand } from "../client/options.js";
import { nonEmpty, repeatable } from "../terminal/flags.js";
import type { TokenOptions } from "./token.js";

export function defineToken(program: Command): void {
  addClientCommand(program, "token", "decode a sequence token, and show how far behind it is")
    .argument("<db>", "the database that gave it out", nonEmpty)
    .argument("<token>", "a seq or last_seq, or now", nonEmpty)
    .option("--ranges <a,b>", "only the ranges that its reader follows, by name or number", repeatable(nonEmpty))
    .action(async (db: string, token: string, options: TokenOptions) =>
      (await import("./token.js")).token(db, token, options),
    );
}
