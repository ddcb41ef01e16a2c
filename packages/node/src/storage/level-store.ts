/**
 * The `Store` on LevelDB. It adds the checks for damage that the binding leaves off (see integrity/ and
 * docs/reference/disk-checks.md), and works around a bug in LevelDB's compactions (see write-queue.ts).
 */
import { mkdirSync } from "node:fs";
import { readdir, statfs } from "node:fs/promises";
import { setTimeout as sleep } from "node:timers/promises";
import { OperatorError } from "@shardfeed/core";
import type { ChainedBatch, ClassicLevel, Iterator } from "classic-level";
import { Level } from "level";
import pLimit from "p-limit";
import { CommitBatch } from "./commit-batch.js";
import { verifyChecksum, verifyChecksumBytes } from "./integrity/checksum.js";
import { CommitCountFile } from "./integrity/commit-count.js";
import { isDamage, recordDamage, toOperatorError } from "./integrity/damage.js";
import { checkDirectory } from "./integrity/directory.js";
import { logNumbers } from "./integrity/manifest.js";
import { Scrubber } from "./integrity/scrubber.js";
import { recordOrdered } from "./integrity/version-order.js";
import { clearInfoLogs, findManifestToReset, resetPointers } from "./leftovers.js";
import { type Changes, type KeyRange, type ReadOptions, type Store, successor, untilCompacted } from "./store.js";
import { WriteQueue } from "./write-queue.js";

const MIB = 1024 * 1024;
/** A larger write buffer means less compaction and more memory. A larger block is quicker to write and slower to read. */
const TUNING = { writeBufferSize: 16 * MIB, cacheSize: 4 * MIB, maxFileSize: 8 * MIB, blockSize: 8192 };
/** `getSync` truncates a long string key before a multi-byte character, so such keys are passed as bytes. */
const BYTE_KEY = { keyEncoding: "buffer", valueEncoding: "utf8" } as const;
const BYTE_VALUE = { valueEncoding: "buffer" } as const;
/** This byte never occurs in UTF-8, so the count of commits is outside every range that a caller can name. */
const COMMITS_KEY = Buffer.from([0xff]);
const BEYOND_ALL = Buffer.from([0xff, 0xff]);
/** A `clear` deletes this much in one step. It is small because a commit may have to wait for the step. */
const CLEAR_STEP = { limit: 1000, bytesMax: 64 * 1024 };
/** LevelDB stops all writes at 12 tables in its first level, until a compaction has ended. That can take seconds. */
const BACKLOG_TABLES = 7;
/** If a backlog outlasts the wait for it, a `clear` goes on for this long before it waits again. */
const CLEAR_BURST_MS = 1000;
const FLUSH_POLL_MS_MAX = 50;
/** A compaction waits for open reads for twice this in all. A slower read's tables go at a later flush or opening. */
const READS_POLL_MS_MAX = 128;
/** A line of LevelDB's list of tables, with the table's first and last keys. */
const TABLE_LINE = /^ \d+:\d+\['(.*?)' @ \d+ : \d \.\. '(.*)' @ \d+ : \d\]$/gm;

type Row = [key: string, value: string];
type Batch = ChainedBatch<ClassicLevel, string, string>;
type RowIterator = Iterator<ClassicLevel, string, string>;
/** A part that is not read is undefined in the rows. */
type RowParts = { readonly keys: boolean; readonly values: boolean };

/** `onFailure` receives errors that the store finds in the background. Every later call fails with the same error. */
export async function openLevelStore(dir: string, onFailure?: (error: Error) => void): Promise<Store> {
  let db: ClassicLevel | undefined;
  let countFile: CommitCountFile | undefined;
  try {
    mkdirSync(dir, { recursive: true });
    const rewrites = await checkDirectory(dir).catch(async (error) => {
      // Another process may be changing the files, which would look like damage. These options only try the lock.
      const refusal = await open(dir, { createIfMissing: false, errorIfExists: true }).catch((cause) => cause);
      throw refusal instanceof OperatorError ? refusal : error;
    });
    db = await open(dir, TUNING);
    await db.batch(rewrites, { keyEncoding: "buffer", valueEncoding: "buffer", sync: true });
    const count = db.getSync<Buffer, string>(COMMITS_KEY, BYTE_KEY);
    if (count === undefined && (await db.keys({ limit: 1 }).all()).length > 0) {
      throw new OperatorError(`${dir} holds a LevelDB that is not a node's`);
    }
    const commits = count === undefined ? 0 : Number(verifyChecksum(count));
    countFile = new CommitCountFile(dir);
    countFile.check(commits);
    const manifest = await findManifestToReset(dir);
    if (manifest) {
      await db.close();
      await resetPointers(manifest);
      db = await open(dir, TUNING);
      if (db.getSync<Buffer, string>(COMMITS_KEY, BYTE_KEY) !== count)
        throw new OperatorError(`${dir} was changed by another process while this one was starting`);
    }
    recordOrdered(dir);
    return new LevelStore(db, dir, countFile, commits, onFailure);
  } catch (error) {
    countFile?.close();
    await db?.close();
    if (db && isDamage(error)) recordDamage(dir, error);
    throw error instanceof OperatorError ? error : toOperatorError(dir, error);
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

class LevelStore implements Store {
  readonly #scrubber: Scrubber;
  readonly #commitBatch: CommitBatch;
  /** Every call that writes or flushes must go through this queue, and every snapshot must be registered with it. */
  readonly #writes = new WriteQueue();
  /** With one write and one compaction at a time, syncs that hang can hold only two of libuv's four threads. */
  readonly #compactions = pLimit(1);
  /** However many ranges are being cleared, a commit waits for at most one step. */
  readonly #clearSteps = pLimit(1);
  /** Each open iterator keeps on disk the tables that there were when it was created. */
  readonly #iterators = new Set<RowIterator>();
  #failure: Error | undefined;
  #closed: Promise<void> | undefined;

  constructor(
    private readonly db: ClassicLevel,
    private readonly dir: string,
    private readonly countFile: CommitCountFile,
    private commits: number,
    onFailure?: (error: Error) => void,
  ) {
    this.#commitBatch = new CommitBatch(db);
    this.#scrubber = new Scrubber(dir, (error) => {
      if (this.#failure) return;
      const failure = this.#fail(error);
      onFailure?.(failure);
    });
  }

  get(key: string): string | undefined {
    if (this.#failure) throw this.#failure;
    try {
      const isAscii = Buffer.byteLength(key) === key.length;
      const stored = isAscii ? this.db.getSync(key) : this.db.getSync<Buffer, string>(Buffer.from(key), BYTE_KEY);
      return stored === undefined ? undefined : verifyChecksum(stored);
    } catch (error) {
      throw this.#fail(error);
    }
  }

  getBytes(key: string): Promise<Uint8Array | undefined> {
    return this.#guard(async () => {
      const stored = await this.#writes.trackSnapshot(this.db.get<string, Buffer>(key, BYTE_VALUE));
      return stored === undefined ? undefined : verifyChecksumBytes(stored);
    });
  }

  values(options: ReadOptions): Promise<string[]> {
    return this.#guard(async () =>
      (await this.#read(options, { keys: false, values: true })).map((row) => verifyChecksum(row[1])),
    );
  }

  entries(options: ReadOptions): Promise<[string, string][]> {
    return this.#guard(async () => {
      const rows = await this.#read(options, { keys: true, values: true });
      for (const row of rows) row[1] = verifyChecksum(row[1]);
      return rows;
    });
  }

  async #read(options: ReadOptions, parts: RowParts): Promise<Row[]> {
    const { gte, lt, reverse, limit, bytesMax } = options;
    if (limit < 1) return [];
    const iterator = this.#iterator(options, parts);
    this.#iterators.add(iterator);
    try {
      const rows = await iterator.nextv(limit);
      // An iterator skips a block that it cannot read, and reports that only at the end of its range, so one that
      // stopped early is moved there. This is not needed for `clear`, where a missed key is only garbage.
      if (parts.values && rows.length > 0 && mayBeCutShort(rows, limit, bytesMax)) {
        iterator.seek(reverse ? Buffer.from(gte) : justBelow(lt), { keyEncoding: "buffer" });
        if ((await iterator.nextv(2)).length > 0) await iterator.nextv(1);
      }
      return rows;
    } finally {
      await iterator.close().finally(() => this.#iterators.delete(iterator));
    }
  }

  /**
   * Creates an iterator that delays no write. An iterator pins the write buffers and tables that it reads, so it needs
   * a snapshot only while it is being created. The binding's own would stay open until the iterator closes.
   */
  #iterator({ gte, lt, reverse = false, bytesMax }: ReadOptions, { keys, values }: RowParts): RowIterator {
    const snapshot = this.db.snapshot();
    // Otherwise each read would take a reference to the snapshot, and fail because that is closed.
    snapshot.ref = ignore;
    snapshot.unref = ignore;
    try {
      return this.db.iterator({ gte, lt, reverse, keys, values, highWaterMarkBytes: bytesMax, snapshot });
    } finally {
      this.#writes.trackSnapshot(snapshot.close()).catch((error) => this.#fail(error));
    }
  }

  write(changes: Changes): Promise<void> {
    return this.#guard(async () => {
      if (changes.size === 0) return;
      const commits = ++this.commits;
      const batch = this.#commitBatch;
      await this.#writes.run(() => {
        // Unlike a loop, `forEach` allocates no pair for each key.
        changes.forEach((value, key) => void (value === undefined ? batch.delete(key) : batch.put(key, value)));
        batch.put(COMMITS_KEY, String(commits));
        return batch.write();
      });
      if (!this.#closed) this.countFile.set(commits);
    });
  }

  /** The binding's own `clear` is not used, because it holds one snapshot open across all of its writes. */
  async clear(range: KeyRange): Promise<void> {
    let waitsFrom = 0;
    for (let from: string | undefined = range.gte; from !== undefined; ) {
      const gte: string = from;
      if (performance.now() >= waitsFrom && !(await untilCompacted(this, sleep)))
        waitsFrom = performance.now() + CLEAR_BURST_MS;
      from = await this.#clearSteps(() => this.#guard(() => this.#clearStep(range, gte)));
    }
  }

  /** Deletes the next keys of a range, from `gte` on. Returns the key to continue from, or undefined at the end. */
  async #clearStep(range: KeyRange, gte: string): Promise<string | undefined> {
    const rows = await this.#read({ ...range, gte, ...CLEAR_STEP }, { keys: true, values: false });
    const last = rows.at(-1);
    if (!last) return undefined;
    // If one of these keys were the first or last of a table, LevelDB would keep it in its manifest.
    const batch = this.#spanningBatch(range);
    for (const [key] of rows) batch.del(key);
    await this.#writes.run(() => batch.write());
    return successor(last[0]);
  }

  compact(range: KeyRange): Promise<void> {
    return this.#compactions(() => this.#guard(() => this.#compact(range)));
  }

  async #compact(range: KeyRange): Promise<void> {
    // LevelDB decides at the start how deep to go, and its own compactions may move old values deeper meanwhile.
    for (let depth = -1; depth < this.#deepestLevel(range); ) depth = await this.#mergeDown(range);
    // A table that a read was using is deleted only at the next flush.
    const reading = [...this.#iterators];
    const isReading = (): boolean => reading.some((iterator) => this.#iterators.has(iterator));
    for (let ms = 1; ms <= READS_POLL_MS_MAX && isReading(); ms *= 2) await sleep(ms);
    await this.#compactRange(BEYOND_ALL, BEYOND_ALL);
    await clearInfoLogs(this.dir);
  }

  /** Begins a batch that deletes two impossible keys, one at each end of the range. */
  #spanningBatch({ gte, lt }: KeyRange): Batch {
    const batch = this.db.batch();
    for (const bound of [gte, lt]) batch.del<Buffer>(Buffer.concat([justBelow(bound), BEYOND_ALL]), BYTE_KEY);
    return batch;
  }

  /** The deepest level that has a table in a range whose bounds are ASCII. A compaction reaches level 1 at least. */
  #deepestLevel({ gte, lt }: KeyRange): number {
    const levels = this.db
      .getProperty("leveldb.sstables")
      .split(/^--- level \d ---$/m)
      .slice(1);
    const overlaps = ([, first = "", last = ""]: string[]): boolean =>
      unescapeKey(first) < lt && unescapeKey(last) >= gte;
    return Math.max(
      1,
      levels.findLastIndex((tables) => [...tables.matchAll(TABLE_LINE)].some(overlaps)),
    );
  }

  /** Merges all of a range's tables into its deepest level, and returns that level. */
  async #mergeDown({ gte, lt }: KeyRange): Promise<number> {
    // LevelDB rewrites a table of its deepest level only when another is merged into it, and the write buffer may be
    // flushed straight to that level with all its garbage. So the buffer is flushed first. Deleting two impossible keys
    // at the ends of the range then makes a table that spans the range, which is merged into everything below it.
    await this.#compactRange(BEYOND_ALL, BEYOND_ALL);
    const batch = this.#spanningBatch({ gte, lt });
    await this.#writes.run(() => batch.write({ sync: true }));
    const depth = this.#deepestLevel({ gte, lt });
    await this.#compactRange(Buffer.from(gte), Buffer.from(lt));
    return depth;
  }

  /**
   * `compactRange` begins, on another thread, by setting the write buffer aside to be flushed. No later write may get
   * into that buffer, so the write queue is held until a new log file appears, which is the only sign of a new buffer.
   */
  async #compactRange(start: Buffer, end: Buffer): Promise<void> {
    const { compaction } = await this.#writes.run(async () => {
      const before = (await newestLog(this.dir)) ?? Number.POSITIVE_INFINITY;
      const compaction = this.db.compactRange<Buffer>(start, end, { keyEncoding: "buffer" });
      const ended = compaction.then(() => true);
      // Avoids an unhandled rejection while the race below is not waiting. The final `await` still throws it.
      ended.catch(ignore);
      for (let ms = 1; ((await newestLog(this.dir)) ?? 0) <= before; ms = Math.min(2 * ms, FLUSH_POLL_MS_MAX)) {
        if (await Promise.race([ended, sleep(ms, false)])) break;
      }
      return { compaction };
    });
    await compaction;
  }

  isBacklogged(): boolean {
    return !this.#closed && Number(this.db.getProperty("leveldb.num-files-at-level0")) >= BACKLOG_TABLES;
  }

  size({ gte, lt }: KeyRange): Promise<number> {
    return this.#guard(() => this.db.approximateSize(gte, lt));
  }

  async freeBytes(): Promise<number> {
    const { bavail, bsize } = await statfs(this.dir);
    return Math.min(bavail * bsize, Number.MAX_SAFE_INTEGER);
  }

  close(): Promise<void> {
    this.#closed ??= this.#writes
      .run(() => this.db.close())
      .finally(() => {
        this.#scrubber.close();
        this.countFile.close();
      });
    return this.#closed;
  }

  async #guard<T>(action: () => Promise<T>): Promise<T> {
    if (this.#failure) throw this.#failure;
    const result = await action().catch((error) => {
      throw this.#fail(error);
    });
    // If the scrubber found damage during the call, the result may be wrong.
    if (this.#failure) throw this.#failure;
    return result;
  }

  #fail(error: unknown): Error {
    if (this.#failure) return this.#failure;
    if (isDamage(error)) recordDamage(this.dir, error);
    else if (this.#closed) return error as Error;
    this.#failure = toOperatorError(this.dir, error);
    return this.#failure;
  }
}

function ignore(): void {}

/** Reads a key as LevelDB prints it, into one character for each byte. */
function unescapeKey(printed: string): string {
  return printed.replace(/\\x([0-9a-f]{2})/g, (_, hex: string) => String.fromCharCode(Number.parseInt(hex, 16)));
}

/** The number of the newest log, or undefined if the directory cannot be listed, as when descriptors have run out. */
function newestLog(dir: string): Promise<number | undefined> {
  return readdir(dir).then(
    (names) => Math.max(0, ...logNumbers(names)),
    () => undefined,
  );
}

/** Whether a read may have stopped at a limit before the end of its range. A UTF-16 unit takes at most three bytes. */
function mayBeCutShort(rows: readonly [string | undefined, string][], limit: number, bytesMax: number): boolean {
  if (rows.length >= limit) return true;
  return rows.reduce((units, row) => units + (row[0]?.length ?? 0) + row[1].length, 0) * 3 > bytesMax;
}

/** Bytes that sort before `key`, and not before any UTF-8 string that sorts before `key`. */
function justBelow(key: string): Buffer {
  const bytes = Buffer.from(key);
  const last = bytes.at(-1) ?? 0;
  return last === 0 ? bytes.subarray(0, -1) : Buffer.concat([bytes.subarray(0, -1), Buffer.from([last - 1, 0xff])]);
}
