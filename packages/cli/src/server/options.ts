/** The flags and addresses that the server commands share. */
import { Option } from "commander";
import { addOrigin, integerIn, nonEmpty } from "../terminal/flags.js";

export const LOOPBACK = "127.0.0.1";
const KEEP_ALIVE_SECONDS_MAX = 86_400;

export const CORS_ORIGIN = new Option(
  "--cors-origin <origin>",
  "a web origin that may use the server; repeat for each",
).argParser(addOrigin);
export const KEEP_ALIVE = new Option(
  "--keep-alive-seconds <seconds>",
  `how long an idle HTTP connection stays open, from 1 to ${KEEP_ALIVE_SECONDS_MAX} (default: 65)`,
)
  .env("SHARDFEED_KEEP_ALIVE_SECONDS")
  .argParser(integerIn(1, KEEP_ALIVE_SECONDS_MAX));

/** An empty value is refused, so that a shell variable that failed to expand does not turn TLS off. */
function tlsOption(part: string, description: string): Option {
  return new Option(`--tls-${part} <file>`, description).env(`SHARDFEED_TLS_${part.toUpperCase()}`).argParser(nonEmpty);
}

export const TLS_CERT = tlsOption("cert", "a PEM certificate chain; the port then takes only TLS");
export const TLS_KEY = tlsOption("key", "the key of --tls-cert");
export const TLS_CA = tlsOption("ca", "call nodes over TLS, and trust these certificates to vouch for them");
export const TLS_VARIABLES = [TLS_CERT, TLS_KEY, TLS_CA].map(({ envVar }) => envVar as string);

/** Returns `host:port`, with an IPv6 host in brackets. */
export function formatAddress(host: string, port: number): string {
  return host.includes(":") ? `[${host}]:${port}` : `${host}:${port}`;
}
