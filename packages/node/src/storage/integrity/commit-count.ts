/**
 * A file beside LevelDB's own that repeats the store's number of commits. Without it, a write-ahead log that has lost
 * synced commits from its end would look like one that a crash tore. The file is written after each sync and is not
 * synced itself, so its count may lag behind the store's but is never ahead.
 */
import { closeSync, constants, openSync, readFileSync, writeSync } from "node:fs";
import { join } from "node:path";
import { appendChecksum, appendChecksumInPlace } from "./checksum.js";
import { Damage } from "./damage.js";

const DIGITS = 16;

export class CommitCountFile {
  readonly #fd: number;

  constructor(dir: string) {
    this.#fd = openSync(join(dir, "COMMITS"), constants.O_RDWR | constants.O_CREAT, 0o644);
  }

  check(commits: number): void {
    const text = readFileSync(this.#fd, "utf8");
    const digits = text.slice(0, DIGITS);
    // A file that is new, or that a power cut tore, says nothing about the data.
    const recorded = text === appendChecksum(digits) ? Number(digits) : 0;
    if (recorded > commits) throw new Damage(`it holds only ${commits} of ${recorded} commits`);
  }

  set(commits: number): void {
    const bytes = appendChecksumInPlace(String(commits).padStart(DIGITS, "0"));
    writeSync(this.#fd, bytes, 0, bytes.length, 0);
  }

  close(): void {
    closeSync(this.#fd);
  }
}
