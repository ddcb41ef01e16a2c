/**
 * Writes the events behind `_db_updates`, from the first time that anyone asks for that feed. A write, creation or drop
 * only says which name to check. What gets written is the difference between the name's recorded events and its
 * database, so checking every name after a start makes up for anything that a crash left unrecorded.
 */
import type { Catalog } from "@shardfeed/catalog";
import {
  ApiError,
  Condition,
  type DatabaseRecord,
  DB_EVENT_TYPES,
  DB_UPDATES_DATABASE,
  type DbActivity,
  type DbEvent,
  type DbEventType,
  dbEventId,
  type Env,
  isHiddenDatabase,
  missingDbEvents,
  parseDbEventId,
} from "@shardfeed/core";
import type { Databases } from "../cluster/databases.js";
import type { DocumentService, Inspector, UpdateService } from "../service.js";

/** A busy database costs one event in this time, rather than one for each write. */
const DEBOUNCE_MS = 100;
const RETRY_MS = 1000;
const NAMES_AT_ONCE_MAX = 32;
const FIRST_CHECK_WAIT_MS = 10_000;

/** A restored database counts as created when its restore finishes. */
function unlessRestoring(db: DatabaseRecord | undefined): DatabaseRecord | undefined {
  return db?.settings.restoring ? undefined : db;
}

export class DbUpdates implements UpdateService {
  /** The names to check, longest waiting first. */
  readonly #queue = new Map<string, DbActivity>();
  readonly #busy = new Set<string>();
  /** The names that have not been checked since the start. Unset until they have been listed. */
  #unchecked: Set<string> | undefined;
  readonly #checked: Condition;
  readonly #timers = new Set<() => void>();
  #eventsDb: DatabaseRecord | undefined;
  #scheduled = false;
  #closed = false;

  constructor(
    private readonly catalog: Catalog,
    private readonly databases: Pick<Databases, "ensureHidden" | "names" | "serverUuid">,
    private readonly documents: Pick<DocumentService, "list" | "read" | "write">,
    private readonly inspector: Pick<Inspector, "info">,
    private readonly env: Env,
  ) {
    this.#checked = new Condition(env);
    const eventsDb = catalog.databases.get(DB_UPDATES_DATABASE);
    if (eventsDb) this.#begin(eventsDb);
    catalog.onDatabase((oldRecord, newRecord) => {
      const [before, after] = [unlessRestoring(oldRecord), unlessRestoring(newRecord)];
      if (before?.uuid === after?.uuid) return;
      if (after?.name === DB_UPDATES_DATABASE) this.#begin(after);
      else if (before) this.#enqueue(before.name, { dropped: before.uuid });
      else if (after) this.#enqueue(after.name, {});
    });
  }

  async eventsDatabase(): Promise<DatabaseRecord> {
    if (!this.#eventsDb) await this.databases.ensureHidden(DB_UPDATES_DATABASE, 1);
    // Without this wait, a first reader with `since=now` would be told of old databases as if they were new.
    await this.#checked.until(() => this.#unchecked?.size === 0, FIRST_CHECK_WAIT_MS);
    if (this.#eventsDb) return this.#eventsDb;
    throw new ApiError("service_unavailable", "The record of database updates is not ready.");
  }

  /** The `WriteListener` through which this coordinator's writes are reported. */
  written({ name, uuid }: DatabaseRecord, certain: boolean): void {
    if (this.#eventsDb) this.#enqueue(name, certain ? { written: uuid } : {});
  }

  close(): void {
    this.#closed = true;
    for (const cancel of this.#timers) cancel();
  }

  #begin(eventsDb: DatabaseRecord): void {
    this.#eventsDb = eventsDb;
    this.#unchecked = undefined;
    this.#enqueueAll(eventsDb).catch((err) => {
      this.#logFailure(DB_UPDATES_DATABASE, err);
      this.#later(RETRY_MS, () => this.#eventsDb === eventsDb && this.#begin(eventsDb));
    });
  }

  async #enqueueAll(eventsDb: DatabaseRecord): Promise<void> {
    const names = new Set(await this.databases.names());
    const all = { skip: 0, limit: Number.POSITIVE_INFINITY, inclusiveEnd: true, descending: false };
    const idsOnly = { includeDocs: false, conflicts: false, local: false };
    const { pages } = await this.documents.list(eventsDb, { ...all, ...idsOnly });
    for await (const page of pages) for (const { id } of page) names.add(parseDbEventId(id).name);
    this.#unchecked = names;
    for (const name of names) this.#enqueue(name, {});
    this.#checked.notify();
  }

  #enqueue(name: string, seen: DbActivity): void {
    if (!this.#eventsDb || isHiddenDatabase(name)) return;
    this.#queue.set(name, { ...this.#queue.get(name), ...seen });
    this.#schedule();
  }

  #schedule(): void {
    if (this.#scheduled || this.#queue.size === 0) return;
    this.#scheduled = true;
    this.#later(DEBOUNCE_MS, () => {
      this.#scheduled = false;
      const names = [...this.#queue.keys()].values();
      for (let free = NAMES_AT_ONCE_MAX - this.#busy.size; free > 0; free--) void this.#work(names);
    });
  }

  /** Workers share `names`, so a database that cannot answer holds up only one of them. */
  async #work(names: IterableIterator<string>): Promise<void> {
    for (const name of names) {
      const seen = this.#queue.get(name);
      if (!seen || this.#busy.has(name) || this.#closed) continue;
      this.#queue.delete(name);
      this.#busy.add(name);
      try {
        await this.#reconcile(name, seen);
        // A write that did not wait for a majority may reach its feed only after this event, so check once more.
        if (seen.written) this.#enqueue(name, {});
      } catch (err) {
        this.#logFailure(name, err);
        await new Promise<void>((resolve) => this.#later(RETRY_MS, resolve));
        this.#queue.set(name, { ...seen, ...this.#queue.get(name) });
      }
      this.#busy.delete(name);
      if (this.#unchecked?.delete(name)) this.#checked.notify();
      this.#schedule();
    }
  }

  async #reconcile(name: string, seen: DbActivity): Promise<void> {
    const eventsDb = this.#eventsDb as DatabaseRecord;
    // Until the catalog has adopted what the nodes hold, a missing database is not a deleted one.
    await this.databases.serverUuid();
    const db = unlessRestoring(this.catalog.databases.get(name));
    const present = db && { uuid: db.uuid, writes: Number.parseInt((await this.inspector.info(db)).updateSeq, 10) };
    const ids = DB_EVENT_TYPES.map((type) => dbEventId(type, name));
    const trees = await this.documents.read(eventsDb, ids);
    const recorded: Partial<Record<DbEventType, DbEvent>> = {};
    for (const [index, type] of DB_EVENT_TYPES.entries()) {
      const winner = trees[index]?.[0];
      if (winner) recorded[type] = JSON.parse(winner.body) as DbEvent;
    }
    const edits = missingDbEvents(recorded, present, seen).map(([type, event]) => ({
      id: dbEventId(type, name),
      rev: trees[DB_EVENT_TYPES.indexOf(type)]?.[0]?.rev ?? "",
      ancestors: [],
      deleted: false,
      body: JSON.stringify(event),
      attachments: [],
    }));
    const { results } = await this.documents.write(eventsDb, edits, { newEdits: true });
    for (const result of results) if (typeof result !== "string") throw new ApiError(result.error, result.reason);
  }

  #logFailure(database: string, err: unknown): void {
    this.env.log[err instanceof ApiError ? "debug" : "error"]({ database, err }, "could not note an update");
  }

  #later(delayMs: number, action: () => void): void {
    if (this.#closed) return;
    const cancel = this.env.after(delayMs, () => {
      this.#timers.delete(cancel);
      action();
    });
    this.#timers.add(cancel);
  }
}
