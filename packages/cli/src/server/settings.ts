/** Settings from environment variables. No message repeats a password or a secret. */
import { isatty } from "node:tty";
import { messageOf, OperatorError } from "@shardfeed/core";
import { addOrigin } from "../terminal/flags.js";
import { type Credentials, readConfidential, readCredentials } from "./secrets.js";

export const STDERR = 2;
const LOG_LEVELS = ["debug", "info", "warn", "error", "silent"] as const;
export type LogLevel = (typeof LOG_LEVELS)[number];

export function readAdmin(): Credentials | undefined {
  return readCredentials("SHARDFEED_ADMIN");
}

export function readCorsOrigins(): string[] {
  const texts = (process.env.SHARDFEED_CORS_ORIGINS ?? "").split(/[\s,]+/).filter(Boolean);
  try {
    return texts.flatMap((text) => addOrigin(text));
  } catch (error) {
    throw new OperatorError(`SHARDFEED_CORS_ORIGINS is invalid. ${messageOf(error)}`);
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

export function readLogLevel(fallback: LogLevel): LogLevel {
  const text = process.env.SHARDFEED_LOG || fallback;
  const level = LOG_LEVELS.find((known) => known === text);
  if (!level) throw new OperatorError(`SHARDFEED_LOG must be one of ${LOG_LEVELS.join(", ")}.`);
  return level;
}
