// Searches a directory for strings, both in each file's bytes and in what LevelDB's formats encode there.
import { closeSync, fstatSync, openSync, readdirSync, readFileSync } from "node:fs";
import { basename, join, relative } from "node:path";
import { readRecords } from "../../packages/node/dist/storage/integrity/log-file.js";
import { hasFooter, readEntries } from "../../packages/node/dist/storage/integrity/table-file.js";

/**
 * Returns `<file>: <label>` for each file that holds one of `secrets`.
 * @param {string} dir
 * @param {Record<string, string>} secrets The strings by label.
 */
export function findTraces(dir, secrets) {
  const files = readdirSync(dir, { recursive: true, withFileTypes: true }).filter((entry) => entry.isFile());
  return files.flatMap(({ parentPath, name }) => {
    const path = join(parentPath, name);
    const content = contentOf(path);
    const found = Object.keys(secrets).filter((label) => content.includes(secrets[label]));
    return found.map((label) => `${relative(dir, path)}: ${label}`);
  });
}

/**
 * A table is compressed and shortens its keys, and a log splits its records, so the bytes alone may hide a string.
 * @param {string} path
 */
function contentOf(path) {
  const name = basename(path);
  let fd;
  try {
    fd = openSync(path, "r");
  } catch (error) {
    // A running store may have deleted the file since it was listed.
    if (/** @type {NodeJS.ErrnoException} */ (error).code === "ENOENT") return Buffer.alloc(0);
    throw error;
  }
  try {
    const file = { name, fd, size: fstatSync(fd).size };
    const bytes = readFileSync(fd);
    const entries = name.endsWith(".ldb") && hasFooter(file) ? [...readEntries(file)].flat() : [];
    const records = /^(\d+\.log|MANIFEST-\d+)$/.test(name) ? [...readRecords(name, bytes)] : [];
    return Buffer.concat([bytes, ...entries, ...records]);
  } finally {
    closeSync(fd);
  }
}
