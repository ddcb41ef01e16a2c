/** The definition of `shardfeed mirror`. */
import { OperatorError } from "@shardfeed/core/basics";
import { type Command, Option } from "commander";
import { RETRY_FOR } from "../client/options.js";
import { nonEmpty } from "../terminal/flags.js";
import { printError } from "../terminal/output.js";
import type { MirrorOptions } from "./options.js";

const SIGN_IN_WAYS = ["basic", "cookie"];

export const MIRROR_HELP = `
Environment:
  SHARDFEED_SOURCE_USER, SHARDFEED_TARGET_USER        user:password, for when the URL has none
  SHARDFEED_SOURCE_IAM_KEY, SHARDFEED_TARGET_IAM_KEY  an API key for Cloudant
  SHARDFEED_IAM_URL  where such a key is exchanged for a token (default: IBM Cloud's)
  SHARDFEED_ADMIN    user:password for a Shardfeed that has none of the above
  Each user or key can also be kept in a file: add _FILE to the variable's name.

Example:
  shardfeed mirror http://user:password@couch.example:5984/orders http://127.0.0.1:5984/orders --follow`;

export function defineMirror(program: Command): void {
  const signIn = (side: string): Option =>
    new Option(
      `--${side}-auth <way>`,
      `how to present the ${side}'s password (default: basic, or cookie if that is refused)`,
    )
      .choices(SIGN_IN_WAYS)
      .argParser((way) => {
        if (SIGN_IN_WAYS.includes(way)) return way;
        // Commander's own error would repeat the value, and this flag is easily taken for the place of a password.
        throw new OperatorError(
          `--${side}-auth must be basic or cookie. A password goes in the URL or the environment.`,
        );
      });
  program
    .command("mirror")
    // An error in the command line quotes the word at fault, which may be a URL with a password.
    .configureOutput({ outputError: (text) => printError(text.replace(/^error: /, "").replace(/\/\/.*@/g, "//")) })
    .description("copy databases between any two of CouchDB, Cloudant and Shardfeed, and keep them up to date")
    .argument("<source-url>", "the database to copy, or with --all its server")
    .argument("<target-url>", "the database to write, which is created if need be, or with --all its server")
    .option("--follow", "keep up with the source for ever")
    .option("--all", "take every database, also new ones, with _users, _security and _revs_limit")
    .option("--read-only", "make the source's members viewers of the target")
    .addOption(
      new Option("--check", "write nothing, and say what would not carry over or would behave differently").conflicts(
        "verify",
      ),
    )
    .addOption(new Option("--verify", "write nothing, and compare every leaf revision").conflicts("follow"))
    .addOption(signIn("source"))
    .addOption(signIn("target"))
    .addOption(RETRY_FOR)
    .option("--ca <file>", "certificates to trust for https (default: SHARDFEED_TLS_CA, or Node's own)", nonEmpty)
    .option("--json", "print JSON, for scripts")
    .action(async (source: string, target: string, options: MirrorOptions) =>
      (await import("./mirror.js")).mirror(source, target, options),
    );
}
