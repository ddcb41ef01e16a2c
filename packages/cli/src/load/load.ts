/** `shardfeed load`. */
import { ApiError, OperatorError } from "@shardfeed/core";
import { type ClientOptions, clientFor } from "../client/options.js";
import { Patience } from "../client/requests.js";
import { CommandError, EXIT } from "../terminal/exit.js";
import { Progress, printable, sayJson } from "../terminal/output.js";
import { complain, say } from "../terminal/terminal.js";
import { formatOf, HEAD_BYTES } from "./format.js";
import { openInput, peek } from "./input.js";
import { prepare, type Rules } from "./record.js";
import { type Piece, RecordScanner } from "./record-scanner.js";
import { type Failure, Writer } from "./writer.js";

const BAR_WIDTH = 24;

export interface LoadOptions extends ClientOptions {
  readonly keepRevs?: boolean;
  readonly update?: boolean;
  readonly unwrap: boolean;
  readonly dryRun?: boolean;
  readonly retryFor?: number;
}

export async function load(db: string, file: string | undefined, options: LoadOptions): Promise<void> {
  if (file === undefined && process.stdin.isTTY) throw new OperatorError("Name a file, or pipe the documents in.");
  const client = clientFor(options);
  const input = await openInput(file ?? "-");
  const [head, chunks] = await peek(input.chunks, HEAD_BYTES);
  const format = formatOf(head.toString(), options.unwrap);
  const keepsRevs = options.keepRevs === true || format.keepsRevs;
  const rules: Rules = {
    revs: keepsRevs ? "keep" : options.update ? "update" : "drop",
    rows: format.kind === "rows" ? "always" : options.unwrap ? "if they look it" : "never",
  };

  const report = new Report(options);
  const writer = options.dryRun
    ? undefined
    : new Writer({
        client,
        db,
        newEdits: !keepsRevs,
        patience: new Patience(options.retryFor, (message) => report.warn(message)),
        onWritten: () => report.loaded++,
        onFailure: (failure) => report.fail(failure),
      });
  await writer?.ensureDatabase();

  let record = 0;
  const take = async (piece: Piece): Promise<void> => {
    if ("fault" in piece) return report.fail({ line: piece.line, error: "bad_request", reason: piece.fault });
    const place = { line: piece.line, record: ++record };
    try {
      const prepared = prepare(piece.bytes, piece.line, rules);
      if (!prepared) report.skipped++;
      else if (writer) await writer.add({ ...prepared, place });
      else report.loaded++;
    } catch (error) {
      if (!(error instanceof ApiError)) throw error;
      report.fail({ ...place, error: error.code, reason: error.message });
    }
  };
  try {
    const splitter = new RecordScanner({ ...format, keepsRevs });
    for await (const chunk of chunks) {
      for (const piece of splitter.push(chunk)) await take(piece);
      report.show(input.shareAt(chunk));
    }
    for (const piece of splitter.end()) await take(piece);
  } finally {
    // If the input breaks off, what was read is still written and counted.
    await writer?.finish().finally(() => report.sum(db));
    if (!writer) report.sum(db);
  }
  if (record === 0) report.warn("The input holds no records.");
  if (report.failed > 0) throw new CommandError(EXIT.faulty, `${counted(report.failed, "record")} failed.`);
}

function counted(count: number, noun: string): string {
  return `${count.toLocaleString("en-US")} ${noun}${count === 1 ? "" : "s"}`;
}

class Report {
  loaded = 0;
  skipped = 0;
  failed = 0;
  readonly #options: LoadOptions;
  readonly #progress = new Progress();

  constructor(options: LoadOptions) {
    this.#options = options;
  }

  show(share: number | undefined): void {
    // A load that is done in one batch needs no progress.
    if (this.loaded === 0 || (this.#options.json && !process.stderr.isTTY)) return;
    const filled = "#".repeat(Math.floor((share ?? 0) * BAR_WIDTH)).padEnd(BAR_WIDTH, "-");
    const bar = share === undefined ? "" : `[${filled}] ${Math.floor(share * 100)}%  `;
    this.#progress.show(`${bar}${counted(this.loaded, "document")}, ${this.failed} failed`, "load");
  }

  warn(message: string): void {
    if (process.stderr.isTTY) this.#progress.clear();
    complain(printable(message));
  }

  fail(failure: Failure): void {
    const { line, record, id, error, reason } = failure;
    this.failed++;
    if (this.#options.json) {
      this.#progress.clear();
      sayJson(failure);
      return;
    }
    const where = `line ${line}${record === undefined || record === line ? "" : ` (record ${record})`}`;
    this.warn(`${where}: ${id === undefined ? "" : `${JSON.stringify(id)}: ${error}: `}${reason}`);
  }

  sum(db: string): void {
    const { loaded, skipped, failed } = this;
    const { json, dryRun } = this.#options;
    this.#progress.clear();
    const deleted = skipped > 0 ? `, and skipped ${counted(skipped, "deleted row")}` : "";
    if (json) sayJson({ db, loaded, skipped, failed, ...(dryRun && { dry_run: true }) });
    else say(`${dryRun ? "Would load" : "Loaded"} ${counted(loaded, "document")} into ${db}${deleted}.`);
  }
}
