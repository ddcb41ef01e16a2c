import { decodeLeaves, encodeEntry, generationOf, isOnPath, type Row, revOf, UNSTAMPED } from "@shardfeed/core";
import type { Copy } from "../copy/copy.js";
import type { Stored } from "../storage/entry-log.js";
import { readAll } from "../storage/store.js";

const MINUTE_MS = 60_000;
const KEPT_MINUTES = 5;
const BLOB = "b";

/** Replaced revisions and their attachments, kept five minutes more for a replicator that has just read of them. */
export class OldRevisions {
  readonly #copy: Copy;
  #firstFree = 0;

  constructor(copy: Copy) {
    this.#copy = copy;
  }

  /** How long until `expire` has work, if it ever will. */
  get expiresInMs(): number | undefined {
    const [oldest] = this.#copy.state.retiredMinutes;
    return oldest === undefined ? undefined : (oldest + 1 + KEPT_MINUTES) * MINUTE_MS - this.#copy.env.date();
  }

  /** Keeps the leaves of a replaced entry that its successor does not have. */
  keep(id: string, { text, row }: Stored, successor: Row): void {
    const { disk, keys, local } = this.#copy;
    if (local) return;
    const surviving = new Set([revOf(successor), ...(successor.extras.others ?? []).map(([rev]) => rev)]);
    for (const leaf of decodeLeaves(text, row)) {
      if (surviving.has(leaf.rev)) continue;
      const entry = encodeEntry(UNSTAMPED, id, [{ ...leaf, ancestors: [], writes: [] }]);
      disk.put(keys.retired(this.#minute(), JSON.stringify([id, leaf.rev])), entry);
    }
  }

  /** The revision as an entry of its own, with its history taken from the document's present tree. */
  find(id: string, rev: string): string | undefined {
    const { disk, keys, state, documents } = this.#copy;
    const path = documents.leaves(documents.record(id)).find((leaf) => isOnPath(leaf, rev));
    if (!path) return undefined;
    const ancestors = path.ancestors.slice(generationOf(path.rev) - generationOf(rev));
    for (const minute of state.retiredMinutes) {
      const text = disk.get(keys.retired(minute, JSON.stringify([id, rev])));
      if (text)
        return encodeEntry(
          UNSTAMPED,
          id,
          decodeLeaves(text).map((leaf) => ({ ...leaf, ancestors })),
        );
    }
    return undefined;
  }

  /** Keeps a blob that no entry names for now. Returns the present minute. */
  keepBlob(blob: string): number {
    const { disk, keys } = this.#copy;
    const minute = this.#minute();
    disk.put(keys.retired(minute, BLOB + blob), blob);
    this.#copy.touch();
    return minute;
  }

  /** Deletes what has had its time, or with `all`, whatever has been kept so far. */
  async expire(all: boolean): Promise<void> {
    const copy = this.#copy;
    const { disk, keys, state } = copy;
    const lastDue = Math.floor(copy.env.date() / MINUTE_MS) - 1 - KEPT_MINUTES;
    const due = state.retiredMinutes.filter((minute) => all || minute <= lastDue);
    for (const minute of due) {
      // Whatever is retired from here on must not land among the keys that are being cleared.
      this.#firstFree = Math.max(this.#firstFree, minute + 1);
      await disk.synced();
      const blobs = await readAll(disk.store, keys.retired(minute, BLOB));
      copy.checkOpen();
      disk.atomically(() => {
        for (const [, blob] of blobs) state.garbageBytes += copy.blobs.collect(blob, minute);
      });
      await disk.synced();
      await disk.store.clear({ gte: keys.retired(minute, ""), lt: keys.retired(minute + 1, "") });
      state.retiredMinutes = state.retiredMinutes.filter((other) => other !== minute);
      copy.touch();
    }
  }

  #minute(): number {
    const minutes = this.#copy.state.retiredMinutes;
    const now = Math.max(this.#firstFree, Math.floor(this.#copy.env.date() / MINUTE_MS));
    if ((minutes.at(-1) ?? -1) < now) minutes.push(now);
    return minutes.at(-1) as number;
  }
}
