/**
 * Orders LevelDB's writes so that version 1.20 cannot bring back an overwritten value (google/leveldb issue 320).
 *
 * The bug: if a compaction starts while a snapshot older than a key's newest version is open, it keeps two versions of
 * the key, and may put them in neighbouring tables. A later compaction may move only the table with the newer version
 * down a level. Look-ups search from the top, so they then find the older version.
 *
 * The work-around: no snapshot may still be open when a write that came after it reaches a table, because compactions
 * read only tables. A write reaches a table only when a later write or `compactRange` flushes the write buffer. So a
 * snapshot may overlap one write, and the write after that waits for the snapshot's release. Reads never wait.
 */

export class WriteQueue {
  /** Open snapshots that were taken before the last write ended, and may not include it. The next write awaits them. */
  #olderSnapshots = new Set<Promise<unknown>>();
  #newSnapshots = new Set<Promise<unknown>>();
  #running = false;
  /** Holds at most one commit, one step of a `clear`, one step of a compaction, and `close`. */
  readonly #waiting: (() => void)[] = [];

  /** Call in the same task that takes a snapshot, with a promise that settles once the snapshot is released. */
  trackSnapshot<T>(released: Promise<T>): Promise<T> {
    const snapshots = this.#newSnapshots;
    snapshots.add(released);
    return released.finally(() => snapshots.delete(released));
  }

  /** Runs writes one at a time. If nothing is in the way, `write` starts synchronously, so a commit loses no time. */
  async run<T>(write: () => Promise<T>): Promise<T> {
    if (this.#running) await new Promise<void>((resolve) => this.#waiting.push(resolve));
    this.#running = true;
    try {
      if (this.#olderSnapshots.size > 0) await Promise.allSettled(this.#olderSnapshots);
      return await write();
    } finally {
      this.#olderSnapshots = this.#newSnapshots;
      this.#newSnapshots = new Set();
      const next = this.#waiting.shift();
      this.#running = next !== undefined;
      next?.();
    }
  }
}
