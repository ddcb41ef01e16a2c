/** Parses times and durations, and works out the time that the processes of a cluster agree on. */
import { badRequest, excerpt } from "../errors.js";

/** A `+` that was not escaped in a URL arrives as a space. */
const RFC_3339 = /^(\d{4}-\d\d-\d\d)[Tt ](\d\d:\d\d):(\d\d)(\.\d+)?([Zz]|[+ -]\d\d:\d\d)$/;
const DURATION = /^(\d{1,9}) ?(s|m|h|d|w|(?:second|minute|hour|day|week)s?)$/;
const UNIT_SECONDS = { s: 1, m: 60, h: 3600, d: 86_400, w: 604_800 };

/** Whole milliseconds since 1970, or undefined if `text` does not begin with a date. Throws if it is invalid. */
export function parseTime(text: string): number | undefined {
  if (!/^\d{4}-\d\d-\d\d/.test(text)) return undefined;
  const [, day, minute, second, fraction = "", zone = ""] = RFC_3339.exec(text) ?? [];
  // A leap second is taken for the one before it, which can only start a feed earlier.
  const seconds = `${second === "60" ? "59" : second}${fraction.slice(0, 4)}`;
  const time = Date.parse(`${day}T${minute}:${seconds}${zone.toUpperCase().replace(" ", "+")}`);
  // Date.parse lets 30 February roll over into March.
  if (!Number.isNaN(time) && new Date(`${day}T00:00:00Z`).toISOString().startsWith(`${day}`)) return time;
  throw badRequest(`'${excerpt(text)}' is not an RFC 3339 time with a zone, such as 2030-01-31T09:00:00Z.`);
}

/** Seconds, from a whole number of them or from text such as `30d` or `12 hours`. */
export function parseDuration(value: unknown): number {
  const text = typeof value === "number" ? `${value}s` : value;
  const [, count, unit] = (typeof text === "string" && DURATION.exec(text)) || [];
  const seconds = Number(count) * UNIT_SECONDS[unit?.[0] as keyof typeof UNIT_SECONDS];
  if (seconds > 0) return seconds;
  throw badRequest('A duration is a whole number of seconds above 0, or text such as "90m", "12h" or "30d".');
}

/** As `parseDuration`, in milliseconds. It also takes 0, fractions of a second and "ms", and does not throw. */
export function parseDurationMs(value: unknown): number | undefined {
  if (typeof value === "number") return Math.round(value * 1000);
  if (typeof value !== "string") return undefined;
  const [, ms] = /^(\d{1,12}) ?ms$/.exec(value) ?? [];
  const [, count, unit] = DURATION.exec(value) ?? [];
  if (ms !== undefined) return Number(ms);
  return unit ? Number(count) * UNIT_SECONDS[unit[0] as keyof typeof UNIT_SECONDS] * 1000 : undefined;
}

/** Wall clocks that differ by less than this count as agreeing. It exceeds the time that a message is in transit. */
export const SKEW_MS_MAX = 2000;

/**
 * The time by which entries are stamped and trimmed: the median of this process's clock and those of its peers, so that
 * one wrong clock is outvoted. With an even count the earlier of the middle two wins: a late trim does less harm.
 */
export function agreedDate(own: number, peers: readonly number[]): number {
  // Every write asks for the time, and clocks nearly always agree.
  if (peers.every((date) => Math.abs(date - own) < SKEW_MS_MAX)) return own;
  const median = [own, ...peers].sort((a, b) => a - b)[peers.length >> 1] as number;
  return Math.abs(median - own) < SKEW_MS_MAX ? own : median;
}
