/** Writes a run's files. Compression and the disk work in Node's thread pool, while the next piece is fetched. */
import { createHash } from "node:crypto";
import { type FileHandle, open } from "node:fs/promises";
import { join } from "node:path";
import { promisify } from "node:util";
import { constants, gzip } from "node:zlib";
import { hasCode } from "./layout.js";
import type { StoredFile } from "./manifest.js";

/** A backup holds every document, and with `_users` the hashes of passwords, so only its owner may read it. */
export const FILE_MODE = 0o600;
export const DIRECTORY_MODE = 0o700;
const GZIP_OPTIONS = { level: constants.Z_BEST_SPEED, chunkSize: 256 * 1024 };

const compress = promisify(gzip);

/** Writes each piece as a gzip member, and syncs. Without a piece it makes no file. */
export async function writeCompressed(
  dir: string,
  name: string,
  pieces: AsyncIterable<Buffer>,
): Promise<StoredFile | undefined> {
  const hash = createHash("sha256");
  let file: FileHandle | undefined;
  let bytes = 0;
  const append = async (piece: Buffer): Promise<void> => {
    const member = await compress(piece, GZIP_OPTIONS);
    hash.update(member);
    bytes += member.length;
    file ??= await open(join(dir, name), "w", FILE_MODE);
    await file.writeFile(member);
  };
  let appending = Promise.resolve();
  try {
    for await (const piece of pieces) {
      await appending;
      appending = append(piece);
      appending.catch(() => {}); // It is awaited once the next piece has come.
    }
    await appending;
    await file?.sync();
    return file && { name, bytes, sha256: hash.digest("hex") };
  } finally {
    await appending.catch(() => {});
    await file?.close();
  }
}

export async function syncDirectory(dir: string): Promise<void> {
  const handle = await open(dir, "r");
  try {
    await handle.sync();
  } catch (error) {
    // Some network file systems cannot sync a directory.
    if (!hasCode(error, "EINVAL", "ENOTSUP")) throw error;
  } finally {
    await handle.close();
  }
}
