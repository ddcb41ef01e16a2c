/** Checks a LevelDB directory before LevelDB opens it, because its recovery deletes the evidence. */
import { closeSync, fstatSync, openSync, readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { setImmediate as nextTurn } from "node:timers/promises";
import { Fields } from "./bytes.js";
import { checkNoneRecorded, Damage } from "./damage.js";
import { recordsOf } from "./log-file.js";
import { fileName, logNumbers, readManifest } from "./manifest.js";
import { checkTable } from "./table-file.js";
import { checkVersionOrder, isMarkedOrdered, type Rewrite } from "./version-order.js";

/** A batch in a log begins with its first sequence number and its number of writes. */
const BATCH_HEADER_BYTES = 12;
const KIND_PUT = 1;

/** Throws `Damage`, and changes nothing. Returns the keys to write again as soon as the store is open. */
export async function checkDirectory(dir: string): Promise<Rewrite[]> {
  checkNoneRecorded(dir);
  const names = new Set(readdirSync(dir));
  const pathOf = (name: string): string => {
    if (!names.has(name)) throw new Damage(`${name} is missing`);
    return join(dir, name);
  };
  if (!names.has("CURRENT") && ![...names].some((name) => /^\d+\.(ldb|log)$/.test(name))) return [];

  const current = /^(MANIFEST-\d+)\n$/.exec(readFileSync(pathOf("CURRENT"), "latin1"))?.[1];
  if (!current) throw new Damage("CURRENT names no manifest");
  const manifest = readManifest(current, readFileSync(pathOf(current)));

  const ordered = isMarkedOrdered(dir);
  const logged = new Set<string>();
  const logs = logNumbers(names);
  // Only the manifest that a store is created with names no log, and the next is in place before any write.
  const needed = new Set([manifest.log, ...logs].filter((log) => log > 0 && log >= manifest.log));
  let next: number | undefined;
  for (const name of [...needed].sort((a, b) => a - b).map((log) => fileName(log, "log"))) {
    for (const batch of recordsOf(name, readFileSync(pathOf(name)))) {
      const sequence = Number(batch.readBigUInt64LE(0));
      if (sequence > (next ?? manifest.lastSequence + 1))
        throw new Damage(`writes before those in ${name} are missing`);
      next = sequence + batch.readUInt32LE(8);
      if (!ordered) for (const key of keysOf(name, batch)) logged.add(key);
    }
  }

  for (const { number, size } of manifest.tables.values()) {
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
  return ordered ? [] : checkVersionOrder(dir, manifest, logged);
}

/** The keys that a batch in the log `name` writes, with one character for each byte. */
function* keysOf(name: string, batch: Buffer): Generator<string, void> {
  const fields = new Fields(name, batch.subarray(BATCH_HEADER_BYTES));
  while (!fields.done) {
    const kind = fields.varint();
    yield fields.string().toString("latin1");
    if (kind === KIND_PUT) fields.string();
  }
}
