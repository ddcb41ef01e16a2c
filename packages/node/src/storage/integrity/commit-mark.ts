import { closeSync, constants, openSync, readFileSync, writeSync } from "node:fs";
import { join } from "node:path";
import { appendChecksum, verifyChecksum } from "./checksum.js";
import { Damage } from "./damage.js";

const NAME = "COMMITS";
const DIGITS = 16;

/**
 * The number of commits, kept outside LevelDB: a log that has lost its end looks like one that a crash tore. The mark
 * is written after each sync and is not synced itself, so it can lag behind the store but never lead it.
 */
export class CommitMark {
  readonly #fd: number;

  constructor(dir: string) {
    this.#fd = openSync(join(dir, NAME), constants.O_RDWR | constants.O_CREAT, 0o644);
  }

  check(commits: number): void {
    const marked = this.#read();
    if (marked > commits) throw new Damage(`it holds only ${commits} of ${marked} commits`);
  }

  set(commits: number): void {
    writeSync(this.#fd, appendChecksum(String(commits).padStart(DIGITS, "0")), 0);
  }

  close(): void {
    closeSync(this.#fd);
  }

  #read(): number {
    const text = readFileSync(this.#fd, "utf8");
    try {
      return Number(verifyChecksum(text));
    } catch {
      // A mark that is new, or that a power cut tore, says nothing about the data.
      return 0;
    }
  }
}
