/** Reads the value of `--at`. */
import { InvalidArgumentError } from "commander";

const TIME = /^(\d{4}-\d\d-\d\d)[T ](\d\d:\d\d(?::\d\d(?:[.,]\d+)?)?) ?(Z|UTC|[+-]\d\d(?::?\d\d)?)$/i;

/** Returns milliseconds since 1970. A time without a zone is refused, since a guess could pick the wrong run. */
export function pointInTime(text: string): number {
  const [, day, time = "", zone = ""] = TIME.exec(text.trim()) ?? [];
  const offset = /^[+-]/.test(zone) ? `${zone.slice(0, 3)}:${zone.length > 3 ? zone.slice(-2) : "00"}` : "Z";
  const ms = Date.parse(`${day}T${time.replace(",", ".")}${offset}`);
  // `Date` takes 30 February for a day in March.
  if (day && !Number.isNaN(ms) && new Date(day).toISOString().startsWith(day)) return ms;
  throw new InvalidArgumentError("Expected a time with its zone, such as 2026-03-01T14:30Z or 2026-03-01T15:30+01:00.");
}
