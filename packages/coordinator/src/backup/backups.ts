/** Reads a database for a backup. It keeps no state: the client holds the cursors, so any coordinator can go on. */
import {
  ApiError,
  BACKUP_PROTOCOL,
  BEGINNING,
  type DatabaseRecord,
  isZero,
  join,
  rangeName,
  ZERO,
} from "@shardfeed/core";
import { type BackupCursor, type BackupHead, BLOB_CHUNK_BYTES } from "@shardfeed/wire";
import type { BackupService, BackupStep, LogName } from "../backup-service.js";
import type { Cluster } from "../cluster/cluster.js";
import type { Consumers } from "../consumers/consumers.js";
import { RangeSplit } from "../routing/range-split.js";
import type { Router } from "../routing/router.js";

export class Backups implements BackupService {
  constructor(
    private readonly cluster: Pick<Cluster, "requireProtocol">,
    private readonly router: Router,
    private readonly consumers: Pick<Consumers, "exportProgress">,
  ) {}

  async head(db: DatabaseRecord): Promise<BackupHead> {
    await this.cluster.requireProtocol(BACKUP_PROTOCOL, "A backup");
    const { name, uuid, q, n, createdAt, settings } = db;
    return { name, uuid, q, n, createdAt, settings, progress: await this.consumers.exportProgress(db) };
  }

  async read(db: DatabaseRecord, { range, local }: LogName, cursor: BackupCursor | undefined): Promise<BackupStep> {
    await this.cluster.requireProtocol(BACKUP_PROTOCOL, "A backup");
    const from = cursor?.place ?? BEGINNING;
    const target = { db, range, local, intent: { kind: "resume", node: cursor?.node } } as const;
    const { node, answer } = await this.router
      .send(target, async (connection, to) => ({
        node: connection.peer,
        answer: await connection.call("export", { ...to, from }),
      }))
      .catch(refuseIfSplit)
      .catch((error) => {
        if (!(error instanceof ApiError) || error.code !== "since_trimmed") throw error;
        throw new ApiError(error.code, `Range ${rangeName(range, db.q)} has trimmed deletions that the backup lacks.`);
      });
    if (answer.rolledBack) {
      throw new ApiError("rolled_back", `Range ${rangeName(range, db.q)} has lost writes that the backup has.`);
    }
    const { reached: place, pending, entries, batch } = answer;
    // An earlier batch may have come from a copy that had heard of a later trim.
    const trimmed = join(cursor?.trimmed ?? ZERO, answer.trimmed);
    const trimmedAt = Math.max(cursor?.trimmedAt ?? 0, answer.trimmedAt);
    const done = pending === 0 && isZero(place.end) && isZero(place.start);
    return { cursor: { node, place, trimmed, trimmedAt }, done, pending, entries, batch };
  }

  async *readBlob(db: DatabaseRecord, range: number, blob: string, length: number): AsyncIterable<Uint8Array> {
    const target = { db, range, intent: { kind: "anyCopy" } } as const;
    for (let index = 0; index * BLOB_CHUNK_BYTES < length; index++) {
      const answer = this.router.send(target, (node, { copy }) => node.call("readBlob", { copy, blob, index }));
      yield (await answer.catch(refuseIfSplit)).bytes;
    }
  }
}

/** Asking again would not help, because a chain's files are each of one range. */
function refuseIfSplit(error: unknown): never {
  if (!(error instanceof RangeSplit)) throw error;
  throw new ApiError("conflict", "The database's ranges were split during the backup. Begin a full backup.");
}
