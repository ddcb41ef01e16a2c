/**
 * Removes the keys that LevelDB repeats outside its tables, where no compaction reaches them. A key can hold the id of
 * a document or the name of a channel, which must not outlive its erasure.
 */
import { constants, open, readFile, rm, truncate } from "node:fs/promises";
import { join } from "node:path";
import { encodeRecord } from "./integrity/log-file.js";
import { encodePointerReset, readManifest } from "./integrity/manifest.js";
import { holdsUserData } from "./keys.js";

/** Empties LevelDB's diagnostic logs, in which a manual compaction prints the keys at which it pauses. */
export async function clearInfoLogs(dir: string): Promise<void> {
  await rm(join(dir, "LOG.old"), { force: true });
  // LevelDB keeps this file open, so deleting it would only hide its content.
  await truncate(join(dir, "LOG")).catch((error: NodeJS.ErrnoException) => {
    if (error.code !== "ENOENT") throw error;
  });
}

/**
 * Each opening writes a new manifest without the tables that are gone. But it copies the compaction pointers, which are
 * the keys at which each level was last compacted. This returns the manifest's path if one of those holds user data.
 * Call it just after opening the store, so that the manifest is this process's own and does not end in a torn record.
 */
export async function findManifestToReset(dir: string): Promise<string | undefined> {
  const name = (await readFile(join(dir, "CURRENT"), "latin1")).trim();
  const { pointers } = readManifest(name, await readFile(join(dir, name)));
  return [...pointers.values()].some((key) => holdsUserData(key.toString("latin1"))) ? join(dir, name) : undefined;
}

/**
 * Appends an edit that resets the pointers, to the manifest of a store that has been closed. They only choose where the
 * next compaction begins. If another process has opened the store meanwhile, it no longer uses this manifest.
 */
export async function resetPointers(manifest: string): Promise<void> {
  const file = await open(manifest, constants.O_WRONLY | constants.O_APPEND);
  try {
    await file.appendFile(encodeRecord(encodePointerReset(), (await file.stat()).size));
    await file.sync();
  } finally {
    await file.close();
  }
}
