/**
 * Fills a new database from a backup. Its record says `restoring` until one last swap, so a restore that is cut off at
 * any point leaves nothing that is served.
 */
import type { DatabaseRecord, DatabaseSettings, RestoredLog } from "@shardfeed/core";
import {
  ApiError,
  BACKUP_PROTOCOL,
  badRequest,
  checkConsumerName,
  compileSelector,
  copyName,
  decodeToken,
  everyQ,
  includes,
  isZero,
  logIndex,
  majorityOf,
  originOf,
  parseSecurity,
  rangeName,
  tokenIdentity,
} from "@shardfeed/core";
import { type BackupHead, type Connection, Refusal, type RestoreEnd, Unanswered } from "@shardfeed/wire";
import { allRanges } from "../all-of.js";
import type { LogName, RestoreService } from "../backup-service.js";
import type { Cluster } from "../cluster/cluster.js";
import type { Databases } from "../cluster/databases.js";
import type { Consumers } from "../consumers/consumers.js";

export class Restores implements RestoreService {
  constructor(
    private readonly cluster: Pick<Cluster, "requireProtocol" | "connection" | "configure" | "date">,
    private readonly databases: Pick<Databases, "create" | "find" | "configure" | "dropRecord">,
    private readonly consumers: Pick<Consumers, "importProgress">,
  ) {}

  async begin(name: string, head: BackupHead): Promise<DatabaseRecord> {
    const { cluster, databases } = this;
    const settings = restoredSettings(head, Math.floor(cluster.date()));
    await cluster.requireProtocol(BACKUP_PROTOCOL, "A restore");
    const known = await databases.find(name);
    if (known?.settings.restoring) await this.cancel(known);
    return databases.create(name, head, settings);
  }

  async find(name: string, uuid: string): Promise<DatabaseRecord> {
    const db = await this.databases.find(name);
    if (db?.uuid === uuid && db.settings.origin) return db;
    throw new ApiError("not_found", "This restore was called off, or another of the same name has replaced it.");
  }

  load(db: DatabaseRecord, log: LogName, batch: Uint8Array): Promise<void> {
    return this.#onMajority(db, log, (node, copy) => node.call("import", { copy, batch }));
  }

  loadBlob(db: DatabaseRecord, range: number, blob: string, index: number, bytes: Uint8Array): Promise<void> {
    return this.#onMajority(db, { range, local: false }, (node, copy) =>
      node.call("importBlob", { copy, blob, index, bytes }),
    );
  }

  async finish(db: DatabaseRecord, end: RestoreEnd): Promise<void> {
    const { restoring, origin } = db.settings;
    if (!restoring || !origin) return;
    const logs = endsOfLogs(db, end);
    const confirm = (log: LogName): Promise<void> =>
      this.#onMajority(db, log, async (node, copy) => {
        // The answer waits until the copy has synced all that it holds.
        const { clock } = await node.call("inspect", { copy });
        if (includes(clock, (logs[logIndex(log.range, log.local)] as RestoredLog).clock)) return;
        await node.call("catchUp", { copy });
        throw new Refusal("behind", `${node.peer} lacks part of the backup`);
      });
    for (const local of [false, true]) await allRanges(db, (range) => confirm({ range, local }));
    await this.consumers.importProgress(db, end.progress);
    await this.databases.configure(db, { restoring: undefined, origin: { ...origin, logs } });
  }

  async cancel(db: DatabaseRecord): Promise<void> {
    await this.databases.dropRecord(db, ({ settings }) => {
      if (!settings.restoring) throw new ApiError("conflict", "The restore has finished. Delete the database instead.");
    });
  }

  /** Sends a request to every copy of a log. A minority that fails catches up from the others. */
  async #onMajority(
    db: DatabaseRecord,
    { range, local }: LogName,
    send: (node: Connection, copy: string) => Promise<unknown>,
  ): Promise<void> {
    const { cluster } = this;
    const voters = db.placement[range] ?? [];
    const majority = majorityOf(voters.length);
    const live = voters.flatMap((node) => cluster.connection(node) ?? []);
    const fit = live.filter(({ stalled }) => !stalled);
    const attempt = (node: Connection): Promise<unknown> =>
      send(node, copyName(db, range, local)).catch(async (error) => {
        if (error instanceof Refusal && error.reason === "outdated") await cluster.configure(node, { databases: [db] });
        throw error;
      });
    const answers = await Promise.allSettled((fit.length >= majority ? fit : live).map(attempt));
    const errors = answers.flatMap((answer): unknown[] => (answer.status === "rejected" ? [answer.reason] : []));
    if (answers.length - errors.length >= majority) return;
    const lasting = errors.find((error) => !(error instanceof Refusal || error instanceof Unanswered));
    if (lasting) throw lasting;
    const name = rangeName(range, db.q);
    const causes = errors.map((error) => (error as Error).message).join("; ") || "too few of its nodes are connected";
    const behind = errors.filter((error) => error instanceof Refusal && error.reason === "behind");
    if (behind.length === voters.length) {
      throw new ApiError("conflict", `No copy of range ${name} can go on: ${causes}. Start the restore again.`);
    }
    throw new ApiError("service_unavailable", `Most copies of range ${name} cannot be written: ${causes}.`);
  }
}

/** Throws for what the routes that set these things would have refused. */
function restoredSettings({ uuid, q, createdAt, settings }: BackupHead, date: number): DatabaseSettings {
  const qs = everyQ({ q, settings });
  if (!qs.every((each, splits) => splits === 0 || (each % (qs[splits - 1] as number) === 0 && each !== qs[splits - 1])))
    throw badRequest("Each `q` that the database has had must be a multiple of the one before.");
  if (settings.security !== undefined) parseSecurity(settings.security);
  for (const { name, since, selector } of settings.consumers ?? []) {
    checkConsumerName(name);
    if (selector !== undefined) compileSelector(selector);
    if (q % decodeToken(since).ranges.length !== 0) throw badRequest(`Consumer '${name}' is of another database.`);
  }
  // However old the backup is, a consumer gets its whole hold to come back in before trims may pass it.
  const consumers = settings.consumers?.map((consumer) => ({ ...consumer, sinceDate: date }));
  return { ...settings, consumers, origin: originOf(tokenIdentity(uuid), createdAt, settings.origin), restoring: true };
}

/** By `logIndex`. */
function endsOfLogs({ q }: DatabaseRecord, { cursors }: RestoreEnd): RestoredLog[] {
  const byIndex = new Map(cursors.map(({ range, local, cursor }) => [logIndex(range, local), cursor]));
  return Array.from({ length: logIndex(q, false) }, (_, index) => {
    const cursor = byIndex.get(index);
    if (!cursor) throw badRequest("`cursors` must have one for each range, and one for its `_local` documents.");
    const { place, trimmed, trimmedAt } = cursor;
    if (!isZero(place.end) || !isZero(place.start)) throw badRequest("A cursor is not one with which a run was done.");
    return { clock: place.clock, trimmed, trimmedAt };
  });
}
