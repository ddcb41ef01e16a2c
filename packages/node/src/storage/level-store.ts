import { mkdirSync } from "node:fs";
import { readdir } from "node:fs/promises";
import { setTimeout as sleep } from "node:timers/promises";
import { OperatorError } from "@shardfeed/core";
import type { ClassicLevel, Iterator } from "classic-level";
import { Level } from "level";
import pLimit from "p-limit";
import { appendChecksum, appendChecksumBytes, verifyChecksum, verifyChecksumBytes } from "./integrity/checksum.js";
import { CommitMark } from "./integrity/commit-mark.js";
import { explain, isDamage, recordDamage } from "./integrity/damage.js";
import { checkDirectory } from "./integrity/directory.js";
import { logNumbers } from "./integrity/manifest.js";
import { Scrubber } from "./integrity/scrubber.js";
import { markOrdered, type Rewrite } from "./integrity/version-order.js";
import { type Changes, type KeyRange, type ReadOptions, type Store, successor } from "./store.js";
import { WriteQueue } from "./write-queue.js";

const MIB = 1024 * 1024;
const TUNING = { writeBufferSize: 6 * MIB, cacheSize: 4 * MIB, maxFileSize: 8 * MIB };
/** `getSync` cuts a long string key short before a multi-byte character, so it is given bytes. */
const BYTE_KEY = { keyEncoding: "buffer", valueEncoding: "utf8" } as const;
const BYTE_VALUE = { valueEncoding: "buffer" } as const;
/** No UTF-8 holds this byte, so the count of commits is outside every range that a caller can name. */
const COMMITS_KEY = Buffer.from([0xff]);
const BEYOND_ALL = Buffer.from([0xff, 0xff]);
/** One step of a `clear`, which a commit may have to wait for. */
const CLEAR_STEP = { limit: 1000, bytesMax: 64 * 1024 };
const FLUSH_POLL_MS_MAX = 50;

type Row = [key: string, value: string];
type RowIterator = Iterator<ClassicLevel, string, string>;
/** Which parts of a row to read. The other is undefined. */
type Parts = { readonly keys: boolean; readonly values: boolean };

/** `onFailure` hears of what the store finds by itself, between calls. Every later call fails with the same error. */
export async function openLevelStore(dir: string, onFailure?: (error: Error) => void): Promise<Store> {
  let db: ClassicLevel | undefined;
  try {
    mkdirSync(dir, { recursive: true });
    const rewrites = await checkDirectory(dir).catch(async (error) => {
      // The files of a running store change under the check. With these options LevelDB only tries the lock.
      const refusal = await open(dir, { createIfMissing: false, errorIfExists: true }).catch((cause) => cause);
      throw refusal instanceof OperatorError ? refusal : error;
    });
    db = await open(dir, TUNING);
    await rewrite(db, rewrites);
    return await LevelStore.over(db, dir, onFailure);
  } catch (error) {
    await db?.close();
    if (db && isDamage(error)) recordDamage(dir, error);
    throw error instanceof OperatorError ? error : explain(dir, error);
  }
}

async function open(dir: string, options: object): Promise<ClassicLevel> {
  // `Level` is `ClassicLevel` under Node, but its types leave out compaction.
  const db = new Level(dir, options) as unknown as ClassicLevel;
  try {
    await db.open();
    return db;
  } catch (error) {
    const cause = ((error as Error).cause ?? error) as NodeJS.ErrnoException;
    throw cause.code === "LEVEL_LOCKED" ? new OperatorError(`${dir} is locked: another process is using it`) : cause;
  }
}

async function rewrite(db: ClassicLevel, rewrites: readonly Rewrite[]): Promise<void> {
  await db.batch<Buffer, Buffer>(
    rewrites.map(([key, value]) => (value ? { type: "put", key, value } : { type: "del", key })),
    { keyEncoding: "buffer", valueEncoding: "buffer", sync: true },
  );
}

/** LevelDB, with the checks that its binding leaves off. docs/guides/disks.md lists them. */
class LevelStore implements Store {
  readonly #db: ClassicLevel;
  readonly #dir: string;
  readonly #mark: CommitMark;
  readonly #patrol: Scrubber;
  /** Everything that writes or flushes goes through this, and every snapshot is made known to it. */
  readonly #writes = new WriteQueue();
  /** With one write and one compaction at a time, syncs that hang can hold only two of libuv's four threads. */
  readonly #compactions = pLimit(1);
  /** However many ranges are being cleared, a commit waits for at most one step. */
  readonly #clearSteps = pLimit(1);
  #commits: number;
  #failure: Error | undefined;
  #closed: Promise<void> | undefined;

  static async over(db: ClassicLevel, dir: string, onFailure?: (error: Error) => void): Promise<LevelStore> {
    const count = db.getSync<Buffer, string>(COMMITS_KEY, BYTE_KEY);
    if (count === undefined && (await db.keys({ limit: 1 }).all()).length > 0) {
      throw new OperatorError(`${dir} holds a LevelDB that is not a node's`);
    }
    const commits = count === undefined ? 0 : Number(verifyChecksum(count));
    const mark = new CommitMark(dir);
    try {
      mark.check(commits);
      markOrdered(dir);
      return new LevelStore(db, dir, mark, commits, onFailure);
    } catch (error) {
      mark.close();
      throw error;
    }
  }

  constructor(db: ClassicLevel, dir: string, mark: CommitMark, commits: number, onFailure?: (error: Error) => void) {
    this.#db = db;
    this.#dir = dir;
    this.#mark = mark;
    this.#commits = commits;
    this.#patrol = new Scrubber(dir, (error) => {
      if (this.#failure) return;
      const failure = this.#fail(error);
      onFailure?.(failure);
    });
  }

  get(key: string): string | undefined {
    if (this.#failure) throw this.#failure;
    try {
      const isAscii = Buffer.byteLength(key) === key.length;
      const sealed = isAscii ? this.#db.getSync(key) : this.#db.getSync<Buffer, string>(Buffer.from(key), BYTE_KEY);
      return sealed === undefined ? undefined : verifyChecksum(sealed);
    } catch (error) {
      throw this.#fail(error);
    }
  }

  getBytes(key: string): Promise<Uint8Array | undefined> {
    return this.#attempt(async () => {
      const sealed = await this.#writes.holdFor(this.#db.get<string, Buffer>(key, BYTE_VALUE));
      return sealed === undefined ? undefined : verifyChecksumBytes(sealed);
    });
  }

  values(options: ReadOptions): Promise<string[]> {
    return this.#attempt(async () =>
      (await this.#read(options, { keys: false, values: true })).map((row) => verifyChecksum(row[1])),
    );
  }

  entries(options: ReadOptions): Promise<[string, string][]> {
    return this.#attempt(async () => {
      const rows = await this.#read(options, { keys: true, values: true });
      for (const row of rows) row[1] = verifyChecksum(row[1]);
      return rows;
    });
  }

  async #read(options: ReadOptions, parts: Parts): Promise<Row[]> {
    const { gte, lt, reverse, limit, bytesMax } = options;
    if (limit < 1) return [];
    const iterator = this.#iterator(options, parts);
    try {
      const rows = await iterator.nextv(limit);
      // An iterator steps over a block that it cannot read, and says so only once it reaches the end of its range.
      // Keys alone are read only to be deleted, and one that is missed is mere garbage.
      if (parts.values && rows.length > 0 && mayBeCutShort(rows, limit, bytesMax)) {
        iterator.seek(reverse ? Buffer.from(gte) : justBelow(lt), { keyEncoding: "buffer" });
        if ((await iterator.nextv(2)).length > 0) await iterator.nextv(1);
      }
      return rows;
    } finally {
      await iterator.close();
    }
  }

  /**
   * An iterator that holds up no write. Once made, it keeps the write buffers and tables that it reads, and has no more
   * use for a snapshot. The binding would hold one until the iterator closes, so it is lent one for its making only.
   */
  #iterator({ gte, lt, reverse = false, bytesMax }: ReadOptions, { keys, values }: Parts): RowIterator {
    const snapshot = this.#db.snapshot();
    // Each read would count a reference to the snapshot, and refuse to go on once that is closed.
    snapshot.ref = ignore;
    snapshot.unref = ignore;
    try {
      return this.#db.iterator({ gte, lt, reverse, keys, values, highWaterMarkBytes: bytesMax, snapshot });
    } finally {
      this.#writes.holdFor(snapshot.close()).catch((error) => this.#fail(error));
    }
  }

  write(changes: Changes): Promise<void> {
    return this.#attempt(async () => {
      if (changes.size === 0) return;
      const batch = this.#db.batch();
      for (const [key, value] of changes) {
        if (value === undefined) batch.del(key);
        else if (typeof value === "string") batch.put(key, appendChecksum(value));
        else batch.put<string, Buffer>(key, appendChecksumBytes(value), BYTE_VALUE);
      }
      const commits = ++this.#commits;
      batch.put<Buffer, string>(COMMITS_KEY, appendChecksum(String(commits)), BYTE_KEY);
      await this.#writes.run(() => batch.write({ sync: true }));
      if (!this.#closed) this.#mark.set(commits);
    });
  }

  /** LevelDB's own `clear` holds one snapshot over all its writes. */
  async clear({ gte, lt }: KeyRange): Promise<void> {
    for (let from: string | undefined = gte; from !== undefined; ) {
      const range: KeyRange = { gte: from, lt };
      from = await this.#clearSteps(() => this.#attempt(() => this.#clearStep(range)));
    }
  }

  /** Deletes the first keys of a range. Returns where to go on, or undefined if there were none. */
  async #clearStep(range: KeyRange): Promise<string | undefined> {
    const rows = await this.#read({ ...range, ...CLEAR_STEP }, { keys: true, values: false });
    const last = rows.at(-1);
    if (!last) return undefined;
    const batch = this.#db.batch();
    for (const [key] of rows) batch.del(key);
    await this.#writes.run(() => batch.write());
    return successor(last[0]);
  }

  compact(range: KeyRange): Promise<void> {
    return this.#compactions(() => this.#attempt(() => this.#compact(range)));
  }

  async #compact({ gte, lt }: KeyRange): Promise<void> {
    // LevelDB never rewrites a table of its deepest level by itself, and the write buffer may go straight there with
    // all its garbage. So that is flushed first, and then the deletions of two impossible keys, which span
    // the range, are pushed down onto it.
    await this.#compactRange(BEYOND_ALL, BEYOND_ALL);
    const batch = this.#db.batch();
    for (const bound of [gte, lt]) batch.del<Buffer>(Buffer.concat([justBelow(bound), BEYOND_ALL]), BYTE_KEY);
    await this.#writes.run(() => batch.write({ sync: true }));
    await this.#compactRange(Buffer.from(gte), Buffer.from(lt));
  }

  /**
   * `compactRange` begins by setting the write buffer aside to be flushed, at a moment of its thread's choosing. No write
   * may slip into that buffer, so it keeps its turn until then. The only sign is the log of the next buffer.
   */
  async #compactRange(start: Buffer, end: Buffer): Promise<void> {
    const { compaction } = await this.#writes.run(async () => {
      const before = (await newestLog(this.#dir)) ?? Number.POSITIVE_INFINITY;
      const compaction = this.#db.compactRange<Buffer>(start, end, { keyEncoding: "buffer" });
      const ended = compaction.then(() => true);
      // The race below hears of a failure only while it is waiting.
      ended.catch(ignore);
      for (let ms = 1; ((await newestLog(this.#dir)) ?? 0) <= before; ms = Math.min(2 * ms, FLUSH_POLL_MS_MAX)) {
        if (await Promise.race([ended, sleep(ms, false)])) break;
      }
      return { compaction };
    });
    await compaction;
  }

  size({ gte, lt }: KeyRange): Promise<number> {
    return this.#attempt(() => this.#db.approximateSize(gte, lt));
  }

  close(): Promise<void> {
    this.#closed ??= this.#writes
      .run(() => this.#db.close())
      .finally(() => {
        this.#patrol.close();
        this.#mark.close();
      });
    return this.#closed;
  }

  async #attempt<T>(action: () => Promise<T>): Promise<T> {
    if (this.#failure) throw this.#failure;
    const result = await action().catch((error) => {
      throw this.#fail(error);
    });
    // Damage that was found meanwhile may have been read.
    if (this.#failure) throw this.#failure;
    return result;
  }

  #fail(error: unknown): Error {
    if (this.#failure) return this.#failure;
    if (isDamage(error)) recordDamage(this.#dir, error);
    else if (this.#closed) return error as Error;
    this.#failure = explain(this.#dir, error);
    return this.#failure;
  }
}

function ignore(): void {}

/** Undefined if the directory cannot be listed just now, as when the process has run out of descriptors. */
function newestLog(dir: string): Promise<number | undefined> {
  return readdir(dir).then(
    (names) => Math.max(0, ...logNumbers(names)),
    () => undefined,
  );
}

/** Whether the rows could have stopped at a limit. A UTF-16 unit takes at most three bytes. */
function mayBeCutShort(rows: readonly [string | undefined, string][], limit: number, bytesMax: number): boolean {
  if (rows.length >= limit) return true;
  return rows.reduce((units, row) => units + (row[0]?.length ?? 0) + row[1].length, 0) * 3 > bytesMax;
}

/** Bytes that sort before `key`, and after all UTF-8 that does, but for a `key` that ends in NUL: the last of that. */
function justBelow(key: string): Buffer {
  const bytes = Buffer.from(key);
  const last = bytes.at(-1) ?? 0;
  return last === 0 ? bytes.subarray(0, -1) : Buffer.concat([bytes.subarray(0, -1), Buffer.from([last - 1, 0xff])]);
}
