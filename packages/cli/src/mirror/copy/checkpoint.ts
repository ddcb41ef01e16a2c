/**
 * Keeps a mirror's position in a `_local` document on both servers. If either database is restored from a backup, its
 * document goes back with it, and the mirror resumes from the latest position that both still know.
 */
import { createHash, randomUUID } from "node:crypto";
import { MIRROR_CHECKPOINT_PREFIX } from "@shardfeed/core";
import { hasStatus } from "../../client/client.js";
import type { Database } from "../protocol/database.js";
import type { Change } from "../protocol/revision.js";

const RUNS_KEPT_MAX = 10;

/** Everything before `seq` has been copied, except the revisions in `left`. */
export interface Position {
  readonly seq: string;
  /** Revisions that failed or were postponed. */
  readonly left: readonly Change[];
  /** Set if too many failed to list. The next run reads the feed from here again. */
  readonly reread_from?: string | undefined;
}

/** The last position that one run of the mirror saved, and how many it had saved by then. */
interface Run extends Position {
  readonly run: string;
  readonly saves: number;
}

interface CheckpointDocument {
  readonly _rev?: string | undefined;
  /** Newest first. */
  readonly runs: readonly Run[];
  /** The source does not let the mirror write, so the target's document counts alone. */
  readonly target_only?: boolean;
  /** A digest of the `_security` object that the mirror last gave the target. */
  readonly security?: string | undefined;
}

/** One of the databases is no longer the one that the mirror has been working on. */
export class CheckpointMoved extends Error {}

export function digestOf(...texts: string[]): string {
  return createHash("sha256").update(JSON.stringify(texts)).digest("hex").slice(0, 32);
}

export class Checkpoint {
  /** See `CheckpointDocument`. It is stored with the next position. */
  security: string | undefined;
  readonly #subpath: string;
  readonly #run = randomUUID();
  #saves = 0;
  #earlierRuns: readonly Run[] = [];
  #targetOnly = false;
  readonly #longOutages = new Map<Database, number>();
  /** What each side's document is expected to say. */
  readonly #expected = new Map<Database, string>();

  constructor(
    private readonly source: Database,
    private readonly target: Database,
  ) {
    this.#subpath = `/${MIRROR_CHECKPOINT_PREFIX}${digestOf(source.url, target.url)}`;
  }

  /** `isLost` is set if the target has a checkpoint, but the source knows none of its runs. */
  async load(): Promise<{ position: Position | undefined; isLost: boolean }> {
    const [onSource, onTarget] = await Promise.all([this.#read(this.source), this.#read(this.target)]);
    this.#expected.set(this.source, latestSave(onSource)).set(this.target, latestSave(onTarget));
    for (const db of [this.source, this.target]) this.#longOutages.set(db, db.peer.longOutages);
    this.security = onTarget?.security;
    this.#earlierRuns = commonRuns(onTarget?.runs ?? [], (onTarget?.target_only ? onTarget : onSource)?.runs ?? []);
    const [position] = this.#earlierRuns;
    return { position, isLost: !position && onTarget !== undefined };
  }

  /** Throws `CheckpointMoved` if either database was restored or created again. Resolves with the two `_rev`s. */
  async check(): Promise<[string | undefined, string | undefined]> {
    for (const [{ peer }, count] of this.#longOutages) {
      // A backup that is newer than the checkpoint may still be older than what has been copied since.
      if (peer.longOutages !== count) throw new CheckpointMoved(`The ${peer.settings.side} is back.`);
    }
    return Promise.all([
      this.#targetOnly ? undefined : this.#readExpected(this.source),
      this.#readExpected(this.target),
    ]);
  }

  async save(position: Position): Promise<void> {
    const [sourceRev, targetRev] = await this.check();
    const latest = { ...position, run: this.#run, saves: ++this.#saves };
    const runs = [latest, ...this.#earlierRuns].slice(0, RUNS_KEPT_MAX);
    if (!this.#targetOnly) {
      await this.#write(this.source, { _rev: sourceRev, runs }).catch((error) => {
        if (!hasStatus(error, 401, 403, 405)) throw error;
        this.#targetOnly = true;
      });
    }
    await this.#write(this.target, { _rev: targetRev, runs, target_only: this.#targetOnly, security: this.security });
  }

  async #read(db: Database): Promise<CheckpointDocument | undefined> {
    const found = await db
      .find<CheckpointDocument>(this.#subpath)
      .catch((error) => (db === this.source && hasStatus(error, 403) ? undefined : Promise.reject(error)));
    return Array.isArray(found?.runs) ? found : undefined;
  }

  /** Resolves with the document's `_rev`. */
  async #readExpected(db: Database): Promise<string | undefined> {
    const found = await this.#read(db);
    if (latestSave(found) === this.#expected.get(db)) return found?._rev;
    throw new CheckpointMoved(`The checkpoint on the ${db.peer.settings.side} is not as the mirror left it.`);
  }

  async #write(db: Database, body: CheckpointDocument): Promise<void> {
    const save = latestSave(body);
    await db.peer.json("PUT", db.path + this.#subpath, { body }).catch(async (error) => {
      if (!hasStatus(error, 409)) throw error;
      // The conflict may be with this very write, if its first attempt was stored and the answer lost.
      if (latestSave(await this.#read(db)) !== save) throw new CheckpointMoved("Another mirror wrote the checkpoint.");
    });
    this.#expected.set(db, save);
  }
}

function latestSave(document: CheckpointDocument | undefined): string {
  const [latest] = document?.runs ?? [];
  return latest ? `${latest.run}/${latest.saves}` : "";
}

/** The runs that both sides know, each at the earlier of its two positions. */
function commonRuns(one: readonly Run[], other: readonly Run[]): Run[] {
  return one.flatMap((run) => {
    const same = other.find((each) => each.run === run.run);
    return same ? [same.saves < run.saves ? same : run] : [];
  });
}
