/** Checks a LevelDB directory before LevelDB opens it, because its recovery deletes the evidence. */
import { closeSync, fstatSync, openSync, readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { setImmediate as nextTurn } from "node:timers/promises";
import { Fields } from "./bytes.js";
import { checkNoneRecorded, Damage } from "./damage.js";
import { recordsOf } from "./log-file.js";
import { checkTable } from "./table-file.js";

interface Manifest {
  /** The size of each table in use, by its number. Any other table is a crash's leftover. */
  readonly tables: Map<number, number>;
  /** The oldest log that is not yet in the tables. */
  log: number;
  lastSequence: number;
}

const TAG = { comparator: 1, log: 2, nextFile: 3, sequence: 4, pointer: 5, deleted: 6, added: 7, previousLog: 9 };

/** Throws `Damage`, and changes nothing. */
export async function checkDirectory(dir: string): Promise<void> {
  checkNoneRecorded(dir);
  const names = new Set(readdirSync(dir));
  const pathOf = (name: string): string => {
    if (!names.has(name)) throw new Damage(`${name} is missing`);
    return join(dir, name);
  };
  if (!names.has("CURRENT") && ![...names].some((name) => /^\d+\.(ldb|log)$/.test(name))) return;

  const current = /^(MANIFEST-\d+)\n$/.exec(readFileSync(pathOf("CURRENT"), "latin1"))?.[1];
  if (!current) throw new Damage("CURRENT names no manifest");
  const manifest = readManifest(current, readFileSync(pathOf(current)));

  const logs = [...names].filter((name) => /^\d+\.log$/.test(name)).map((name) => Number.parseInt(name, 10));
  // Only the manifest that a store is created with names no log, and the next is in place before any write.
  const needed = new Set([manifest.log, ...logs].filter((log) => log > 0 && log >= manifest.log));
  let next: number | undefined;
  for (const name of [...needed].sort((a, b) => a - b).map((log) => fileName(log, "log"))) {
    for (const batch of recordsOf(name, readFileSync(pathOf(name)))) {
      const sequence = Number(batch.readBigUInt64LE(0));
      if (sequence > (next ?? manifest.lastSequence + 1))
        throw new Damage(`writes before those in ${name} are missing`);
      next = sequence + batch.readUInt32LE(8);
    }
  }

  for (const [number, size] of manifest.tables) {
    const name = fileName(number, "ldb");
    const fd = openSync(pathOf(name), "r");
    try {
      if (fstatSync(fd).size !== size) throw new Damage(`${name} should have ${size} bytes`);
      checkTable({ name, fd, size });
    } finally {
      closeSync(fd);
    }
    await nextTurn();
  }
}

function fileName(number: number, extension: string): string {
  return `${String(number).padStart(6, "0")}.${extension}`;
}

function readManifest(name: string, bytes: Buffer): Manifest {
  const manifest: Manifest = { tables: new Map(), log: -1, lastSequence: 0 };
  for (const record of recordsOf(name, bytes)) applyEdit(manifest, new Fields(name, record));
  if (manifest.log < 0) throw new Damage(`${name} is cut short or fails its checksum`);
  return manifest;
}

/** An edit lists its deletions first, so a table that only moves to another level stays. */
function applyEdit(manifest: Manifest, fields: Fields): void {
  const skipString = (): void => fields.skip(fields.varint());
  while (!fields.done) {
    const tag = fields.varint();
    if (tag === TAG.pointer || tag === TAG.deleted || tag === TAG.added) fields.varint(); // The level.
    if (tag === TAG.comparator || tag === TAG.pointer) skipString();
    else if (tag === TAG.log) manifest.log = fields.varint();
    else if (tag === TAG.sequence) manifest.lastSequence = fields.varint();
    else if (tag === TAG.nextFile || tag === TAG.previousLog) fields.varint();
    else if (tag === TAG.deleted) manifest.tables.delete(fields.varint());
    else if (tag === TAG.added) {
      manifest.tables.set(fields.varint(), fields.varint());
      // Its lowest and highest keys.
      skipString();
      skipString();
    } else throw new Damage(`the manifest has a field of the unknown kind ${tag}`);
  }
}
