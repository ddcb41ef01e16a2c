/** Standard output and the checkpoint file, kept in that order: the file never names a row that was not written. */
import { fstatSync, fsyncSync } from "node:fs";
import { messageOf, OperatorError, parseSince } from "@shardfeed/core";
import { readIfPresent, writePrivately } from "../server/files.js";

const SAVE_INTERVAL_MS = 200;

export class TailOutput {
  /** Every row up to here has been written. */
  since: string;
  readonly #file: string | undefined;
  #saved: string | undefined;
  #savedAt = Number.NEGATIVE_INFINITY;

  constructor(file: string | undefined, since: string) {
    this.#file = file;
    this.#saved = file === undefined ? undefined : readCheckpoint(file);
    this.since = this.#saved ?? since;
    // Each write's callback gets the error too.
    process.stdout.on("error", () => {});
  }

  /** Writes `text`, and then moves on to `since`. False if nobody reads the output any more. */
  async write(text: string, since: string): Promise<boolean> {
    const error = text && (await new Promise<unknown>((resolve) => process.stdout.write(text, resolve)));
    if (error && /^(EPIPE|ECONNRESET)$/.test((error as NodeJS.ErrnoException).code ?? "")) return false;
    if (error) throw new OperatorError(`Cannot write the output: ${messageOf(error)}`);
    this.since = since;
    if (performance.now() - this.#savedAt >= SAVE_INTERVAL_MS) this.save();
    return true;
  }

  save(): void {
    if (this.#file === undefined || this.since === this.#saved) return;
    // Or a power cut could keep the checkpoint and lose the rows.
    if (fstatSync(process.stdout.fd).isFile()) fsyncSync(process.stdout.fd);
    writePrivately(this.#file, `${this.since}\n`);
    this.#saved = this.since;
    this.#savedAt = performance.now();
  }
}

function readCheckpoint(file: string): string | undefined {
  const text = readIfPresent(file)?.trim();
  if (!text) return undefined;
  try {
    parseSince(text);
    return text;
  } catch (error) {
    throw new OperatorError(`${file} is no checkpoint. ${messageOf(error)}`);
  }
}
