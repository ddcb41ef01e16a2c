/** Gives disk space back. It works on one copy at a time, to leave the thread pool to requests. */
import type { Env } from "@shardfeed/core";
import type { GroupCommit } from "../storage/group-commit.js";
import { CopyKeys, NODE_KEYS } from "../storage/keys.js";

export class Compactor {
  readonly #waiting = new Map<string, Promise<void>>();
  #last: Promise<void> = Promise.resolve();
  #closed = false;

  constructor(
    private readonly disk: GroupCommit,
    private readonly env: Env,
  ) {}

  /** Left alone, LevelDB frees what was deleted only when later writes happen to make it compact those keys. */
  compact(slot: string): Promise<void> {
    return this.#enqueue(`compact ${slot}`, () => this.disk.store.compact(new CopyKeys(slot).all));
  }

  /** Deletes all the keys of a discarded copy. If the node stops first, it finishes this at its next start. */
  clear(slot: string): void {
    const { disk } = this;
    const keys = new CopyKeys(slot).all;
    disk.put(NODE_KEYS.garbage + slot, "");
    void this.#enqueue(`clear ${slot}`, async () => {
      await disk.store.clear(keys);
      await disk.store.compact(keys);
      disk.delete(NODE_KEYS.garbage + slot);
    });
  }

  close(): void {
    this.#closed = true;
  }

  #enqueue(name: string, work: () => Promise<void>): Promise<void> {
    const run = async (): Promise<void> => {
      this.#waiting.delete(name);
      try {
        await this.disk.synced();
        if (!this.#closed) await work();
      } catch (err) {
        if (!this.#closed) this.env.log.warn({ err }, "could not give disk space back");
      }
    };
    if (!this.#waiting.has(name)) {
      this.#last = this.#last.then(run);
      this.#waiting.set(name, this.#last);
    }
    return this.#waiting.get(name) as Promise<void>;
  }
}
