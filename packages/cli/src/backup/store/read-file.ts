/** Reads a run's files, and names one that is not what its manifest says. */
import { createHash } from "node:crypto";
import { createReadStream, statSync } from "node:fs";
import { pipeline } from "node:stream";
import { createGunzip } from "node:zlib";
import { messageOf } from "@shardfeed/core/basics";
import type { LocatedFile } from "./chain.js";
import { DamageError } from "./errors.js";

const READ_BYTES = 256 * 1024;

/** Finds a file that is missing or cut, without reading it. */
export function checkLength({ path, bytes }: LocatedFile): void {
  const size = statSync(path, { throwIfNoEntry: false })?.size;
  if (size === undefined) throw new DamageError(path, "is missing");
  if (size !== bytes) throw new DamageError(path, `is damaged: it has ${size} bytes, and should have ${bytes}`);
}

export async function checkChecksum(file: LocatedFile): Promise<void> {
  checkLength(file);
  const hash = createHash("sha256");
  try {
    for await (const chunk of createReadStream(file.path, { highWaterMark: READ_BYTES })) hash.update(chunk);
  } catch (error) {
    throw new DamageError(file.path, `cannot be read: ${messageOf(error)}`);
  }
  if (hash.digest("hex") !== file.sha256) throw new DamageError(file.path, "is damaged: its checksum does not match");
}

/** Yields what the file holds. The end is reached only if the checksum matches. */
export async function* readCompressed({ path, sha256 }: LocatedFile): AsyncGenerator<Buffer> {
  const hash = createHash("sha256");
  const source = createReadStream(path, { highWaterMark: READ_BYTES });
  // An error of either stream comes out of the iteration.
  const content = pipeline(source, createGunzip({ chunkSize: READ_BYTES }), () => {});
  source.on("data", (chunk) => hash.update(chunk));
  try {
    yield* content;
  } catch (error) {
    throw new DamageError(path, `cannot be read: ${messageOf(error)}`);
  }
  if (hash.digest("hex") !== sha256) throw new DamageError(path, "is damaged: its checksum does not match");
}
