/**
 * Checks a store for the bug of LevelDB 1.20 by which a compaction moves a key's newer version below an older one, so
 * that look-ups find the older although every checksum is right. ../write-queue.ts explains the bug and prevents it,
 * but a program without that queue, such as release 0.1.0, may have used the store last. In that case every table is
 * read once before LevelDB opens. The store is refused if a look-up would already be wrong, and keys that are only at
 * risk are written again. The file `ORDERED` lets later starts skip the check.
 */
import { closeSync, existsSync, openSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { setImmediate as yieldToEventLoop } from "node:timers/promises";
import { Damage } from "./damage.js";
import { fileName, LEVELS, type Manifest, type TableRecord, TRAILER_BYTES } from "./manifest.js";
import { readEntries } from "./table-file.js";

/** An operation for a LevelDB batch that repeats a key's last write. */
export type Rewrite = { type: "put"; key: Buffer; value: Buffer } | { type: "del"; key: Buffer };

interface Version {
  /** One character for each byte, so that keys compare as LevelDB compares them. */
  readonly key: string;
  readonly sequence: number;
  readonly deleted: boolean;
}

interface StoredVersion extends Version {
  readonly value: Buffer;
  readonly table: TableRecord;
}

const ORDERED_FILE = "ORDERED";
const STEP_BYTES = 1024 * 1024;
const KEY_SHOWN_MAX = 100;

/** Each opening changes `CURRENT`, so while that matches our copy of it, no other program has opened the store. */
export function isKnownOrdered(dir: string): boolean {
  const path = join(dir, ORDERED_FILE);
  return existsSync(path) && readFileSync(path).equals(readFileSync(join(dir, "CURRENT")));
}

/** The file is not synced, because losing it only costs another check. */
export function recordOrdered(dir: string): void {
  writeFileSync(join(dir, ORDERED_FILE), readFileSync(join(dir, "CURRENT")));
}

/**
 * Throws `Damage` if a look-up would give anything but a key's last write. Returns a rewrite for each key that has
 * versions in two tables of one level, since one compaction could invert those. The rewritten version stays above the
 * others until it replaces them. For the same reason, a key whose last write is still in a log is safe as it is.
 */
export async function checkVersionOrder(
  dir: string,
  manifest: Manifest,
  keysInLogs: ReadonlySet<string>,
): Promise<Rewrite[]> {
  // A compaction may have discarded a deletion and kept the value that it hid. Only the manifest then shows it.
  const lastNamed = new Map<string, number>();
  for (const { key, sequence } of manifest.namedKeys.map(parseInternalKey)) {
    lastNamed.set(key, Math.max(sequence, lastNamed.get(key) ?? 0));
  }
  const rewrites: Rewrite[] = [];
  let stepBytes = 0;
  for (const versions of versionsByKey(sortedRuns(manifest).map((tables) => readVersions(dir, tables)))) {
    const found = versions[0] as StoredVersion;
    if (keysInLogs.has(found.key)) continue;
    if (isStale(found, versions, lastNamed.get(found.key) ?? 0)) throw staleValueError(found);
    if (versions.some(({ table }) => table !== found.table && table.level === found.table.level && table.level > 0)) {
      const key = Buffer.from(found.key, "latin1");
      rewrites.push(found.deleted ? { type: "del", key } : { type: "put", key, value: Buffer.from(found.value) });
    }
    stepBytes += found.key.length + found.value.length;
    if (stepBytes < STEP_BYTES) continue;
    stepBytes = 0;
    await yieldToEventLoop();
  }
  return rewrites;
}

/** `found` is what a look-up finds. An old deletion is still the right answer if the last write is a deletion too. */
function isStale(found: Version, versions: readonly Version[], lastNamed: number): boolean {
  const newest = versions.reduce((a, b) => (b.sequence > a.sequence ? b : a));
  return found.deleted ? !newest.deleted : found.sequence < Math.max(newest.sequence, lastNamed);
}

function staleValueError({ key, table }: StoredVersion): Damage {
  const shown = JSON.stringify(Buffer.from(key, "latin1").toString().slice(0, KEY_SHOWN_MAX));
  return new Damage(
    `a LevelDB compaction has brought back an overwritten or deleted version of the key ${shown}, ` +
      `in ${fileName(table.number, "ldb")}`,
  );
}

/** The tables in the order in which a look-up tries them: each of level 0 from the newest, then level by level. */
function sortedRuns(manifest: Manifest): TableRecord[][] {
  const all = [...manifest.tables.values()];
  const levels = Array.from({ length: LEVELS }, (_, level) => all.filter((table) => table.level === level));
  const [overlapping = [], ...deeper] = levels;
  return [
    ...overlapping.sort((a, b) => b.number - a.number).map((table) => [table]),
    ...deeper.map((tables) => tables.sort(bySmallestKey)),
  ];
}

function bySmallestKey(one: TableRecord, other: TableRecord): number {
  const [a, b] = [parseInternalKey(one.smallest), parseInternalKey(other.smallest)];
  if (a.key === b.key) return b.sequence - a.sequence;
  return a.key < b.key ? -1 : 1;
}

/** Merges sorted runs, and yields each key's versions in the order of the runs. A look-up would find the first. */
function* versionsByKey(runs: readonly Generator<StoredVersion, undefined>[]): Generator<StoredVersion[], void> {
  try {
    const cursors = runs.map((run) => ({ run, current: run.next().value }));
    for (;;) {
      let key: string | undefined;
      for (const { current } of cursors) if (current && (key === undefined || current.key < key)) key = current.key;
      if (key === undefined) return;
      const versions: StoredVersion[] = [];
      for (const cursor of cursors) {
        for (; cursor.current?.key === key; cursor.current = cursor.run.next().value) {
          // Within one table the first version is the newest, and hides the rest.
          if (cursor.current.table !== versions.at(-1)?.table) versions.push(cursor.current);
        }
      }
      yield versions;
    }
  } finally {
    for (const run of runs) run.return(undefined);
  }
}

function* readVersions(dir: string, tables: readonly TableRecord[]): Generator<StoredVersion, undefined> {
  for (const table of tables) {
    const name = fileName(table.number, "ldb");
    const fd = openSync(join(dir, name), "r");
    try {
      for (const [internalKey, value] of readEntries({ name, fd, size: table.size })) {
        const { key, sequence, deleted } = parseInternalKey(internalKey);
        yield { key, sequence, deleted, value, table };
      }
    } finally {
      closeSync(fd);
    }
  }
}

function parseInternalKey(internalKey: Buffer): Version {
  const end = internalKey.length - TRAILER_BYTES;
  return {
    key: internalKey.toString("latin1", 0, end),
    sequence: internalKey.readUIntLE(end + 1, 6) + internalKey.readUInt8(end + 7) * 2 ** 48,
    deleted: internalKey[end] === 0,
  };
}
