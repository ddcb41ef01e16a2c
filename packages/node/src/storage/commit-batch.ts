/**
 * The LevelDB batch that all of a store's commits use in turn.
 *
 * The binding frees a batch only at a garbage collection, and each new one grows into fresh pages of memory, which
 * costs more than filling it. Its public methods close a batch once it is written, and allocate some 300 bytes for each
 * key. So this calls the methods beneath them, which abstract-level documents for those who implement a binding.
 */
import type { ClassicLevel } from "classic-level";
import { appendChecksumBytes, appendChecksumInPlace } from "./integrity/checksum.js";

/** Each method copies its arguments at once. */
interface NativeBatch {
  _put(key: string | Uint8Array, value: Uint8Array): void;
  _del(key: string): void;
  _clear(): void;
  _write(options: { sync: boolean }): Promise<void>;
  close(): Promise<void>;
}

/** A batch keeps the memory of its largest commit, so one that has held more than this is replaced. */
const KEPT_BYTES_MAX = 2 * 1024 * 1024;
const SYNC = { sync: true };

export class CommitBatch {
  #batch: NativeBatch;
  #bytes = 0;

  constructor(private readonly db: ClassicLevel) {
    this.#batch = this.#create();
  }

  /** Stores the value with its checksum. */
  put(key: string | Uint8Array, value: string | Uint8Array): void {
    const stored = typeof value === "string" ? appendChecksumInPlace(value) : appendChecksumBytes(value);
    this.#batch._put(key, stored);
    this.#bytes += key.length + stored.length;
  }

  delete(key: string): void {
    this.#batch._del(key);
    this.#bytes += key.length;
  }

  /** Writes and syncs what has been added. Nothing may be added until that has ended. */
  async write(): Promise<void> {
    const batch = this.#batch;
    try {
      // The binding leaves this check to the public method, and would crash without it.
      if (this.db.status !== "open") throw new Error("Database is not open");
      await batch._write(SYNC);
    } finally {
      batch._clear();
    }
    if (this.#bytes > KEPT_BYTES_MAX) {
      this.#batch = this.#create();
      await batch.close();
    }
    this.#bytes = 0;
  }

  #create(): NativeBatch {
    return this.db.batch() as unknown as NativeBatch;
  }
}
