/**
 * Finds the keys whose versions LevelDB 1.20 has put out of order, or is about to. `WriteQueue` explains the fault and
 * prevents it, so this is for a store that a program without it has opened, such as release 0.1.0.
 */
import { closeSync, existsSync, openSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { setImmediate as nextTurn } from "node:timers/promises";
import { Damage } from "./damage.js";
import { fileName, type Manifest, type TableRecord } from "./manifest.js";
import { entriesOf } from "./table-file.js";

/** A key and its present value as stored, or undefined if it is deleted. */
export type Rewrite = readonly [key: Buffer, value: Buffer | undefined];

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

const MARK = "ORDERED";
/** What follows the key in an internal key: the kind of write in one byte, and its sequence number in seven. */
const TRAILER_BYTES = 8;
const STEP_BYTES = 1024 * 1024;
const KEY_SHOWN_MAX = 100;

/** Every opening starts a new manifest. So while `CURRENT` is as it was marked, no other program has opened the store. */
export function isMarkedOrdered(dir: string): boolean {
  const mark = join(dir, MARK);
  return existsSync(mark) && readFileSync(mark).equals(readFileSync(join(dir, "CURRENT")));
}

/** Not synced, since a lost mark only costs another check. */
export function markOrdered(dir: string): void {
  writeFileSync(join(dir, MARK), readFileSync(join(dir, "CURRENT")));
}

/**
 * Reads every table, and throws `Damage` if a look-up would give anything but a key's last write. Returns the keys whose
 * versions lie in two tables of one level, which one compaction could put out of order. Writing such a key again makes
 * it safe, because the new version stays above the others until it replaces them. For that reason the keys in `logged`,
 * whose last write is still in a log, need nothing.
 */
export async function checkVersionOrder(
  dir: string,
  manifest: Manifest,
  logged: ReadonlySet<string>,
): Promise<Rewrite[]> {
  // A compaction may have dropped a deletion and left the value that it hid. Then only the manifest still tells of it.
  const lastNamed = new Map<string, number>();
  for (const { key, sequence } of manifest.namedKeys.map(versionOf)) {
    lastNamed.set(key, Math.max(sequence, lastNamed.get(key) ?? 0));
  }
  const rewrites: Rewrite[] = [];
  let stepBytes = 0;
  for (const versions of versionsByKey(sortedRuns(manifest).map((tables) => versionsIn(dir, tables)))) {
    const found = versions[0] as StoredVersion;
    if (logged.has(found.key)) continue;
    if (isStale(found, versions, lastNamed.get(found.key) ?? 0)) throw staleValue(found);
    if (versions.some(({ table }) => table !== found.table && table.level === found.table.level && table.level > 0)) {
      rewrites.push([Buffer.from(found.key, "latin1"), found.deleted ? undefined : Buffer.from(found.value)]);
    }
    stepBytes += found.key.length + found.value.length;
    if (stepBytes < STEP_BYTES) continue;
    stepBytes = 0;
    await nextTurn();
  }
  return rewrites;
}

/** An old deletion gives the right answer as long as the last write is a deletion too. */
function isStale(found: Version, versions: readonly Version[], lastNamed: number): boolean {
  const newest = versions.reduce((a, b) => (b.sequence > a.sequence ? b : a));
  return found.deleted ? !newest.deleted : found.sequence < Math.max(newest.sequence, lastNamed);
}

function staleValue({ key, table }: StoredVersion): Damage {
  const shown = JSON.stringify(Buffer.from(key, "latin1").toString().slice(0, KEY_SHOWN_MAX));
  return new Damage(
    `a LevelDB compaction has brought back an overwritten or deleted version of the key ${shown}, ` +
      `in ${fileName(table.number, "ldb")}`,
  );
}

/** The tables in the order in which a look-up tries them: each of level 0 from the newest, then level by level. */
function sortedRuns(manifest: Manifest): TableRecord[][] {
  const levels: TableRecord[][] = [];
  for (const table of manifest.tables.values()) {
    while (levels.length <= table.level) levels.push([]);
    levels[table.level]?.push(table);
  }
  const [overlapping = [], ...deeper] = levels;
  return [
    ...overlapping.sort((a, b) => b.number - a.number).map((table) => [table]),
    ...deeper.map((tables) => tables.sort((a, b) => compare(versionOf(a.smallest), versionOf(b.smallest)))),
  ];
}

function compare(a: Version, b: Version): number {
  if (a.key === b.key) return b.sequence - a.sequence;
  return a.key < b.key ? -1 : 1;
}

/** Merges sorted runs. The versions of each key come in the order of the runs, so a look-up finds the first. */
function* versionsByKey(runs: readonly Generator<StoredVersion, undefined>[]): Generator<StoredVersion[], void> {
  try {
    const cursors = runs.map((run) => ({ run, head: run.next().value }));
    for (;;) {
      let key: string | undefined;
      for (const { head } of cursors) if (head && (key === undefined || head.key < key)) key = head.key;
      if (key === undefined) return;
      const versions: StoredVersion[] = [];
      for (const cursor of cursors) {
        for (; cursor.head?.key === key; cursor.head = cursor.run.next().value) {
          // Within one table the first version is the newest, and hides the rest.
          if (cursor.head.table !== versions.at(-1)?.table) versions.push(cursor.head);
        }
      }
      yield versions;
    }
  } finally {
    for (const run of runs) run.return(undefined);
  }
}

function* versionsIn(dir: string, tables: readonly TableRecord[]): Generator<StoredVersion, undefined> {
  for (const table of tables) {
    const name = fileName(table.number, "ldb");
    const fd = openSync(join(dir, name), "r");
    try {
      for (const [internalKey, value] of entriesOf({ name, fd, size: table.size })) {
        const { key, sequence, deleted } = versionOf(internalKey);
        yield { key, sequence, deleted, value, table };
      }
    } finally {
      closeSync(fd);
    }
  }
}

function versionOf(internalKey: Buffer): Version {
  const end = internalKey.length - TRAILER_BYTES;
  return {
    key: internalKey.toString("latin1", 0, end),
    sequence: internalKey.readUIntLE(end + 1, 6) + internalKey.readUInt8(end + 7) * 2 ** 48,
    deleted: internalKey[end] === 0,
  };
}
