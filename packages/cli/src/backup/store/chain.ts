/** A chain: a full run and the runs that build on it, which together hold a database as it was at the last of them. */
import { join } from "node:path";
import { DamageError } from "./errors.js";
import { listRuns, MANIFEST_FILE, startOfRun } from "./layout.js";
import { type CheckedManifest, readManifest, type StoredFile } from "./manifest.js";

export interface LocatedFile extends StoredFile {
  readonly path: string;
}

export interface Chain {
  readonly last: CheckedManifest;
  readonly runs: number;
  readonly entries: number;
  /** By name, oldest first. A log has a file in each run in which it moved, and an attachment has one in all. */
  readonly files: ReadonlyMap<string, readonly LocatedFile[]>;
}

/** Reads the manifests from `run` back to its full run, and none of the files that they list. */
export async function readChain(folder: string, run: string): Promise<Chain> {
  const last = await readManifest(folder, run);
  const files = new Map<string, LocatedFile[]>();
  let runs = 0;
  let entries = 0;
  for (let at: CheckedManifest | undefined = last; at; at = await readPrevious(folder, at)) {
    runs++;
    entries += at.entries;
    for (const file of locate(folder, at)) files.set(file.name, [file, ...(files.get(file.name) ?? [])]);
  }
  return { last, runs, entries, files };
}

export async function readPrevious(folder: string, next: CheckedManifest): Promise<CheckedManifest | undefined> {
  if (!next.previous) return undefined;
  const previous = await readManifest(folder, next.previous.run);
  if (previous.sha256 === next.previous.sha256) return previous;
  throw new DamageError(join(folder, previous.run, MANIFEST_FILE), `is not the one that the run ${next.run} built on`);
}

export function locate(folder: string, { run, files }: CheckedManifest): LocatedFile[] {
  return files.map((file) => ({ ...file, path: join(folder, run, file.name) }));
}

export function filesOf(chain: Chain): LocatedFile[] {
  return [...chain.files.values()].flat();
}

/** The newest run that had finished by `atMs`. A damaged or missing run is passed over only if it began after that. */
export async function runAt(folder: string, atMs: number | undefined): Promise<string | undefined> {
  const runs = await listRuns(folder);
  for (let run = runs.pop(); run !== undefined; run = runs.pop()) {
    if (atMs === undefined) return run;
    try {
      const { finishedAt, follows } = await readManifest(folder, run);
      if (Date.parse(finishedAt) <= atMs) return run;
      // What comes before the oldest run was removed by `--keep`.
      const before = runs.at(-1);
      if (follows !== undefined && before !== undefined && before < follows && follows < run) runs.push(follows);
    } catch (error) {
      if (startOfRun(run) <= atMs) throw error;
    }
  }
  return undefined;
}
