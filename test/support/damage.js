// Damages the files of a LevelDB directory, in ways that a seed reproduces.
import { createHash } from "node:crypto";
import { closeSync, openSync, readdirSync, readFileSync, rmSync, statSync, truncateSync, writeSync } from "node:fs";
import { join } from "node:path";

/** @typedef {{ kind: string, harm: string, seed: number }} DamageCase `kind` is a key of `FILES`. */

const HARMS = ["flip", "zero", "truncate", "delete"];
/** @type {Record<string, RegExp>} */
const FILES = { table: /\.ldb$/, log: /\.log$/, manifest: /^MANIFEST/, current: /^CURRENT$/ };

/**
 * Every harm to every kind of file, once for each round. Each case has a seed of its own.
 * @param {number} rounds
 * @returns {DamageCase[]}
 */
export function damageCases(rounds, kinds = Object.keys(FILES)) {
  const pairs = kinds.flatMap((kind) => HARMS.map((harm) => ({ kind, harm })));
  return Array.from({ length: rounds * pairs.length }, (_, seed) => ({ ...pairs[seed % pairs.length], seed }));
}

/**
 * Text that is the same on every run, and compresses about as well as documents do.
 * @param {string | number} seed
 * @param {number} length
 */
export function filler(seed, length) {
  return createHash("shake256", { outputLength: length / 4 })
    .update(String(seed))
    .digest("hex")
    .padEnd(length, "shardfeed ");
}

/**
 * The paths of the files of one kind that are not empty.
 * @param {string} dir
 * @param {string} kind
 */
export function filesOf(dir, kind) {
  const paths = readdirSync(dir)
    .filter((name) => FILES[kind].test(name))
    .map((name) => join(dir, name));
  return paths.filter((path) => statSync(path).size > 0).sort();
}

/**
 * Overwrites part of a file in place, as a failing disk would.
 * @param {string} path
 * @param {number} offset
 * @param {Uint8Array} bytes
 */
export function overwrite(path, offset, bytes) {
  const fd = openSync(path, "r+");
  writeSync(fd, bytes, 0, bytes.length, offset);
  closeSync(fd);
}

/**
 * Damages one file, and returns a description of what was done.
 * @param {string} dir
 * @param {DamageCase} damageCase
 */
export function damage(dir, { kind, harm, seed }) {
  /** @type {(bound: number, label: string) => number} */
  const below = (bound, label) => createHash("sha256").update(`${seed} ${label}`).digest().readUInt32BE() % bound;
  const paths = filesOf(dir, kind);
  if (paths.length === 0) throw new Error(`${dir} has no ${kind} to damage`);
  const path = paths[below(paths.length, "file")];
  const bytes = readFileSync(path);
  const offset = below(bytes.length, "offset");
  if (harm === "flip") overwrite(path, offset, Buffer.of(bytes[offset] ^ (1 << below(8, "bit"))));
  if (harm === "zero") overwrite(path, offset, Buffer.alloc(Math.min(512, bytes.length - offset)));
  if (harm === "truncate") truncateSync(path, offset);
  if (harm === "delete") rmSync(path);
  return `seed ${seed}: ${harm} ${path} at ${offset} of ${bytes.length}`;
}
