/** Tables and progress for people, and JSON for scripts. */
import { say } from "./terminal.js";

const PROGRESS_INTERVAL_MS = 5000;
const CLEAR_LINE = "\r\x1b[K";

export function sayJson(value: unknown): void {
  say(JSON.stringify(value));
}

/** Text from a server must not steer the terminal. */
export function printable(text: string): string {
  return text.replace(/\p{Cc}/gu, "\ufffd");
}

/** The first row is the heading. */
export function sayTable(rows: readonly (readonly (string | number)[])[]): void {
  const cells = rows.map((row) => row.map((cell) => printable(String(cell))));
  const widths = (cells[0] ?? []).map((_, column) =>
    cells.reduce((width, row) => Math.max(width, row[column]?.length ?? 0), 0),
  );
  for (const row of cells) {
    const padded = row.map((cell, column) => cell.padEnd(widths[column] ?? 0));
    say(padded.join("  ").trimEnd());
  }
}

/** On stderr: one line that a terminal redraws. Elsewhere a line for each `topic`, and now and then another. */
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
