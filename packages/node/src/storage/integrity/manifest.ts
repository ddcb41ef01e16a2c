/** Reads LevelDB's manifest, which is a log of the edits to its set of tables since it was last opened. */
import { FieldReader } from "./bytes.js";
import { Damage } from "./damage.js";
import { readRecords } from "./log-file.js";

export interface TableRecord {
  readonly number: number;
  readonly level: number;
  readonly size: number;
  /** The table's lowest internal key. That is a key followed by the kind and the sequence number of its write. */
  readonly smallest: Buffer;
}

export interface Manifest {
  /** The tables in use, by number. Any other table in the directory was left behind by a crash. */
  readonly tables: Map<number, TableRecord>;
  /** Every internal key that an edit names, even for a table that is gone. Each proves that a write was made. */
  readonly namedKeys: Buffer[];
  /** By level, the internal key at which its last compaction ended. */
  readonly pointers: Map<number, Buffer>;
  /** The number of the oldest write-ahead log that has not been flushed to a table. */
  log: number;
  lastSequence: number;
}

export const LEVELS = 7;
/** What follows the key in an internal key: the kind of write in one byte, and its sequence number in seven. */
export const TRAILER_BYTES = 8;
const TAG = { comparator: 1, log: 2, nextFile: 3, sequence: 4, pointer: 5, deleted: 6, added: 7, previousLog: 9 };

export function readManifest(name: string, bytes: Buffer): Manifest {
  const manifest: Manifest = { tables: new Map(), namedKeys: [], pointers: new Map(), log: -1, lastSequence: 0 };
  for (const record of readRecords(name, bytes)) applyEdit(manifest, new FieldReader(name, record));
  if (manifest.log < 0) throw new Damage(`${name} is cut short or fails its checksum`);
  return manifest;
}

/** An edit lists its deletions first, so a table that only moves to another level stays. */
function applyEdit(manifest: Manifest, fields: FieldReader): void {
  while (!fields.done) {
    const tag = fields.varint();
    const level = tag === TAG.pointer || tag === TAG.deleted || tag === TAG.added ? fields.varint() : 0;
    if (tag === TAG.comparator) fields.string();
    else if (tag === TAG.pointer) {
      const key = fields.string();
      manifest.pointers.set(level, key);
      manifest.namedKeys.push(key);
    } else if (tag === TAG.log) manifest.log = fields.varint();
    else if (tag === TAG.sequence) manifest.lastSequence = fields.varint();
    else if (tag === TAG.nextFile || tag === TAG.previousLog) fields.varint();
    else if (tag === TAG.deleted) manifest.tables.delete(fields.varint());
    else if (tag === TAG.added) {
      const [number, size, smallest, largest] = [fields.varint(), fields.varint(), fields.string(), fields.string()];
      manifest.tables.set(number, { number, level, size, smallest });
      manifest.namedKeys.push(smallest, largest);
    } else throw new Damage(`the manifest has a field of the unknown kind ${tag}`);
  }
}

/** An edit that moves every level's compaction pointer to the empty key. */
export function encodePointerReset(): Buffer {
  const pointer = (level: number): number[] => [TAG.pointer, level, TRAILER_BYTES, ...Buffer.alloc(TRAILER_BYTES)];
  return Buffer.from(Array.from({ length: LEVELS }, (_, level) => pointer(level)).flat());
}

export function fileName(number: number, extension: "ldb" | "log"): string {
  return `${String(number).padStart(6, "0")}.${extension}`;
}

/** The numbers of the write-ahead logs among a directory's files. */
export function logNumbers(names: Iterable<string>): number[] {
  return [...names].filter((name) => /^\d+\.log$/.test(name)).map((name) => Number.parseInt(name, 10));
}
