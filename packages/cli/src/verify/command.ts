/** The definition of `shardfeed verify`. */
import type { Command } from "commander";
import { addClientCommand } from "../client/options.js";
import { nonEmpty } from "../terminal/flags.js";
import type { VerifyOptions } from "./verify.js";

export function defineVerify(program: Command): void {
  addClientCommand(program, "verify", "compare a database's copies, and check each one's indexes")
    .argument("<db>", "the database", nonEmpty)
    .option("--repair", "rebuild a damaged copy from the others")
    .action(async (db: string, options: VerifyOptions) => (await import("./verify.js")).verify(db, options));
}
