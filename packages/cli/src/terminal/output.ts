/** What commands print: lines, tables and progress for people, and JSON for scripts. Logs go through `Env` instead. */
export const ERROR_PREFIX = "shardfeed: ";
const PROGRESS_INTERVAL_MS = 5000;
const CLEAR_LINE = "\r\x1b[K";

export function print(text: string): void {
  console.log(text);
}

/** Prints to stderr, always as one line. */
export function printError(message: string): void {
  console.error(ERROR_PREFIX + message.trim().replace(/\s*\n\s*/g, " "));
}

export function printJson(value: unknown): void {
  print(JSON.stringify(value));
}

/** Replaces control characters, so that text from a server cannot send escape sequences to the terminal. */
export function printable(text: string): string {
  return text.replace(/\p{Cc}/gu, "\ufffd");
}

export function pluralize(count: number, noun: string): string {
  return `${count.toLocaleString("en-US")} ${noun}${count === 1 ? "" : "s"}`;
}

/** The first row is the heading. */
export function printTable(rows: readonly (readonly (string | number)[])[]): void {
  const cells = rows.map((row) => row.map((cell) => printable(String(cell))));
  const widths = (cells[0] ?? []).map((_, column) =>
    cells.reduce((width, row) => Math.max(width, row[column]?.length ?? 0), 0),
  );
  for (const row of cells) {
    const padded = row.map((cell, column) => cell.padEnd(widths[column] ?? 0));
    print(padded.join("  ").trimEnd());
  }
}

/** Shows progress on stderr. A terminal redraws one line; a log gets a line for each new `topic`, or after a while. */
export class Progress {
  #last = { text: "", topic: "", at: 0 };

  show(text: string, topic = text): void {
    const { stderr } = process;
    const last = this.#last;
    const at = performance.now();
    if (text === last.text) return;
    if (stderr.isTTY) stderr.write(CLEAR_LINE + printable(text).slice(0, (stderr.columns || 80) - 1));
    else if (topic !== last.topic || at - last.at >= PROGRESS_INTERVAL_MS) stderr.write(`${printable(text)}\n`);
    else return;
    this.#last = { text, topic, at };
  }

  /** Call before printing anything else. */
  clear(): void {
    if (process.stderr.isTTY && this.#last.text !== "") process.stderr.write(CLEAR_LINE);
    this.#last = { text: "", topic: "", at: 0 };
  }
}
