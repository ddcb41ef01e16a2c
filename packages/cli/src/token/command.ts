/** The definition of `shardfeed token`. */
import type { Command } from "commander";
import { addClientCommand, type ClientOptions } from "../client/options.js";
import { nonEmpty } from "../terminal/flags.js";

export function defineToken(program: Command): void {
  addClientCommand(program, "token", "decode a sequence token, and show how far behind it is")
    .argument("<db>", "the database that gave it out", nonEmpty)
    .argument("<token>", "a seq or last_seq, or now", nonEmpty)
    .action(async (db: string, token: string, options: ClientOptions) =>
      (await import("./token.js")).token(db, token, options),
    );
}
