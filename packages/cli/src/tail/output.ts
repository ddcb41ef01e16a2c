/** Writes `tail`'s rows and then its checkpoint, so that the checkpoint never covers a row that was not written. */
import { fstatSync, fsyncSync } from "node:fs";
import { messageOf, OperatorError, parseSince } from "@shardfeed/core";
import { readIfPresent, writePrivately } from "../server/files.js";

const SAVE_INTERVAL_MS = 200;

export class TailOutput {
  /** The token up to which every row has been written. */
  since: string;
  readonly #file: string | undefined;
  #saved: string | undefined;
  #savedAt = Number.NEGATIVE_INFINITY;

  constructor(file: string | undefined, since: string) {
    this.#file = file;
    this.#saved = file === undefined ? undefined : readCheckpoint(file);
    this.since = this.#saved ?? since;
    // An error is handled in the callback of the write that met it.
    process.stdout.on("error", () => {});
  }

  /** Writes `text`, and then advances to `since`. Resolves with false if the reader has closed the pipe. */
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
    // The rows are synced first, or a power cut could keep the checkpoint and lose them.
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
