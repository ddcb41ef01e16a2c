import { createHash } from "node:crypto";
import { existsSync, readdirSync, readFileSync } from "node:fs";
import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { messageOf, OperatorError } from "@shardfeed/core";
import { Level } from "level";
import { type CatalogStore, LocalStore, type Swap } from "./store.js";

/** The number of commits and a checksum of all else, since LevelDB as it is bound verifies none of its own. */
const SEAL = "!seal";
/** The number of commits again, in a file, since a log that has lost its end is whole in itself. It may lag. */
const MARK = "COMMITS";

/** The catalog of a cluster with one coordinator, in a LevelDB of its own. */
export async function openEmbeddedStore(dir: string): Promise<CatalogStore> {
  // LevelDB would begin afresh, and delete the rest.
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
    // LevelDB calls a file that is missing or too short an I/O error.
    if (/^Corruption|No such file|Invalid argument/.test(messageOf(cause))) throw damaged(dir, messageOf(cause));
    throw new OperatorError(`cannot open the catalog in ${dir}: ${messageOf(cause)}`);
  }
}

function load(db: Level, dir: string, entries: Map<string, string>): CatalogStore {
  const seal = entries.get(SEAL) ?? "0 0";
  entries.delete(SEAL);
  let commits = Number.parseInt(seal, 10);
  let sum = [...entries].reduce((all, [key, value]) => all ^ digestOf(key, value), 0n);
  if (seal !== `${commits} ${sum}`) throw damaged(dir, "it fails its checksum");
  const mark = join(dir, MARK);
  const marked = existsSync(mark) ? Number(readFileSync(mark, "utf8")) : 0;
  if (marked > commits) throw damaged(dir, `it holds only ${commits} of ${marked} commits`);

  const persist = async (swaps: readonly Swap[]): Promise<void> => {
    const changes = new Map(swaps.map(({ key, to }) => [key, to]));
    const next = [...changes].reduce(
      (all, [key, to]) => all ^ digestOf(key, entries.get(key)) ^ digestOf(key, to),
      sum,
    );
    changes.set(SEAL, `${commits + 1} ${next}`);
    await db.batch(
      [...changes].map(([key, value]) => (value === undefined ? { type: "del", key } : { type: "put", key, value })),
      { sync: true },
    );
    sum = next;
    commits++;
    // The swaps are made whether or not this succeeds.
    await writeFile(mark, String(commits), { flag: existsSync(mark) ? "r+" : "w" }).catch(() => undefined);
  };
  return new LocalStore(entries, persist, () => db.close());
}

/** Digests are combined by exclusive or, so a change costs the same however much else there is. */
function digestOf(key: string, value: string | undefined): bigint {
  return value === undefined ? 0n : createHash("sha256").update(`${key}\0${value}`).digest().readBigUInt64BE();
}

function damaged(dir: string, cause: string): OperatorError {
  return new OperatorError(
    `the catalog in ${dir} is damaged (${cause}). To recover, move the directory away and start the coordinator ` +
      "again: it adopts the databases from the nodes.",
  );
}
