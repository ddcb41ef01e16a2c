import { Option } from "commander";
import { nonEmpty } from "../terminal/flags.js";

/** An empty variable is refused: one that failed to expand must not turn TLS off. */
function fileOption(part: string, description: string): Option {
  return new Option(`--tls-${part} <file>`, description).env(`SHARDFEED_TLS_${part.toUpperCase()}`).argParser(nonEmpty);
}

export const TLS_CERT = fileOption("cert", "a PEM certificate chain; the port then takes only TLS");
export const TLS_KEY = fileOption("key", "the key of --tls-cert");
export const TLS_CA = fileOption("ca", "call nodes over TLS, and trust these certificates to vouch for them");
export const TLS_VARIABLES = [TLS_CERT, TLS_KEY, TLS_CA].map(({ envVar }) => envVar as string);
