/**
 * Keeps the notes behind `_db_updates`, from the first time that anyone asks for them.
 * Events only say which names to look at. What is written is the difference between a name's notes and its database,
 * so looking at every name after a start makes up for whatever a crash left unnoted.
 */
import type { Catalog } from "@shardfeed/catalog";
import {
  ApiError,
  Condition,
  type DatabaseRecord,
  type Env,
  NOTE_TYPES,
  NOTES_DATABASE,
  type Note,
  type NoteType,
  noteId,
  notesDue,
  parseNoteId,
  type Sighting,
} from "@shardfeed/core";
import type { Databases } from "../cluster/databases.js";
import type { DocumentService, Inspector, UpdateService } from "../service.js";

export interface UpdatesParts {
  readonly catalog: Catalog;
  readonly databases: Databases;
  readonly documents: DocumentService;
  readonly inspector: Inspector;
  readonly env: Env;
}

/** A busy database costs one note in this time, not one for each write. */
const DEBOUNCE_MS = 100;
const RETRY_MS = 1000;
const NAMES_AT_ONCE_MAX = 32;
const SURVEY_WAIT_MS = 10_000;

export class Updates implements UpdateService {
  readonly #parts: UpdatesParts;
  /** The names to look at, longest waiting first. Each is here at most once. */
  readonly #queue = new Map<string, Sighting>();
  readonly #busy = new Set<string>();
  /** The names that have not been looked at since the start. Unset until they are known. */
  #unsurveyed: Set<string> | undefined;
  readonly #surveyed: Condition;
  readonly #timers = new Set<() => void>();
  #notes: DatabaseRecord | undefined;
  #scheduled = false;
  #closed = false;

  constructor(parts: UpdatesParts) {
    this.#parts = parts;
    this.#surveyed = new Condition(parts.env);
    const notes = parts.catalog.databases.get(NOTES_DATABASE);
    if (notes) this.#begin(notes);
    parts.catalog.onDatabase((before, after) => {
      if (before?.uuid === after?.uuid) return;
      if (after?.name === NOTES_DATABASE) this.#begin(after);
      else if (before) this.#enqueue(before.name, { dropped: before.uuid });
      else if (after) this.#enqueue(after.name, {});
    });
  }

  async notes(): Promise<DatabaseRecord> {
    if (!this.#notes) await this.#parts.databases.createNotes();
    // Otherwise a first reader with `since=now` would be told of old databases as if they were new.
    await this.#surveyed.until(() => this.#unsurveyed?.size === 0, SURVEY_WAIT_MS);
    if (this.#notes) return this.#notes;
    throw new ApiError("service_unavailable", "The record of database updates is not ready.");
  }

  /** `certain` is false for a write that failed, but may have been stored. */
  written({ name, uuid }: DatabaseRecord, certain: boolean): void {
    if (this.#notes) this.#enqueue(name, certain ? { written: uuid } : {});
  }

  close(): void {
    this.#closed = true;
    for (const cancel of this.#timers) cancel();
  }

  #begin(notes: DatabaseRecord): void {
    this.#notes = notes;
    this.#unsurveyed = undefined;
    this.#survey(notes).catch((err) => {
      this.#complain(NOTES_DATABASE, err);
      this.#later(RETRY_MS, () => this.#notes === notes && this.#begin(notes));
    });
  }

  async #survey(notes: DatabaseRecord): Promise<void> {
    const { databases, documents } = this.#parts;
    const names = new Set(await databases.names());
    const all = { skip: 0, limit: Number.POSITIVE_INFINITY, inclusiveEnd: true, descending: false };
    const { pages } = await documents.list(notes, { ...all, includeDocs: false, conflicts: false, local: false });
    for await (const page of pages) for (const { id } of page) names.add(parseNoteId(id).name);
    this.#unsurveyed = names;
    for (const name of names) this.#enqueue(name, {});
    this.#surveyed.notify();
  }

  #enqueue(name: string, seen: Sighting): void {
    if (!this.#notes || name === NOTES_DATABASE) return;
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
        // A write that did not wait for a majority may show in its feed only after its note.
        if (seen.written) this.#enqueue(name, {});
      } catch (err) {
        this.#complain(name, err);
        await new Promise<void>((resolve) => this.#later(RETRY_MS, resolve));
        this.#queue.set(name, { ...seen, ...this.#queue.get(name) });
      }
      this.#busy.delete(name);
      if (this.#unsurveyed?.delete(name)) this.#surveyed.notify();
      this.#schedule();
    }
  }

  async #reconcile(name: string, seen: Sighting): Promise<void> {
    const { catalog, databases, documents, inspector } = this.#parts;
    const notes = this.#notes as DatabaseRecord;
    // Until the catalog has adopted what the nodes hold, a missing database is not a deleted one.
    await databases.serverUuid();
    const db = catalog.databases.get(name);
    const present = db && { uuid: db.uuid, writes: Number.parseInt((await inspector.info(db)).updateSeq, 10) };
    const trees = await documents.read(
      notes,
      NOTE_TYPES.map((type) => noteId(type, name)),
    );
    const noted: Partial<Record<NoteType, Note>> = {};
    const revs: Partial<Record<NoteType, string>> = {};
    for (const [index, type] of NOTE_TYPES.entries()) {
      const winner = trees[index]?.[0];
      if (!winner) continue;
      noted[type] = JSON.parse(winner.body) as Note;
      revs[type] = winner.rev;
    }
    const edits = notesDue(noted, present, seen).map(([type, note]) => ({
      id: noteId(type, name),
      rev: revs[type] ?? "",
      ancestors: [],
      deleted: false,
      body: JSON.stringify(note),
      attachments: [],
    }));
    const { results } = await documents.write(notes, edits, { newEdits: true });
    for (const result of results) if (typeof result !== "string") throw new ApiError(result.error, result.reason);
  }

  #complain(database: string, err: unknown): void {
    this.#parts.env.log[err instanceof ApiError ? "debug" : "error"]({ database, err }, "could not note an update");
  }

  #later(delayMs: number, action: () => void): void {
    if (this.#closed) return;
    const cancel = this.#parts.env.after(delayMs, () => {
      this.#timers.delete(cancel);
      action();
    });
    this.#timers.add(cancel);
  }
}
