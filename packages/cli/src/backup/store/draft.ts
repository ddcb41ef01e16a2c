/**
 * A run that is being written. Its directory gets the run's name in one rename, once all in it is on disk.
 *
 * The draft is also the lock of the database's folder. Safety does not rest on judging rightly whether its writer is
 * alive: a draft is renamed before it is removed, so a writer that was taken for dead can no longer finish.
 */
import { randomBytes } from "node:crypto";
import { existsSync } from "node:fs";
import { mkdir, rename, rm, stat, utimes, writeFile } from "node:fs/promises";
import { hostname } from "node:os";
import { dirname, join, resolve } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { OperatorError } from "@shardfeed/core/basics";
import { DRAFT_NAME, hasCode, listNames, MANIFEST_FILE, sha256Of } from "./layout.js";
import { encodeManifest, type Manifest } from "./manifest.js";
import { DIRECTORY_MODE, FILE_MODE, syncDirectory } from "./write-file.js";

const REMOVED_NAME = /^[0-9a-f]{8}\.removed$/;
const HEARTBEAT_MS = 5000;
/** A draft that has not been touched for this long has lost its writer. */
const ABANDONED_MS = 60_000;
/** Two runs that start together see each other, so both step back for a random time. */
const CLAIM_ATTEMPTS = 4;
const CLAIM_PAUSE_MS_MAX = 100;

const HOST = sha256Of(hostname()).slice(0, 8);

export class Draft {
  readonly #heartbeat: NodeJS.Timeout;

  private constructor(
    private readonly folder: string,
    readonly path: string,
  ) {
    const touch = (): Promise<void> => utimes(path, new Date(), new Date()).catch(() => {});
    this.#heartbeat = setInterval(touch, HEARTBEAT_MS).unref();
  }

  /** Fails if another run is at work in the folder. Removes what killed runs have left. */
  static async open(folder: string): Promise<Draft> {
    await makeDirectory(resolve(folder));
    for (let attempt = 1; ; attempt++) {
      const name = `${HOST}-${process.pid}-${randomId()}.unfinished`;
      await mkdir(join(folder, name), DIRECTORY_MODE);
      const rival = await sweep(folder, name);
      if (!rival) return new Draft(folder, join(folder, name));
      await removeDirectory(folder, name);
      if (attempt === CLAIM_ATTEMPTS) {
        const advice = `If it was killed, try again in ${ABANDONED_MS / 1000} s.`;
        throw new OperatorError(`Another backup is writing ${join(folder, rival)}. ${advice}`);
      }
      await sleep(Math.random() * CLAIM_PAUSE_MS_MAX);
    }
  }

  /** Whether something else has removed the directory. */
  get lost(): boolean {
    return !existsSync(this.path);
  }

  /** Throws away the files, and keeps the lock. */
  async clear(): Promise<void> {
    for (const name of await listNames(this.path)) await rm(join(this.path, name), { recursive: true });
  }

  /** The files that the manifest lists must have been synced. */
  async commit(manifest: Manifest): Promise<void> {
    await writeFile(join(this.path, MANIFEST_FILE), encodeManifest(manifest), { mode: FILE_MODE, flush: true });
    await syncDirectory(this.path);
    await rename(this.path, join(this.folder, manifest.run));
    await syncDirectory(this.folder);
  }

  /** Removes the draft unless it was committed. What cannot be removed is left for the next run. */
  async close(): Promise<void> {
    clearInterval(this.#heartbeat);
    await rm(this.path, { recursive: true, force: true }).catch(() => {});
  }
}

/** The directory loses its name first, so that a removal that is cut off leaves no half of a run. */
export async function removeDirectory(folder: string, name: string): Promise<void> {
  const doomed = join(folder, `${randomId()}.removed`);
  try {
    await rename(join(folder, name), doomed);
  } catch (error) {
    if (hasCode(error, "ENOENT")) return;
    throw error;
  }
  await syncDirectory(folder);
  await rm(doomed, { recursive: true, force: true });
}

/** Removes leftovers, and returns the name of a draft whose writer is alive, if there is one. */
async function sweep(folder: string, own: string): Promise<string | undefined> {
  for (const name of await listNames(folder)) {
    if (REMOVED_NAME.test(name)) await rm(join(folder, name), { recursive: true, force: true });
    const [, host, pid] = DRAFT_NAME.exec(name) ?? [];
    if (host === undefined || name === own) continue;
    const touchedMs = (await stat(join(folder, name)).catch(() => undefined))?.mtimeMs ?? 0;
    const isFresh = Math.abs(Date.now() - touchedMs) < ABANDONED_MS;
    if (isFresh && (host !== HOST || isAnotherProcess(Number(pid)))) return name;
    await removeDirectory(folder, name);
  }
  return undefined;
}

function isAnotherProcess(pid: number): boolean {
  try {
    // In a container, each run may get the pid of the one before. Signal 0 only asks whether the process exists.
    return pid !== process.pid && process.kill(pid, 0);
  } catch (error) {
    return hasCode(error, "EPERM");
  }
}

/** A new directory survives a power cut only once its parent has been synced. */
async function makeDirectory(path: string): Promise<void> {
  const first = await mkdir(path, { recursive: true, mode: DIRECTORY_MODE });
  if (first === undefined) return;
  for (let made = path; made.length >= first.length; made = dirname(made)) await syncDirectory(dirname(made));
}

function randomId(): string {
  return randomBytes(4).toString("hex");
}
