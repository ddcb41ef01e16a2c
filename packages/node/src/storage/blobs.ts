import { BLOB_CHUNK_BYTES } from "@shardfeed/wire";
import type { GroupCommit } from "./group-commit.js";
import type { CopyKeys } from "./keys.js";

interface BlobRecord {
  /** How many chunks are stored, and whether those are all. */
  readonly chunks: number;
  readonly complete: boolean;
  /** The stored entries that name it. */
  readonly refs: number;
  /** The minute in which it was last without any. */
  readonly idleAt: number;
}

/** A copy's attachments, each stored once under its SHA-256, in chunks. */
export class Blobs {
  readonly #disk: GroupCommit;
  readonly #keys: CopyKeys;
  readonly #retire: (blob: string) => number;

  /** `retire` has `collect` called for a blob some minutes later, and returns the present minute. */
  constructor(disk: GroupCommit, keys: CopyKeys, retire: (blob: string) => number) {
    this.#disk = disk;
    this.#keys = keys;
    this.#retire = retire;
  }

  has(blob: string): boolean {
    return this.#record(blob)?.complete ?? false;
  }

  /** The index of the chunk that `append` takes next. */
  chunks(blob: string): number {
    return this.#record(blob)?.chunks ?? 0;
  }

  /** A chunk shorter than the full size, even an empty one, is the last. One out of turn is ignored. */
  append(blob: string, index: number, bytes: Uint8Array): void {
    if (index !== this.chunks(blob) || this.has(blob)) return;
    this.#disk.put(this.#keys.blobChunk(blob, index), bytes);
    this.#save(blob, { chunks: index + 1, complete: bytes.length < BLOB_CHUNK_BYTES, refs: 0, idleAt: 0 });
  }

  put(blob: string, bytes: Uint8Array): void {
    for (let index = this.chunks(blob); !this.has(blob); index++) {
      this.append(blob, index, bytes.subarray(index * BLOB_CHUNK_BYTES, (index + 1) * BLOB_CHUNK_BYTES));
    }
  }

  /** A chunk of a blob that an entry names, or named a short while ago. */
  read(blob: string, index: number): Promise<Uint8Array | undefined> {
    return this.#disk.getBytes(this.#keys.blobChunk(blob, index));
  }

  addRefs(blobs: readonly string[], change: 1 | -1): void {
    for (const blob of blobs) {
      const record = this.#record(blob);
      if (record) this.#save(blob, { ...record, refs: record.refs + change });
    }
  }

  /** Deletes a blob that nothing has named since `minute`, and returns roughly how many bytes that frees. */
  collect(blob: string, minute: number): number {
    const record = this.#record(blob);
    if (!record || record.refs > 0 || record.idleAt > minute) return 0;
    for (let index = 0; index < record.chunks; index++) this.#disk.delete(this.#keys.blobChunk(blob, index));
    this.#disk.delete(this.#keys.blob(blob));
    return (record.chunks - 0.5) * BLOB_CHUNK_BYTES;
  }

  #record(blob: string): BlobRecord | undefined {
    const text = this.#disk.get(this.#keys.blob(blob));
    return text === undefined ? undefined : (JSON.parse(text) as BlobRecord);
  }

  #save(blob: string, record: BlobRecord): void {
    const idleAt = record.refs === 0 ? this.#retire(blob) : record.idleAt;
    this.#disk.put(this.#keys.blob(blob), JSON.stringify({ ...record, idleAt }));
  }
}
