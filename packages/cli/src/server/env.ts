import { randomBytes } from "node:crypto";
import { isatty } from "node:tty";
import type { Env } from "@shardfeed/core";
import pino from "pino";
import { textOf } from "./log-text.js";
import { type LogLevel, readLogFormat, STDERR } from "./settings.js";

/** `setTimeout` fires at once when given more. */
const DELAY_MS_MAX = 2 ** 31 - 1;

export function realEnv(name: string, level: LogLevel): Env {
  // Synchronous, so that the line that explains an exit is written before it.
  const destination = pino.destination({ fd: STDERR, sync: true });
  const coloured = isatty(STDERR) && !process.env.NO_COLOR;
  const readable = { write: (json: string) => destination.write(textOf(json, coloured)) };
  const log = pino(
    {
      level,
      base: { name, pid: process.pid },
      timestamp: pino.stdTimeFunctions.isoTime,
      formatters: { level: (label) => ({ level: label }) },
    },
    readLogFormat() === "text" ? readable : destination,
  );
  return {
    now: () => performance.now(),
    date: () => Date.now(),
    after(delayMs, action) {
      const timer = setTimeout(action, Math.min(delayMs, DELAY_MS_MAX));
      return () => clearTimeout(timer);
    },
    soon(action) {
      setImmediate(action);
    },
    randomHex: (bytes) => randomBytes(bytes).toString("hex"),
    log: {
      debug: (fields, message) => log.debug(fields, message),
      info: (fields, message) => log.info(fields, message),
      warn: (fields, message) => log.warn(fields, message),
      error: (fields, message) => log.error(fields, message),
    },
  };
}
