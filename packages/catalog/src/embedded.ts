/** The catalog's store for a cluster with one coordinator: a small LevelDB, read whole and verified when it opens. */
import { createHash } from "node:crypto";
import { existsSync, readdirSync, readFileSync } from "node:fs";
import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { messageOf, OperatorError } from "@shardfeed/core";
import { Level } from "level";
import { type CatalogStore, LocalStore, type Swap } from "./store.js";

/** Holds the number of commits and a checksum of all other entries, since the binding verifies none of LevelDB's. */
const CHECKSUM_KEY = "!seal";
/** Repeats the number of commits, since a log that has lost its end still passes the checksum. It may lag. */
const COMMITS_FILE = "COMMITS";

export async function openEmbeddedStore(dir: string): Promise<CatalogStore> {
  // Without `CURRENT`, LevelDB would start an empty store and delete the other files.
  const names = existsSync(dir) ? readdirSync(dir) : [];
  if (!names.includes("CURRENT") && names.some((name) => /^\d+\.(ldb|log)$/.test(name))) {
    throw damaged(dir, "CURRENT is missing");
  }
  const db = new Level(dir);
  try {
    await db.open();
    return load(db, dir, new Map(await db.iterator().all()));
  } catch (error) {
    await db.close();
    if (error instanceof OperatorError) throw error;
    const cause = ((error as Error).cause ?? error) as NodeJS.ErrnoException;
    if (cause.code === "LEVEL_LOCKED") throw new OperatorError(`${dir} is locked: another process is using it`);
    // LevelDB reports a missing or truncated file as an I/O error, and not as corruption.
    if (/^Corruption|No such file|Invalid argument/.test(messageOf(cause))) throw damaged(dir, messageOf(cause));
    throw new OperatorError(`cannot open the catalog in ${dir}: ${messageOf(cause)}`);
  }
}

function load(db: Level, dir: string, entries: Map<string, string>): CatalogStore {
  const checksum = entries.get(CHECKSUM_KEY) ?? "0 0";
  entries.delete(CHECKSUM_KEY);
  let commits = Number.parseInt(checksum, 10);
  let sum = [...entries].reduce((all, [key, value]) => all ^ digest(key, value), 0n);
  if (checksum !== `${commits} ${sum}`) throw damaged(dir, "it fails its checksum");
  const commitsFile = join(dir, COMMITS_FILE);
  const recorded = existsSync(commitsFile) ? Number(readFileSync(commitsFile, "utf8")) : 0;
  if (recorded > commits) throw damaged(dir, `it holds only ${commits} of ${recorded} commits`);

  const persist = async (swaps: readonly Swap[]): Promise<void> => {
    const changes = new Map(swaps.map(({ key, to }) => [key, to]));
    let next = sum;
    for (const [key, to] of changes) next ^= digest(key, entries.get(key)) ^ digest(key, to);
    changes.set(CHECKSUM_KEY, `${commits + 1} ${next}`);
    await db.batch(
      [...changes].map(([key, value]) => (value === undefined ? { type: "del", key } : { type: "put", key, value })),
      { sync: true },
    );
    sum = next;
    commits++;
    // A failure is ignored, because the swaps are already durable.
    await writeFile(commitsFile, String(commits), { flag: existsSync(commitsFile) ? "r+" : "w" }).catch(
      () => undefined,
    );
  };
  return new LocalStore(entries, persist, () => db.close());
}

/** Digests are combined by exclusive or, so a change costs the same however much else there is. */
function digest(key: string, value: string | undefined): bigint {
  return value === undefined ? 0n : createHash("sha256").update(`${key}\0${value}`).digest().readBigUInt64BE();
}

function damaged(dir: string, cause: string): OperatorError {
  return new OperatorError(
    `the catalog in ${dir} is damaged (${cause}). To recover, move the directory away and start the coordinator ` +
      "again: it adopts the databases from the nodes.",
  );
}
