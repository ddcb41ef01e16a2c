/** The `Env` of a real process: its clocks, timers, randomness and log. The simulation has an `Env` of its own. */
import { randomBytes } from "node:crypto";
import { isatty } from "node:tty";
import type { Env } from "@shardfeed/core";
import pino from "pino";
import { escapeJsonLine, formatLogLine } from "./log-text.js";
import { type LogLevel, readLogFormat, STDERR } from "./settings.js";

/** `setTimeout` fires at once when it is given a longer delay than this. */
const DELAY_MS_MAX = 2 ** 31 - 1;

export function realEnv(name: string, level: LogLevel): Env {
  // The log is synchronous, so that a line that explains an exit is written before the process ends.
  const destination = pino.destination({ fd: STDERR, sync: true });
  const coloured = isatty(STDERR) && !process.env.NO_COLOR;
  const readable = { write: (json: string) => destination.write(formatLogLine(json, coloured)) };
  const escaped = { write: (json: string) => destination.write(escapeJsonLine(json)) };
  const log = pino(
    {
      level,
      base: { name, pid: process.pid },
      timestamp: pino.stdTimeFunctions.isoTime,
      formatters: { level: (label) => ({ level: label }) },
    },
    readLogFormat() === "text" ? readable : escaped,
  );
  return {
    now: () => performance.now(),
    date: () => Date.now(),
    after(delayMs, action) {
      const timer = setTimeout(action, Math.min(delayMs, DELAY_MS_MAX));
      return () => clearTimeout(timer);
    },
    soon: (action) => void setImmediate(action),
    randomHex: (bytes) => randomBytes(bytes).toString("hex"),
    log,
  };
}
