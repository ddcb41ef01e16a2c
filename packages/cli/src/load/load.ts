/** `shardfeed load`: reads records from a file, writes them as documents, and reports each one that fails. */
import { ApiError, OperatorError } from "@shardfeed/core";
import { databasePath } from "../client/client.js";
import { type ClientOptions, createClient } from "../client/options.js";
import { createRetryBudget } from "../client/typed-client.js";
import { CommandError, EXIT } from "../terminal/exit.js";
import { Progress, pluralize, print, printable, printError, printJson } from "../terminal/output.js";
import { detectFormat, HEAD_BYTES } from "./format.js";
import { openInput, peek } from "./input.js";
import { prepareRecord, type Rules } from "./record.js";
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
  const client = createClient(options);
  const input = await openInput(file ?? "-");
  const [head, chunks] = await peek(input.chunks, HEAD_BYTES);
  const format = detectFormat(head.toString(), options.unwrap);
  const keepsRevs = options.keepRevs === true || format.keepsRevs;
  const rules: Rules = {
    revs: keepsRevs ? "keep" : options.update ? "update" : "discard",
    rows: format.kind === "rows" ? "always" : options.unwrap ? "detect" : "never",
  };

  const path = databasePath(db);
  const report = new Report(options);
  const retries = createRetryBudget(options.retryFor, (message) => report.warn(message));
  const writer = options.dryRun ? undefined : new Writer({ client, path, newEdits: !keepsRevs, retries, report });
  await writer?.ensureDatabase();

  let record = 0;
  const loadPiece = async (piece: Piece): Promise<void> => {
    if ("problem" in piece) return report.fail({ line: piece.line, error: "bad_request", reason: piece.problem });
    const source = { line: piece.line, record: ++record };
    try {
      const prepared = prepareRecord(piece.bytes, piece.line, rules);
      if (!prepared) report.skipped++;
      else if (writer) await writer.add({ ...prepared, source });
      else report.loaded++;
    } catch (error) {
      if (!(error instanceof ApiError)) throw error;
      report.fail({ ...source, error: error.code, reason: error.message });
    }
  };
  try {
    const scanner = new RecordScanner({ ...format, keepsRevs });
    for await (const chunk of chunks) {
      for (const piece of scanner.push(chunk)) await loadPiece(piece);
      report.show(input.fractionAt(chunk));
    }
    for (const piece of scanner.end()) await loadPiece(piece);
  } finally {
    // If the input breaks off, what was read is still written and counted.
    await writer?.finish().finally(() => report.printSummary(db));
    if (!writer) report.printSummary(db);
  }
  if (record === 0) report.warn("The input holds no records.");
  if (report.failed > 0) throw new CommandError(EXIT.problemsFound, `${pluralize(report.failed, "record")} failed.`);
}

class Report {
  loaded = 0;
  skipped = 0;
  failed = 0;
  readonly #progress = new Progress();

  constructor(private readonly options: LoadOptions) {}

  show(fraction: number | undefined): void {
    // A load that is done in one batch needs no progress.
    if (this.loaded === 0 || (this.options.json && !process.stderr.isTTY)) return;
    const filled = "#".repeat(Math.floor((fraction ?? 0) * BAR_WIDTH)).padEnd(BAR_WIDTH, "-");
    const bar = fraction === undefined ? "" : `[${filled}] ${Math.floor(fraction * 100)}%  `;
    this.#progress.show(`${bar}${pluralize(this.loaded, "document")}, ${this.failed} failed`, "load");
  }

  warn(message: string): void {
    if (process.stderr.isTTY) this.#progress.clear();
    printError(printable(message));
  }

  fail(failure: Failure): void {
    const { line, record, id, error, reason } = failure;
    this.failed++;
    if (this.options.json) {
      this.#progress.clear();
      printJson(failure);
      return;
    }
    const where = `line ${line}${record === undefined || record === line ? "" : ` (record ${record})`}`;
    this.warn(`${where}: ${id === undefined ? "" : `${JSON.stringify(id)}: ${error}: `}${reason}`);
  }

  printSummary(db: string): void {
    const { loaded, skipped, failed } = this;
    const { json, dryRun } = this.options;
    this.#progress.clear();
    const deleted = skipped > 0 ? `, and skipped ${pluralize(skipped, "deleted row")}` : "";
    if (json) printJson({ db, loaded, skipped, failed, ...(dryRun && { dry_run: true }) });
    else print(`${dryRun ? "Would load" : "Loaded"} ${pluralize(loaded, "document")} into ${db}${deleted}.`);
  }
}
