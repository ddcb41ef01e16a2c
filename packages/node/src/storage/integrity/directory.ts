/** Checks a directory for damage before LevelDB opens it, because LevelDB's recovery deletes the evidence. */
import { closeSync, fstatSync, openSync, readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { setImmediate as yieldToEventLoop } from "node:timers/promises";
import { FieldReader } from "./bytes.js";
import { checkNoDamageRecorded, Damage } from "./damage.js";
import { readRecords } from "./log-file.js";
import { fileName, logNumbers, readManifest } from "./manifest.js";
import { checkTable } from "./table-file.js";
import { checkVersionOrder, isKnownOrdered, type Rewrite } from "./version-order.js";

/** A batch in a log begins with its first sequence number and its number of writes. */
const BATCH_HEADER_BYTES = 12;
const KIND_PUT = 1;

/** Only reads, and throws `Damage` if it finds any. Returns the writes to make as soon as the store is open. */
export async function checkDirectory(dir: string): Promise<Rewrite[]> {
  checkNoDamageRecorded(dir);
  const names = new Set(readdirSync(dir));
  const existingPath = (name: string): string => {
    if (!names.has(name)) throw new Damage(`${name} is missing`);
    return join(dir, name);
  };
  if (!names.has("CURRENT") && ![...names].some((name) => /^\d+\.(ldb|log)$/.test(name))) return [];

  const current = /^(MANIFEST-\d+)\n$/.exec(readFileSync(existingPath("CURRENT"), "latin1"))?.[1];
  if (!current) throw new Damage("CURRENT names no manifest");
  const manifest = readManifest(current, readFileSync(existingPath(current)));

  const ordered = isKnownOrdered(dir);
  const keysInLogs = new Set<string>();
  // Log 0 means none. Only a new store's first manifest has that, and it is replaced before any write.
  const needed = new Set([manifest.log, ...logNumbers(names)].filter((log) => log > 0 && log >= manifest.log));
  let nextSequence: number | undefined;
  for (const name of [...needed].sort((a, b) => a - b).map((log) => fileName(log, "log"))) {
    for (const batch of readRecords(name, readFileSync(existingPath(name)))) {
      const sequence = Number(batch.readBigUInt64LE(0));
      if (sequence > (nextSequence ?? manifest.lastSequence + 1))
        throw new Damage(`writes before those in ${name} are missing`);
      nextSequence = sequence + batch.readUInt32LE(8);
      if (!ordered) for (const key of keysInBatch(name, batch)) keysInLogs.add(key);
    }
  }

  for (const { number, size } of manifest.tables.values()) {
    const name = fileName(number, "ldb");
    const fd = openSync(existingPath(name), "r");
    try {
      if (fstatSync(fd).size !== size) throw new Damage(`${name} should have ${size} bytes`);
      checkTable({ name, fd, size });
    } finally {
      closeSync(fd);
    }
    await yieldToEventLoop();
  }
  return ordered ? [] : checkVersionOrder(dir, manifest, keysInLogs);
}

/** The keys that a batch in the log `name` writes, with one character for each byte. */
function* keysInBatch(name: string, batch: Buffer): Generator<string, void> {
  const fields = new FieldReader(name, batch.subarray(BATCH_HEADER_BYTES));
  while (!fields.done) {
    const kind = fields.varint();
    yield fields.string().toString("latin1");
    if (kind === KIND_PUT) fields.string();
  }
}
