/** Formats pino's JSON records as lines that are safe to show on a terminal. */
const UNSAFE = /[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu;
const BARE = /^[\w./:@+-]+$/;
const COLOURS: Readonly<Record<string, number>> = { debug: 90, info: 32, warn: 33, error: 31 };

interface LogRecord {
  readonly time: string;
  readonly level: string;
  readonly name: string;
  readonly msg: string;
  readonly err?: { readonly message?: unknown; readonly stack?: unknown };
  readonly [field: string]: unknown;
}

/** Text that came from a client must not be able to forge a log line or send escape sequences to the terminal. */
function escapeControls(text: string): string {
  return text.replace(UNSAFE, (character) => `\\u{${character.codePointAt(0)?.toString(16)}}`);
}

/** JSON escapes only ASCII's controls. This escapes the others, which changes no value, and keeps the final newline. */
export function escapeJsonLine(json: string): string {
  const escapeUnit = (unit: string): string => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return json.replace(UNSAFE, (character) => (character === "\n" ? character : character.replace(/./gs, escapeUnit)));
}

function formatValue(value: unknown): string {
  return typeof value === "string" && BARE.test(value) ? value : JSON.stringify(value);
}

/** Returns one line, followed by the stack frames of the record's error if it has one. */
export function formatLogLine(json: string, coloured: boolean): string {
  const { time, level, name, pid: _, msg, err, ...fields } = JSON.parse(json) as LogRecord;
  const pairs = Object.entries(err === undefined ? fields : { ...fields, err: err?.message ?? err });
  const label = level.toUpperCase().padEnd(5);
  const line = [`${name}: ${msg}`, ...pairs.map(([key, value]) => `${key}=${formatValue(value)}`)].join(" ");
  const frames = String(err?.stack ?? "")
    .replace(String(err?.message), "")
    .split("\n")
    .filter((frame) => frame.startsWith("    at "));
  const head = `${time} ${coloured ? `\x1b[${COLOURS[level]}m${label}\x1b[0m` : label} ${escapeControls(line)}`;
  return `${[head, ...frames.map(escapeControls)].join("\n")}\n`;
}
