/** File operations whose failures are reported to the operator in one line, without a stack trace. */
import { accessSync, constants, mkdirSync, readFileSync, renameSync, writeFileSync } from "node:fs";
import { resolve } from "node:path";
import { messageOf, OperatorError } from "@shardfeed/core";

/** Makes the directory if need be, and returns its absolute path. */
export function prepareDirectory(dir: string): string {
  const path = resolve(dir);
  try {
    mkdirSync(path, { recursive: true });
    accessSync(path, constants.R_OK | constants.W_OK);
  } catch (error) {
    throw new OperatorError(`Cannot use ${path} as a directory: ${messageOf(error)}`);
  }
  return path;
}

export function readIfPresent(path: string): string | undefined {
  try {
    return readFileSync(path, "utf8");
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code === "ENOENT") return undefined;
    throw new OperatorError(`Cannot read ${path}: ${messageOf(error)}`);
  }
}

/** Writes a file that only its owner can read. The write is atomic: a crash leaves the old text or the new. */
export function writePrivately(path: string, text: string): void {
  try {
    writeFileSync(`${path}.new`, text, { mode: 0o600, flush: true });
    renameSync(`${path}.new`, path);
  } catch (error) {
    throw new OperatorError(`Cannot write ${path}: ${messageOf(error)}`);
  }
}
