/** Joins the commands to `shardfeed/client`, which has the logic of feeds, workers and retries. */
import { type Database, RetryBudget, type RetryOptions, Shardfeed, ShardfeedError } from "@shardfeed/client";
import { CommandError, EXIT } from "../terminal/exit.js";
import { printable } from "../terminal/output.js";
import { Client, withAdvice } from "./client.js";
import { type ClientOptions, readServer } from "./options.js";

const RETRY_SECONDS_DEFAULT = 300;

/** Runs `action` on a database, and gives an error of the typed client its advice and its exit status. */
export async function withDatabase(
  name: string,
  options: ClientOptions,
  action: (db: Database) => Promise<void>,
): Promise<void> {
  const server = readServer(options);
  try {
    await action(new Shardfeed(server.url, { fetch: new Client(server).fetch }).database(name));
  } catch (error) {
    if (!(error instanceof ShardfeedError)) throw error;
    throw new CommandError(exitStatusOf(error), printable(withAdvice(server, error)));
  }
}

function exitStatusOf({ code, status, transient }: ShardfeedError): CommandError["exitCode"] {
  if (code === "rolled_back") return EXIT.rolledBack;
  if (code === "since_trimmed") return EXIT.trimmed;
  return transient && status !== 429 ? EXIT.unavailable : EXIT.failed;
}

/** `seconds` is `--retry-for`. Only a user who gave it wants to wait for a server that has never answered. */
export function retryOptions(seconds: number | undefined, report: (message: string) => void): RetryOptions {
  return {
    retryForSeconds: seconds ?? RETRY_SECONDS_DEFAULT,
    waitForServer: seconds !== undefined,
    onOutage: ({ message }) => report(`${message} Trying again.`),
  };
}

/** For the commands that make their own requests. */
export function createRetryBudget(seconds: number | undefined, report: (message: string) => void): RetryBudget {
  return new RetryBudget(retryOptions(seconds, report), (message) => new CommandError(EXIT.unavailable, message));
}
