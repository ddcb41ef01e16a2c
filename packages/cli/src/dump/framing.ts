/**
 * The first and the last line of a dump, and the check that a dump is whole. Their names begin with an underscore, so
 * no document can be taken for one of them.
 */
import { OperatorError } from "@shardfeed/core";
import { parseJson } from "../client/parse-json.js";
import { pluralize } from "../terminal/output.js";

const VERSION = 1;
const FRAME = /^\{\s*"_dump(_end)?"\s*:/;
const FRAME_BYTES_MAX = 4096;

export interface Totals {
  /** The lines between the first and the last. */
  revisions: number;
  /** Revisions that the server listed but did not give. */
  failed: number;
}

export function firstLine(db: string): string {
  return `${JSON.stringify({ _dump: { version: VERSION, db } })}\n`;
}

export function lastLine(totals: Totals): string {
  return `${JSON.stringify({ _dump_end: totals })}\n`;
}

export function isFrame(text: string): boolean {
  return FRAME.test(text);
}

/** Follows the records of one dump, or of several that were joined. */
export class DumpCheck {
  /** The records since the first line. Unset outside a dump. */
  #revisions: number | undefined;

  constructor(private readonly report: (line: number, problem: string) => void) {}

  /** Must see every record. Returns whether it is a first or a last line, rather than a document. */
  consume(bytes: Buffer, line: number): boolean {
    const text = bytes.length <= FRAME_BYTES_MAX ? bytes.toString() : "";
    const frame = (isFrame(text) ? parseJson(text) : undefined) as
      | { readonly _dump?: { readonly version?: unknown }; readonly _dump_end?: Totals }
      | undefined;
    if (frame?._dump) {
      if (frame._dump.version !== VERSION)
        throw new OperatorError(`The dump is not of version ${VERSION}. Load it with the release that wrote it.`);
      this.end(line);
      this.#revisions = 0;
    } else if (frame?._dump_end) {
      this.#compare(frame._dump_end, line);
      this.#revisions = undefined;
    } else {
      if (this.#revisions !== undefined) this.#revisions++;
      return false;
    }
    return true;
  }

  end(line: number): void {
    if (this.#revisions !== undefined)
      this.report(line, "The dump is cut short: its last line, `_dump_end`, is missing.");
  }

  #compare({ revisions, failed }: Totals, line: number): void {
    if (this.#revisions === undefined) this.report(line, "The dump's beginning, with its `_dump` line, is missing.");
    else if (this.#revisions !== revisions)
      this.report(line, `The dump was written with ${revisions} revisions, but holds ${this.#revisions}.`);
    if (failed > 0) this.report(line, `The dump lacks ${pluralize(failed, "revision")} that its server did not give.`);
  }
}
