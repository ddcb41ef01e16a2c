/** What the coordinator offers for backups. A *log* is a range's documents or, with `local`, its `_local` documents. */
import type { DatabaseRecord } from "@shardfeed/core";
import type { BackupCursor, BackupHead, RestoreEnd } from "@shardfeed/wire";

export interface LogName {
  readonly range: number;
  readonly local: boolean;
}

export interface BackupStep {
  readonly cursor: BackupCursor;
  /** Whether the batches up to here are a snapshot, from which the log can be restored. */
  readonly done: boolean;
  /** About how many entries are left. */
  readonly pending: number;
  readonly entries: number;
  /** Empty if there is nothing new. */
  readonly batch: Uint8Array;
}

export interface BackupService {
  /** Read this first, then the local logs, and then the others, so that no checkpoint is ahead of its documents. */
  head(db: DatabaseRecord): Promise<BackupHead>;
  /** Fails with `since_trimmed` or `rolled_back` if no later batch can follow those up to `cursor`. */
  read(db: DatabaseRecord, log: LogName, cursor: BackupCursor | undefined): Promise<BackupStep>;
  /** An attachment that a batch names as large, in chunks. */
  readBlob(db: DatabaseRecord, range: number, blob: string, length: number): AsyncIterable<Uint8Array>;
}

/** Every method but `begin` may be repeated. */
export interface RestoreService {
  /** Creates a database that is not served until `finish`. It replaces one that was left half restored. */
  begin(name: string, head: BackupHead): Promise<DatabaseRecord>;
  /** Fails with `not_found` unless the name still belongs to the database with this uuid. */
  find(name: string, uuid: string): Promise<DatabaseRecord>;
  /** A log's batches must come in order, each after its large attachments. */
  load(db: DatabaseRecord, log: LogName, batch: Uint8Array): Promise<void>;
  loadBlob(db: DatabaseRecord, range: number, blob: string, index: number, bytes: Uint8Array): Promise<void>;
  /** Serves the database, provided that a majority of each log's copies has synced all of it. */
  finish(db: DatabaseRecord, end: RestoreEnd): Promise<void>;
  cancel(db: DatabaseRecord): Promise<void>;
}
