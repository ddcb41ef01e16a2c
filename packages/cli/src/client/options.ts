/** The flags of the commands that talk to a server. No error message repeats a URL, which may hold a password. */
import { messageOf, OperatorError, readJson } from "@shardfeed/core/basics";
import { type Command, Option } from "commander";
import { readSettingFile } from "../server/secrets.js";
import { readAdmin } from "../server/settings.js";
import { integerIn, nonEmpty } from "../terminal/flags.js";
import { Client, type Server } from "./client.js";

const URL_DEFAULT = "http://127.0.0.1:5984";
export const TIMEOUT_SECONDS_MAX = 30 * 24 * 3600;
export const RETRY_SECONDS_MAX = 365 * 24 * 3600;

export const RETRY_FOR = new Option(
  "--retry-for <seconds>",
  "give up after an outage this long (default: 300)",
).argParser(integerIn(0, RETRY_SECONDS_MAX));

export interface ClientOptions {
  readonly url?: string;
  readonly ca?: string;
  readonly json?: boolean;
}

export function addClientCommand(parent: Command, name: string, description: string): Command {
  return parent
    .command(name)
    .description(description)
    .option("--url <url>", `the server, perhaps with user:password (default: SHARDFEED_URL, or ${URL_DEFAULT})`)
    .option("--ca <file>", "certificates to trust for https (default: SHARDFEED_TLS_CA, or Node's own)", nonEmpty)
    .option("--json", "print JSON, for scripts");
}

export function createClient(options: ClientOptions): Client {
  return new Client(readServer(options));
}

export function readServer(options: ClientOptions): Server {
  // An empty value is refused, so that a shell variable that failed to expand does not select the default server.
  const text = options.url ?? process.env.SHARDFEED_URL ?? URL_DEFAULT;
  const url = parseServerUrl(text, options.url === undefined ? "SHARDFEED_URL" : "--url");
  const auth = credentialsIn(url) ?? adminCredentials();
  return {
    url: withoutCredentials(url),
    auth,
    authAdvice: auth ? undefined : "Set SHARDFEED_ADMIN, or put user:password in the URL.",
    ca: readTrustedCertificates(url, options),
  };
}

/** Checks `--selector`, and keeps it as text, so that its numbers are not rounded. */
export function readSelector(text: string | undefined): string | undefined {
  try {
    return text === undefined ? undefined : readJson(text, "--selector", (reader) => reader.value());
  } catch (error) {
    throw new OperatorError(messageOf(error));
  }
}

/** `source` names the flag, argument or variable in the error. */
export function parseServerUrl(text: string, source: string, example = URL_DEFAULT): URL {
  const url = URL.canParse(text) ? new URL(text) : undefined;
  if (url && /^https?:$/.test(url.protocol) && !url.search && !url.hash) return url;
  throw new OperatorError(`${source} must be a URL such as ${example}, with no query.`);
}

export function withoutCredentials(url: URL): string {
  return url.origin + url.pathname.replace(/\/+$/, "");
}

export function readTrustedCertificates(url: URL, { ca }: ClientOptions): string | undefined {
  const file = url.protocol === "https:" ? (ca ?? process.env.SHARDFEED_TLS_CA) : undefined;
  return file ? readSettingFile(ca ? "--ca" : "SHARDFEED_TLS_CA", file) : undefined;
}

export function adminCredentials(): string | undefined {
  const admin = readAdmin();
  return admin && `${admin.name}:${admin.password}`;
}

/** The URL's `user:password`, decoded. */
export function credentialsIn({ username, password }: URL): string | undefined {
  if (username === "") return undefined;
  try {
    return `${decodeURIComponent(username)}:${decodeURIComponent(password)}`;
  } catch {
    throw new OperatorError("A % in the URL's user or password must be written %25.");
  }
}
