import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { messageOf, OperatorError } from "@shardfeed/core";

/** Stored bytes are not what was written. */
export class Damage extends Error {}

const VERDICT = "DAMAGED";

/** LevelDB's reads and writes give codes, but its `open` and `getSync` may give only its own words. */
export function isDamage(error: unknown): boolean {
  return error instanceof Damage || messageOf(error).startsWith("Corruption");
}

/** Says what went wrong in `dir`, and what to do about it. */
export function explain(dir: string, error: unknown): OperatorError {
  const rebuild = "move the directory away and start the node empty under the same name: it rebuilds from the others";
  return new OperatorError(
    isDamage(error)
      ? `the data in ${dir} is damaged (${messageOf(error)}). To recover, ${rebuild}.`
      : `cannot use ${dir} (${messageOf(error)}). If the disk is full, make room and start the node again. ` +
          `If it is faulty, ${rebuild}.`,
  );
}

/** A compaction rewrites damage under valid checksums, so the next start might not find what this run has found. */
export function recordDamage(dir: string, error: unknown): void {
  try {
    writeFileSync(join(dir, VERDICT), `${messageOf(error)}\n`, { flush: true });
  } catch {
    // The disk takes no writes, and the caller is about to say why the node stops.
  }
}

export function checkNoneRecorded(dir: string): void {
  const path = join(dir, VERDICT);
  if (existsSync(path)) throw new Damage(`an earlier run found: ${readFileSync(path, "utf8").trim()}`);
}
