/**
 * Gives disk space back. A compaction costs several flushes and rewrites whole tables, however few keys it is for. So
 * the work is done in rounds, one at a time, and the copies that are waiting share a round and its compactions.
 */
import { type Env, sleep } from "@shardfeed/core";
import type { GroupCommit } from "../storage/group-commit.js";
import { CopyKeys, NODE_KEYS } from "../storage/keys.js";
import type { KeyRange } from "../storage/store.js";

interface Round {
  readonly slots: Set<string>;
  /** Those of the slots whose keys are all to be deleted first. */
  readonly discarded: Set<string>;
  readonly done: Promise<void>;
}

/** Two slots are compacted as one if no more than this lies between them, which is the size of a table. */
const GAP_BYTES_MAX = 8 * 1024 * 1024;
/** Nobody waits for a discarded copy's space. So a round for those alone begins this long after the last, at least. */
const GATHER_MS = 500;

export class Compactor {
  /** The round that has not begun yet. */
  #next: Round | undefined;
  #last: Promise<void> = Promise.resolve();
  #endedAt = Number.NEGATIVE_INFINITY;
  #closed = false;

  constructor(
    private readonly disk: Pick<GroupCommit, "store" | "put" | "delete" | "synced">,
    private readonly env: Env,
  ) {}

  /** Left alone, LevelDB frees what was deleted only when later writes happen to make it compact those keys. */
  compact(slot: string): Promise<void> {
    return this.#join(slot).done;
  }

  /** Deletes all the keys of a discarded copy. If the node stops first, it finishes this at its next start. */
  clear(slot: string): void {
    this.disk.put(NODE_KEYS.garbage + slot, "");
    this.#join(slot).discarded.add(slot);
  }

  close(): void {
    this.#closed = true;
  }

  #join(slot: string): Round {
    const round = this.#next ?? { slots: new Set(), discarded: new Set(), done: this.#last.then(() => this.#run()) };
    this.#next = round;
    this.#last = round.done;
    round.slots.add(slot);
    return round;
  }

  async #run(): Promise<void> {
    const { disk } = this;
    const { slots, discarded } = this.#next as Round;
    const gatherMs = this.#endedAt + GATHER_MS - this.env.now();
    if (gatherMs > 0 && slots.size === discarded.size) await sleep(this.env, gatherMs);
    this.#next = undefined;
    try {
      await disk.synced();
      for (const slot of discarded) if (!this.#closed) await disk.store.clear(new CopyKeys(slot).all);
      for (const span of await this.#spansOf(slots)) if (!this.#closed) await disk.store.compact(span);
      if (!this.#closed) for (const slot of discarded) disk.delete(NODE_KEYS.garbage + slot);
    } catch (err) {
      if (!this.#closed) this.env.log.warn({ err }, "could not give disk space back");
    }
    this.#endedAt = this.env.now();
  }

  async #spansOf(slots: ReadonlySet<string>): Promise<KeyRange[]> {
    const spans: KeyRange[] = [];
    for (const slot of [...slots].sort()) {
      const { gte, lt } = new CopyKeys(slot).all;
      const last = spans.at(-1);
      const isNear = last && (await this.disk.store.size({ gte: last.lt, lt: gte })) <= GAP_BYTES_MAX;
      if (isNear) spans[spans.length - 1] = { gte: last.gte, lt };
      else spans.push({ gte, lt });
    }
    return spans;
  }
}
