import { messageOf, OperatorError } from "@shardfeed/core";
import type { ClassicLevel } from "classic-level";
import { Level } from "level";
import type { Changes, KeyRange, ReadOptions, Store } from "./store.js";

const MIB = 1024 * 1024;
const TUNING = { writeBufferSize: 8 * MIB, cacheSize: 8 * MIB, maxFileSize: 8 * MIB };
/** `getSync` cuts a long string key short before a multi-byte character, so it is given bytes. */
const BYTE_KEY = { keyEncoding: "buffer", valueEncoding: "utf8" } as const;
const BYTE_VALUE = { valueEncoding: "view" } as const;

export async function openLevelStore(dir: string): Promise<Store> {
  // `Level` is `ClassicLevel` under Node, but its types leave out compaction.
  const db = new Level(dir, TUNING) as unknown as ClassicLevel;
  try {
    await db.open();
  } catch (error) {
    const cause = ((error as Error).cause ?? error) as NodeJS.ErrnoException;
    if (cause.code === "LEVEL_LOCKED") throw new OperatorError(`${dir} is locked: another process is using it`);
    throw new OperatorError(`cannot open ${dir}: ${messageOf(cause)}`);
  }
  return new LevelStore(db);
}

class LevelStore implements Store {
  readonly #db: ClassicLevel;

  constructor(db: ClassicLevel) {
    this.#db = db;
  }

  get(key: string): string | undefined {
    return this.#db.getSync<Buffer, string>(Buffer.from(key), BYTE_KEY);
  }

  getBytes(key: string): Promise<Uint8Array | undefined> {
    return this.#db.get<string, Uint8Array>(key, BYTE_VALUE);
  }

  async values(options: ReadOptions): Promise<string[]> {
    return (await this.#read(options, false)).map(([, value]) => value);
  }

  entries(options: ReadOptions): Promise<[string, string][]> {
    return this.#read(options, true);
  }

  async #read({ gte, lt, reverse = false, limit, bytesMax }: ReadOptions, keys: boolean): Promise<[string, string][]> {
    const iterator = this.#db.iterator({ gte, lt, reverse, limit, keys, highWaterMarkBytes: bytesMax });
    try {
      return await iterator.nextv(limit);
    } finally {
      await iterator.close();
    }
  }

  write(changes: Changes): Promise<void> {
    const batch = this.#db.batch();
    for (const [key, value] of changes) {
      if (value === undefined) batch.del(key);
      else if (typeof value === "string") batch.put(key, value);
      else batch.put<string, Uint8Array>(key, value, BYTE_VALUE);
    }
    return batch.write({ sync: true });
  }

  clear(range: KeyRange): Promise<void> {
    return this.#db.clear(range);
  }

  compact({ gte, lt }: KeyRange): Promise<void> {
    return this.#db.compactRange(gte, lt);
  }

  size({ gte, lt }: KeyRange): Promise<number> {
    return this.#db.approximateSize(gte, lt);
  }

  close(): Promise<void> {
    return this.#db.close();
  }
}
