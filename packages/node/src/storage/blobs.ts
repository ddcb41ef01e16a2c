/** A copy's attachment data. Each blob is stored once, in chunks, under its SHA-256, and is reference-counted. */
import { BLOB_CHUNK_BYTES } from "@shardfeed/wire";
import type { GroupCommit } from "./group-commit.js";
import type { CopyKeys } from "./keys.js";

interface BlobRecord {
  /** How many chunks are stored so far. */
  readonly chunks: number;
  readonly complete: boolean;
  /** How many stored entries refer to the blob. */
  readonly refs: number;
  /** The last minute in which the blob was left with no references. */
  readonly idleAt: number;
}

export class Blobs {
  /** `scheduleCollect` must arrange a call of `collect` some minutes later, and return the present minute. */
  constructor(
    private readonly disk: Pick<GroupCommit, "get" | "getBytes" | "put" | "delete">,
    private readonly keys: CopyKeys,
    private readonly scheduleCollect: (blob: string) => number,
  ) {}

  has(blob: string): boolean {
    return this.#record(blob)?.complete ?? false;
  }

  /** Whether the blob is whole, and safe from `collect`. */
  isReferenced(blob: string): boolean {
    const record = this.#record(blob);
    return !!record?.complete && record.refs > 0;
  }

  /** The index of the chunk that `append` takes next. */
  chunks(blob: string): number {
    return this.#record(blob)?.chunks ?? 0;
  }

  /** A chunk shorter than the full size, even an empty one, is the last. A chunk that is not the next is ignored. */
  append(blob: string, index: number, bytes: Uint8Array): void {
    if (index !== this.chunks(blob) || this.has(blob)) return;
    this.disk.put(this.keys.blobChunk(blob, index), bytes);
    this.#save(blob, { chunks: index + 1, complete: bytes.length < BLOB_CHUNK_BYTES, refs: 0, idleAt: 0 });
  }

  put(blob: string, bytes: Uint8Array): void {
    for (let index = this.chunks(blob); !this.has(blob); index++) {
      this.append(blob, index, bytes.subarray(index * BLOB_CHUNK_BYTES, (index + 1) * BLOB_CHUNK_BYTES));
    }
  }

  /** Reads a chunk. A blob stays readable for a few minutes after its last reference is gone. */
  read(blob: string, index: number): Promise<Uint8Array | undefined> {
    return this.disk.getBytes(this.keys.blobChunk(blob, index));
  }

  addRefs(blobs: readonly string[], change: 1 | -1): void {
    for (const blob of blobs) {
      const record = this.#record(blob);
      if (record) this.#save(blob, { ...record, refs: record.refs + change });
    }
  }

  /** Deletes the blob if it has had no references since `minute`, and returns roughly how many bytes that frees. */
  collect(blob: string, minute: number): number {
    const record = this.#record(blob);
    if (!record || record.refs > 0 || record.idleAt > minute) return 0;
    for (let index = 0; index < record.chunks; index++) this.disk.delete(this.keys.blobChunk(blob, index));
    this.disk.delete(this.keys.blob(blob));
    return (record.chunks - 0.5) * BLOB_CHUNK_BYTES;
  }

  #record(blob: string): BlobRecord | undefined {
    const text = this.disk.get(this.keys.blob(blob));
    return text === undefined ? undefined : (JSON.parse(text) as BlobRecord);
  }

  #save(blob: string, record: BlobRecord): void {
    const idleAt = record.refs === 0 ? this.scheduleCollect(blob) : record.idleAt;
    this.disk.put(this.keys.blob(blob), JSON.stringify({ ...record, idleAt }));
  }
}
