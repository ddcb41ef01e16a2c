/** `shardfeed load`: reads records from a file, writes them as documents, and reports each one that fails. */
import { ApiError, messageOf, OperatorError } from "@shardfeed/core";
import { type ClientOptions, createClient } from "../client/options.js";
import { createRetryBudget } from "../client/typed-client.js";
import { DumpCheck } from "../dump/framing.js";
import { CommandError, EXIT } from "../terminal/exit.js";
import { Progress, pluralize, print, printable, printError, printJson } from "../terminal/output.js";
import { FeedReplay } from "./feed-replay.js";
import { detectFormat, HEAD_BYTES, isBackup } from "./format.js";
import { openInput, peek } from "./input.js";
import { isNote, prepareRecord, type Rules, splitResult } from "./record.js";
import { type Piece, RecordScanner } from "./record-scanner.js";
import { Target } from "./target.js";
import { unsupportedText } from "./unsupported.js";
import { type Failure, type Source, Writer } from "./writer.js";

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
  const headText = head.toString();
  const unsupported = unsupportedText(headText);
  if (unsupported) throw new OperatorError(`Cannot read ${input.name}: it is ${unsupported}.`);
  const format = detectFormat(headText, options.unwrap);
  const restores = isBackup(format) && !options.update;
  const keepsRevs = options.keepRevs === true || format.keepsRevs || restores;
  const rules: Rules = {
    revs: keepsRevs ? "keep" : options.update ? "update" : "discard",
    rows: format.kind === "rows" ? "always" : options.unwrap ? "detect" : "never",
    origin: format.origin,
  };

  const report = new Report(options);
  const retries = createRetryBudget(options.retryFor, (message) => report.warn(message));
  const target = options.dryRun ? undefined : new Target(client, db, retries);
  await target?.look();
  const feed = format.origin === "_changes" ? new FeedReplay(rules.revs) : undefined;
  const writer =
    target && new Writer({ client, target, newEdits: !keepsRevs, skipsValidators: restores, feed, retries, report });

  const loader = new PieceLoader(rules, writer, report);
  try {
    try {
      const scanner = new RecordScanner({ ...format, keepsRevs });
      for await (const chunk of chunks) {
        for (const piece of scanner.push(chunk)) await loader.load(piece);
        report.show(input.fractionAt(chunk));
      }
      for (const piece of scanner.end()) await loader.load(piece);
      loader.end();
    } finally {
      // If the input breaks off, what was read is still written and counted.
      await writer?.finish();
    }
  } finally {
    report.printSummary(db);
    // A failure to tidy up must not hide the reason why nothing was loaded.
    if (report.loaded === 0) await target?.removeIfUnused().catch((error) => report.warn(messageOf(error)));
  }
  // The whole dump of an empty database gives an empty database.
  if (format.origin === "dump" && report.failed === 0) await target?.ensure();
  else if (loader.records === 0) report.warn("The input holds no records.");
  if (report.failed > 0) throw new CommandError(EXIT.problemsFound, `${pluralize(report.failed, "record")} failed.`);
}

/** Takes the pieces of the input in order, and hands the documents in them to the writer. A dry run has none. */
class PieceLoader {
  records = 0;
  #line = 1;
  readonly #dump: DumpCheck | undefined;

  constructor(
    private readonly rules: Rules,
    private readonly writer: Writer | undefined,
    private readonly report: Report,
  ) {
    if (rules.origin === "dump") this.#dump = new DumpCheck((line, problem) => this.#problem(line, problem));
  }

  async load(piece: Piece): Promise<void> {
    const { line } = piece;
    this.#line = line;
    if ("problem" in piece) return this.#problem(line, piece.problem);
    if (this.#dump?.consume(piece.bytes, line) || isNote(piece.bytes, this.rules)) return;
    const source = { line, record: ++this.records };
    try {
      for (const item of this.rules.origin === "_bulk_get" ? splitResult(piece.bytes, line) : [piece.bytes]) {
        if (item instanceof ApiError) this.#refuse(source, item);
        else await this.#loadRecord(item, source);
      }
    } catch (error) {
      this.#refuse(source, error);
    }
  }

  end(): void {
    this.#dump?.end(this.#line);
  }

  async #loadRecord(bytes: Buffer, source: Source): Promise<void> {
    try {
      const prepared = prepareRecord(bytes, source.line, this.rules);
      if (!prepared) this.report.skipped++;
      else if (this.writer) await this.writer.add({ ...prepared, source });
      else this.report.loaded++;
    } catch (error) {
      this.#refuse(source, error);
    }
  }

  #refuse(source: Source, error: unknown): void {
    if (!(error instanceof ApiError)) throw error;
    this.report.fail({ ...source, error: error.code, reason: error.message });
  }

  #problem(line: number, reason: string): void {
    this.report.fail({ line, error: "bad_request", reason });
  }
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
