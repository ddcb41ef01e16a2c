/** All that `shardfeed mirror` prints while it works: progress and warnings on stderr, findings as text or JSON. */
import { Progress, print, printable, printError, printJson } from "../terminal/output.js";
import type { MirrorOptions } from "./options.js";

/** The same warning is printed at most once in this time, however many requests run into its cause. */
const REPEAT_MS = 60_000;
const WARNINGS_REMEMBERED_MAX = 1000;
const ID_LENGTH_SHOWN_MAX = 200;

/** Something that the user must know of a database, or of one revision in it. */
export interface Finding {
  readonly db: string;
  readonly id?: string;
  readonly rev?: string;
  /** Unset for a difference in behaviour, which loses nothing. */
  readonly error?: string;
  readonly reason: string;
}

function quoteId(id: string): string {
  if (id.length <= ID_LENGTH_SHOWN_MAX) return JSON.stringify(id);
  return `${JSON.stringify(`${id.slice(0, ID_LENGTH_SHOWN_MAX)}…`)} (${Buffer.byteLength(id)} bytes)`;
}

export class Report {
  readonly #progress = new Progress();
  readonly #warnedAtMs = new Map<string, number>();

  constructor(private readonly options: MirrorOptions) {}

  progress(text: string): void {
    if (!this.options.json || process.stderr.isTTY) this.#progress.show(text, "mirror");
  }

  readonly warn = (message: string): void => {
    const now = performance.now();
    if (now - (this.#warnedAtMs.get(message) ?? Number.NEGATIVE_INFINITY) < REPEAT_MS) return;
    if (this.#warnedAtMs.size === WARNINGS_REMEMBERED_MAX) this.#warnedAtMs.clear();
    this.#warnedAtMs.set(message, now);
    this.#clearLine();
    printError(printable(message));
  };

  /** Findings are the result of `--check` and `--verify`, so they go to stdout. During a copy they are errors. */
  find(finding: Finding): void {
    const { db, id, rev, error, reason } = finding;
    const { json, check, verify } = this.options;
    const revision = id === undefined ? "" : ` ${quoteId(id)}${rev === undefined ? "" : ` ${rev}`}`;
    const text = printable(`${db}${revision}: ${error ?? "note"}: ${reason}`);
    this.#clearLine();
    if (json) printJson(finding);
    else if (check || verify) print(text);
    else printError(text);
  }

  conclude(text: string, summary: object): void {
    this.#clearLine();
    if (this.options.json) printJson(summary);
    else print(printable(text));
  }

  #clearLine(): void {
    if (process.stderr.isTTY) this.#progress.clear();
  }
}
