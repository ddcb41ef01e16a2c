/** A file in which a data directory records its machine and path, so that a copy of the directory can be recognised. */
import { realpathSync } from "node:fs";
import { join } from "node:path";
import type { DirectoryLocation } from "@shardfeed/catalog";
import { readIfPresent, writePrivately } from "./files.js";

export class LocationFile implements DirectoryLocation {
  readonly #file: string;
  readonly #here: string;
  #recorded: string | undefined;

  /** Without `machine`, only the path counts. */
  constructor(dir: string, machine = "") {
    this.#file = join(dir, "LOCATION");
    this.#here = `${JSON.stringify({ machine, path: realpathSync(dir) })}\n`;
    this.#recorded = readIfPresent(this.#file);
  }

  get isRecorded(): boolean {
    return this.#recorded === this.#here;
  }

  /** False also for a directory that has no record: a new one, or one that release 0.1.0 made. */
  get isElsewhere(): boolean {
    return this.#recorded !== undefined && !this.isRecorded;
  }

  record(): void {
    if (this.isRecorded) return;
    try {
      writePrivately(this.#file, this.#here);
      this.#recorded = this.#here;
    } catch {
      // A full disk need not stop the start. Without the record, the next start merely takes more precautions.
    }
  }
}
