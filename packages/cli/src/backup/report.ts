/** What `backup` and `restore` print: progress and warnings on stderr, and a line for each result on stdout. */
import { Progress, print, printable, printError, printJson } from "../terminal/output.js";

/** Work that is done sooner shows no progress. */
const QUIET_MS = 500;
const UNITS = ["bytes", "kB", "MB", "GB", "TB"];

export class Report {
  readonly #progress = new Progress();
  readonly #startedAt = performance.now();

  constructor(private readonly options: { readonly json?: boolean }) {}

  progress(topic: string, done: number, total: number, detail: string): void {
    if (performance.now() - this.#startedAt < QUIET_MS || (this.options.json && !process.stderr.isTTY)) return;
    this.#progress.show(`${topic}: ${Math.floor((100 * done) / Math.max(total, 1))}%, ${detail}`, topic);
  }

  clear(): void {
    this.#progress.clear();
  }

  warn(message: string): void {
    this.clear();
    printError(printable(message));
  }

  result(text: string, json: object): void {
    this.clear();
    if (this.options.json) printJson(json);
    else print(printable(text));
  }
}

export function formatBytes(bytes: number): string {
  const power = Math.min(Math.floor(Math.log10(Math.max(bytes, 1)) / 3), UNITS.length - 1);
  return `${(bytes / 1000 ** power).toFixed(power === 0 ? 0 : 1)} ${UNITS[power]}`;
}
