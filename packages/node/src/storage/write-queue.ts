/**
 * Sequences a LevelDB's writes so that version 1.20 cannot bring back an overwritten value.
 *
 * A compaction keeps two versions of a key if it starts while a snapshot is older than the newer version. It may end
 * one table between them, and a later compaction may then move the newer below the older, where look-ups miss it.
 * Compactions read only tables, and a write reaches a table only when a later write or `compactRange` flushes the write
 * buffer. So a snapshot may overlap one write, and the next must wait for its release. Reads never wait.
 */
export class WriteQueue {
  /** The snapshots taken before the last write ended, which may not include it. */
  #stale = new Set<Promise<unknown>>();
  #fresh = new Set<Promise<unknown>>();
  #running = false;
  /** At most one commit, one step of a `clear`, one of a compaction, and the closing. */
  readonly #waiting: (() => void)[] = [];

  /** Call in the task that takes a snapshot, with a promise that settles once the snapshot is released. */
  holdFor<T>(released: Promise<T>): Promise<T> {
    const snapshots = this.#fresh;
    snapshots.add(released);
    return released.finally(() => snapshots.delete(released));
  }

  /** Runs `write` in its turn. With nothing in its way it starts within this call, so a commit loses no time. */
  async run<T>(write: () => Promise<T>): Promise<T> {
    if (this.#running) await new Promise<void>((resolve) => this.#waiting.push(resolve));
    this.#running = true;
    try {
      if (this.#stale.size > 0) await Promise.allSettled(this.#stale);
      return await write();
    } finally {
      this.#stale = this.#fresh;
      this.#fresh = new Set();
      const next = this.#waiting.shift();
      this.#running = next !== undefined;
      next?.();
    }
  }
}
