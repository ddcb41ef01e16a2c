/**
 * The names in a backup's directory, as docs/internals/formats.md describes them. A name that fits no pattern here is
 * someone else's, and is neither read nor removed.
 */
import { createHash } from "node:crypto";
import { readdir } from "node:fs/promises";
import { basename, join, resolve } from "node:path";
import { OperatorError } from "@shardfeed/core/basics";

const READABLE_LENGTH_MAX = 100;
const DATABASE_FOLDER = /^[a-z0-9_-]+(\.[0-9a-f]{16})?$/;
export const RUN_NAME = /^(\d{4})(\d\d)(\d\d)T(\d\d)(\d\d)(\d\d\.\d{3})Z$/;
/** A run that is being written: a hash of its writer's host name, the writer's pid, and a random id. */
export const DRAFT_NAME = /^([0-9a-f]{8})-(\d+)-[0-9a-f]{8}\.unfinished$/;
export const MANIFEST_FILE = "manifest.jsonl";

/** A range has two logs: its documents, and its `_local` documents. */
export interface LogName {
  readonly range: number;
  readonly local: boolean;
}

export function logsOf(q: number, local: boolean): LogName[] {
  return Array.from({ length: q }, (_, range) => ({ range, local }));
}

export function logFile({ range, local }: LogName): string {
  return `${local ? "local" : "range"}-${range}.jsonl.gz`;
}

export function attachmentFile(digest: string): string {
  return `attachment-${digest}.gz`;
}

export function isAttachmentFile(name: string): boolean {
  return name.startsWith("attachment-");
}

export function sha256Of(data: string | Uint8Array): string {
  return createHash("sha256").update(data).digest("hex");
}

/** A plain name stands for itself. Any other gets a hash, so that it is safe and distinct on every file system. */
export function databaseFolder(db: string): string {
  const readable = db.slice(0, READABLE_LENGTH_MAX).replace(/[^a-z0-9_-]/g, "_");
  return readable === db ? db : `${readable}.${sha256Of(db).slice(0, 16)}`;
}

/** A run is named after its start, but always sorts after the one before, even if the clock was set back. */
export function nextRunName(nowMs: number, newest: string | undefined): string {
  const ms = newest === undefined ? nowMs : Math.max(nowMs, startOfRun(newest) + 1);
  return new Date(ms).toISOString().replace(/[-:]/g, "");
}

export function startOfRun(name: string): number {
  return Date.parse(name.replace(RUN_NAME, "$1-$2-$3T$4:$5:$6Z"));
}

/** The finished runs in a database's folder, oldest first. */
export async function listRuns(folder: string): Promise<string[]> {
  return (await listNames(folder)).filter((name) => RUN_NAME.test(name) && !Number.isNaN(startOfRun(name)));
}

/** The folders that have a finished run, of one database or of all. `dir` may itself be such a folder. */
export async function findDatabases(
  dir: string,
  db: string | undefined,
  warn: (message: string) => void,
): Promise<string[]> {
  const isFolder = (await listRuns(dir)).length > 0;
  if (isFolder && (db === undefined || basename(resolve(dir)) === databaseFolder(db))) return [dir];
  const found: string[] = [];
  for (const name of await listNames(dir)) {
    if (!DATABASE_FOLDER.test(name) || (db !== undefined && name !== databaseFolder(db))) continue;
    const folder = join(dir, name);
    if ((await listRuns(folder)).length > 0) found.push(folder);
    else if ((await listNames(folder)).some((inner) => DRAFT_NAME.test(inner)))
      warn(`${folder} has only an unfinished run, and is left out.`);
  }
  if (found.length > 0) return found;
  throw new OperatorError(`${dir} holds no finished backup${db === undefined ? "" : ` of ${db}`}.`);
}

/** Sorted. What is not a directory has no names. */
export async function listNames(dir: string): Promise<string[]> {
  try {
    return (await readdir(dir)).sort();
  } catch (error) {
    if (hasCode(error, "ENOENT", "ENOTDIR")) return [];
    throw error;
  }
}

export function hasCode(error: unknown, ...codes: string[]): boolean {
  return error instanceof Error && codes.includes((error as NodeJS.ErrnoException).code ?? "");
}
