/** Settings from environment variables. No message repeats a password or a secret. */
import { isatty } from "node:tty";
import { messageOf, OperatorError } from "@shardfeed/core/basics";
import { addOrigin, addSubnet, type Subnet } from "../terminal/flags.js";
import { type Credentials, readConfidential, readCredentials } from "./secrets.js";

export const STDERR = 2;
const LOG_LEVELS = ["debug", "info", "warn", "error", "silent"] as const;
export type LogLevel = (typeof LOG_LEVELS)[number];

export function readAdmin(): Credentials | undefined {
  return readCredentials("SHARDFEED_ADMIN");
}

export function readCorsOrigins(): string[] {
  return readList("SHARDFEED_CORS_ORIGINS", addOrigin);
}

export function readTrustedProxies(): Subnet[] {
  return readList("SHARDFEED_TRUSTED_PROXIES", addSubnet);
}

/** Reads the variable that stands for a repeatable flag, with that flag's parser. */
function readList<T>(variable: string, parse: (text: string) => T[]): T[] {
  const texts = (process.env[variable] ?? "").split(/[\s,]+/).filter(Boolean);
  try {
    return texts.flatMap((text) => parse(text));
  } catch (error) {
    throw new OperatorError(`${variable} is invalid. ${messageOf(error)}`);
  }
}

export function readSecret(): string | undefined {
  return readConfidential("SHARDFEED_SECRET") || undefined;
}

export function readPreviousSecret(): string | undefined {
  return readConfidential("SHARDFEED_PREVIOUS_SECRET") || undefined;
}

export function requireSecret(): string {
  const secret = readSecret();
  if (secret) return secret;
  throw new OperatorError(
    "Set SHARDFEED_SECRET or SHARDFEED_SECRET_FILE, to the same value for every process of the cluster.",
  );
}

export function readLogFormat(): "json" | "text" {
  const text = process.env.SHARDFEED_LOG_FORMAT || (isatty(STDERR) ? "text" : "json");
  if (text === "json" || text === "text") return text;
  throw new OperatorError("SHARDFEED_LOG_FORMAT must be json or text.");
}

export function readLogRequests(): boolean {
  const text = (process.env.SHARDFEED_LOG_REQUESTS || "false").toLowerCase();
  if (!["true", "1", "false", "0"].includes(text))
    throw new OperatorError("SHARDFEED_LOG_REQUESTS must be true or false.");
  return text === "true" || text === "1";
}

export function readLogLevel(fallback: LogLevel): LogLevel {
  const text = process.env.SHARDFEED_LOG || fallback;
  const level = LOG_LEVELS.find((known) => known === text);
  if (!level) throw new OperatorError(`SHARDFEED_LOG must be one of ${LOG_LEVELS.join(", ")}.`);
  return level;
}
