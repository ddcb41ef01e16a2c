/**
 * Keeps replaced revisions and their attachments for five more minutes. A replicator that has just read a feed's row
 * asks for that very revision, and would fail if a newer write had removed it. They are stored by the minute in which
 * they were replaced, so that a whole minute can be deleted as one range of keys.
 */
import type { Leaf } from "@shardfeed/core";
import {
  decodeLeaves,
  encodeEntry,
  entriesWithoutHistory,
  generationOf,
  isHiddenDatabase,
  isOnPath,
  UNSTAMPED,
} from "@shardfeed/core";
import type { CopyStorage } from "../copy/copy-storage.js";
import type { Replica } from "../copy/replica.js";
import type { Blobs } from "../storage/blobs.js";
import type { StoredEntry } from "../storage/entry-log.js";
import { readAll, readPages } from "../storage/store.js";

const MINUTE_MS = 60_000;
const KEPT_MINUTES = 5;
const BLOB = "b";

export class OldRevisions {
  /** Earlier minutes are being deleted, or have been, so nothing more may be stored under them. */
  #firstOpenMinute = 0;

  /** `minutes` are those from which something is still kept, oldest first. */
  constructor(
    private readonly parts: {
      readonly replica: Pick<Replica, "env" | "local" | "database">;
      readonly storage: CopyStorage;
    },
    public minutes: readonly number[],
  ) {}

  /** How long until `expire` has work, if it ever will. */
  get expiresInMs(): number | undefined {
    const [oldest] = this.minutes;
    return oldest === undefined ? undefined : (oldest + 1 + KEPT_MINUTES) * MINUTE_MS - this.parts.replica.env.date();
  }

  /** Keeps the leaves `revs` of a replaced entry, which its successor does not have. */
  keep(id: string, { text, row }: StoredEntry, revs: readonly string[]): void {
    const { replica } = this.parts;
    // No replicator reads a hidden database, and the consumers' one is rewritten with every batch.
    if (replica.local || isHiddenDatabase(replica.database.name)) return;
    for (const [rev, kept] of entriesWithoutHistory(text, row, revs)) this.keepEntry(id, rev, kept);
  }

  keepEntry(id: string, rev: string, text: string): void {
    const { storage } = this.parts;
    storage.put(storage.keys.oldRevision(this.#currentMinute(), JSON.stringify([id, rev])), text);
  }

  /** Yields the kept revisions that are on disk, as entries, a page at a time. */
  async *readKept(): AsyncGenerator<string[]> {
    const { storage } = this.parts;
    for (const minute of this.minutes) {
      for await (const page of readPages(storage.store, storage.keys.oldRevision(minute, "[")))
        yield page.map(([, text]) => text);
    }
  }

  /** A kept revision as an entry of its own. Its history is taken from `leaves`, the document's present tree. */
  find(id: string, rev: string, leaves: readonly Leaf[]): string | undefined {
    const { storage } = this.parts;
    const path = leaves.find((leaf) => isOnPath(leaf, rev));
    if (!path) return undefined;
    const ancestors = path.ancestors.slice(generationOf(path.rev) - generationOf(rev));
    for (const minute of this.minutes) {
      const text = storage.get(storage.keys.oldRevision(minute, JSON.stringify([id, rev])));
      if (text) return encodeEntry(UNSTAMPED, id, [{ ...(decodeLeaves(text)[0] as Leaf), ancestors }]);
    }
    return undefined;
  }

  /** Notes an attachment that no entry names at present, and returns the minute under which it is noted. */
  keepBlob(blob: string): number {
    const { storage } = this.parts;
    const minute = this.#currentMinute();
    storage.put(storage.keys.oldRevision(minute, BLOB + blob), blob);
    storage.markDirty();
    return minute;
  }

  /** Deletes what has been kept long enough or, with `all`, whatever has been kept so far. */
  async expire(blobs: Pick<Blobs, "collect">, all: boolean): Promise<void> {
    const { storage, replica } = this.parts;
    const { disk, keys, store } = storage;
    const lastDue = Math.floor(replica.env.date() / MINUTE_MS) - 1 - KEPT_MINUTES;
    for (const minute of this.minutes.filter((each) => all || each <= lastDue)) {
      this.#firstOpenMinute = Math.max(this.#firstOpenMinute, minute + 1);
      await disk.synced();
      const noted = await readAll(store, keys.oldRevision(minute, BLOB));
      storage.atomically(() => {
        for (const [, blob] of noted) storage.garbageBytes += blobs.collect(blob, minute);
      });
      await disk.synced();
      await store.clear({ gte: keys.oldRevision(minute, ""), lt: keys.oldRevision(minute + 1, "") });
      this.minutes = this.minutes.filter((other) => other !== minute);
      storage.markDirty();
    }
  }

  #currentMinute(): number {
    const now = Math.max(this.#firstOpenMinute, Math.floor(this.parts.replica.env.date() / MINUTE_MS));
    if ((this.minutes.at(-1) ?? -1) < now) this.minutes = [...this.minutes, now];
    return this.minutes.at(-1) as number;
  }
}
