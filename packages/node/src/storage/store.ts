/** The key-value store that a node runs on. `LevelStore` implements it, and so does the simulation, in memory. */

/** Keys in the order of their UTF-8 bytes, from `gte` up to but not including `lt`. */
export interface KeyRange {
  readonly gte: string;
  readonly lt: string;
}

export interface ReadOptions extends KeyRange {
  readonly reverse?: boolean;
  /** Keep this low: LevelDB's binding reserves room for this many rows until the next full garbage collection. */
  readonly limit: number;
  /** Reading stops after the first value that takes the total size past this. */
  readonly bytesMax: number;
}

/** A new value for each key, or undefined to delete it. */
export type Changes = ReadonlyMap<string, string | Uint8Array | undefined>;

/** An ordered key-value store. Reads see only writes that are on disk, and never wait for one. */
export interface Store {
  get(key: string): string | undefined;
  getBytes(key: string): Promise<Uint8Array | undefined>;
  /** The first values of a range, from one snapshot. Only an empty list means that the range is empty. */
  values(options: ReadOptions): Promise<string[]>;
  /** As `values`, with the keys. */
  entries(options: ReadOptions): Promise<[key: string, value: string][]>;
  /** Resolves once the changes are synced. A crash keeps all of them or none. One write at a time. */
  write(changes: Changes): Promise<void>;
  /** Deletes a range that nothing writes to. It works in steps, so a read, a crash or `close` may find part left. */
  clear(range: KeyRange): Promise<void>;
  /** Removes from the disk what was deleted or overwritten in a range, and frees its space. */
  compact(range: KeyRange): Promise<void>;
  /** Whether so much awaits compaction that, with a little more, every write would have to wait for it. */
  isBacklogged(): boolean;
  /** Estimates the bytes that a range takes on disk. */
  size(range: KeyRange): Promise<number>;
  /** The bytes that are free on the store's disk. */
  freeBytes(): Promise<number>;
  close(): Promise<void>;
}

const BACKLOG_POLL_MS = 20;
const BACKLOG_WAIT_MS_MAX = 5000;

/** For bulk work, before each step. Resolves false after a while, so that steady writes cannot stop that work. */
export async function untilCompacted(store: Store, sleep: (ms: number) => Promise<void>): Promise<boolean> {
  for (let ms = 0; store.isBacklogged(); ms += BACKLOG_POLL_MS) {
    if (ms >= BACKLOG_WAIT_MS_MAX) return false;
    await sleep(BACKLOG_POLL_MS);
  }
  return true;
}

/** The keys that begin with `prefix`, whose last character must be ASCII. */
export function withPrefix(prefix: string): KeyRange {
  return { gte: prefix, lt: prefix.slice(0, -1) + String.fromCharCode(prefix.charCodeAt(prefix.length - 1) + 1) };
}

/** The first key after `key`. */
export function successor(key: string): string {
  return `${key}\0`;
}

/** Every key and value under `prefix`, with the prefix taken off the keys. Each page is from a snapshot of its own. */
export async function* readPages(store: Store, prefix: string): AsyncGenerator<[name: string, value: string][]> {
  for (let { gte, lt } = withPrefix(prefix); ; ) {
    const page = await store.entries({ gte, lt, limit: 1000, bytesMax: 1024 * 1024 });
    const last = page.at(-1);
    if (!last) return;
    gte = successor(last[0]);
    yield page.map(([key, value]) => [key.slice(prefix.length), value]);
  }
}

export async function readAll(store: Store, prefix: string): Promise<[name: string, value: string][]> {
  const all: [string, string][] = [];
  for await (const page of readPages(store, prefix)) all.push(...page);
  return all;
}
