// Damages valid input, which gets further into a parser than noise does.
import { ApiError } from "@shardfeed/core";
import { Random } from "../../simulation/random.js";

export const ROUNDS = Number(process.env.FUZZ_ROUNDS ?? 1);
export const TIMEOUT_MS = 300_000 * ROUNDS;
export const seeded = () => new Random(Number(process.env.FUZZ_SEED ?? 1));

const WORDS = [
  ...'{}[]",:\\-./%&=0 \t\n\0é😀\ud800\ufeff',
  ...["__proto__", "constructor", "null", "1e999", "9".repeat(20), "\\ud800", "\\u0000", "%ff", "%00", "%2F", "\r\n"],
  ...["--b", "--b--", "_design/", "_local/", "(?<", "[[:", "*+", "[".repeat(300), "x".repeat(9000)],
];
const VALUES = [null, true, false, 0, 1, -1, 1.5, 2 ** 31, 2 ** 53, "", "1-a", "0-0", [], [[]], [null], {}, ...WORDS];
const KEYS = [
  "__proto__",
  "constructor",
  "toString",
  "",
  "_id",
  "_rev",
  "_deleted",
  "_attachments",
  "$not",
  "$all",
  "$regex",
  "stub",
];

export function mutateText(random, text) {
  const at = random.below(text.length + 1);
  const end = at + random.below(6);
  const middle = random.pick([
    "",
    random.pick(WORDS),
    text.slice(at, end).repeat(2),
    String.fromCharCode(32 + random.below(95)),
  ]);
  const damaged = text.slice(0, at) + middle + (random.chance(0.05) ? "" : text.slice(random.pick([at, end])));
  return random.chance(0.3) ? mutateText(random, damaged) : damaged;
}

/** A copy with one part replaced, renamed, dropped or damaged. */
export function mutateValue(random, value) {
  if (typeof value === "string" && random.chance(0.7)) return mutateText(random, value);
  const entries = typeof value === "object" && value !== null ? Object.entries(value) : [];
  if (entries.length === 0 || random.chance(0.05)) return random.pick(VALUES);
  const at = random.below(entries.length);
  if (random.chance(0.08)) entries.splice(at, 1);
  else if (random.chance(0.12)) entries[at][0] = random.pick(KEYS);
  else entries[at][1] = mutateValue(random, entries[at][1]);
  return Array.isArray(value) ? entries.map(([, item]) => item) : Object.fromEntries(entries);
}

export function mutateJson(random, value) {
  return random.chance(0.3) ? mutateText(random, JSON.stringify(value)) : JSON.stringify(mutateValue(random, value));
}

/** What `parse` gives, or undefined if it refuses the input as a client's mistake. */
export function attempt(parse, input) {
  try {
    return parse(input);
  } catch (cause) {
    if (cause instanceof ApiError && cause.code !== "internal_server_error") return undefined;
    throw new Error(`It failed on ${JSON.stringify(String(input))}`, { cause });
  }
}
