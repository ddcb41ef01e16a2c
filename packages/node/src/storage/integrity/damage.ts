/** Recognises damaged data, remembers it across restarts, and tells the operator what to do about it. */
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { messageOf, OperatorError } from "@shardfeed/core";

/** Thrown when stored bytes are not what was written. */
export class Damage extends Error {}

const DAMAGE_FILE = "DAMAGED";

/** LevelDB's errors are recognised by their message, because those of `open` and `getSync` may have no code. */
export function isDamage(error: unknown): boolean {
  return error instanceof Damage || messageOf(error).startsWith("Corruption");
}

export function toOperatorError(dir: string, error: unknown): OperatorError {
  const rebuild = "move the directory away and start the node empty under the same name: it rebuilds from the others";
  return new OperatorError(
    isDamage(error)
      ? `the data in ${dir} is damaged (${messageOf(error)}). To recover, ${rebuild}.`
      : `cannot use ${dir} (${messageOf(error)}). If the disk is full, make room and start the node again. ` +
          `If it is faulty, ${rebuild}.`,
  );
}

/** The next start might not find the damage by itself, because a compaction rewrites it under valid checksums. */
export function recordDamage(dir: string, error: unknown): void {
  try {
    writeFileSync(join(dir, DAMAGE_FILE), `${messageOf(error)}\n`, { flush: true });
  } catch {
    // The disk is refusing writes. The caller still reports the damage and stops the node.
  }
}

export function checkNoDamageRecorded(dir: string): void {
  const path = join(dir, DAMAGE_FILE);
  if (existsSync(path)) throw new Damage(`an earlier run found: ${readFileSync(path, "utf8").trim()}`);
}
