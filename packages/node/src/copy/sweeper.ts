import { type Clock, idOf, includes, join, type Position, ZERO } from "@shardfeed/core";
import type { Copy } from "./copy.js";
import { stretches } from "./scan.js";

/** The entries that one commit replaced, which may go once `clock`, a frontier, is durable. */
interface SweepOrder {
  readonly clock: Clock;
  readonly positions: readonly Position[];
}

const DELETIONS_MAX = 2000;
const PURGE_BUDGET = { entries: 2000, bytes: 1024 * 1024 };

/** Deletes what no scan shows any more: entries replaced by durable ones (rule 4), and trimmed tombstones (rule 9). */
export class Sweeper {
  /** Covers every entry for whose sake another has been deleted since the copy was opened. */
  sweptFor: Clock = ZERO;
  readonly #copy: Copy;
  #replaced: Position[] = [];

  constructor(copy: Copy) {
    this.#copy = copy;
  }

  get hasWork(): boolean {
    const { state, clock, trimmed } = this.#copy;
    return state.sweepFirst < state.sweepNext || (!includes(state.purged, trimmed) && includes(clock, trimmed));
  }

  order(replaced: Position): void {
    this.#replaced.push(replaced);
  }

  flush(): void {
    if (this.#replaced.length === 0) return;
    const { disk, keys, log, state } = this.#copy;
    const order: SweepOrder = { clock: log.frontier(state.applied), positions: this.#replaced };
    disk.put(keys.sweep(state.sweepNext++), JSON.stringify(order));
    this.#replaced = [];
  }

  /** Does a bounded amount of work, and tells whether it found any. */
  async step(): Promise<boolean> {
    const swept = this.#sweep();
    return (await this.#purge()) || swept;
  }

  #sweep(): boolean {
    const copy = this.#copy;
    const { disk, keys, state, entries } = copy;
    let deletions = 0;
    while (state.sweepFirst < state.sweepNext && deletions < DELETIONS_MAX) {
      const key = keys.sweep(state.sweepFirst);
      const { clock, positions } = JSON.parse(disk.get(key) as string) as SweepOrder;
      if (!includes(copy.durable, clock)) break;
      for (const position of positions) {
        const entry = entries.get(position);
        if (entry) entries.delete(position[0], entry);
      }
      this.sweptFor = join(this.sweptFor, copy.log.unfold(clock));
      deletions += positions.length;
      disk.delete(key);
      state.sweepFirst++;
      copy.touch();
    }
    return deletions > 0;
  }

  async #purge(): Promise<boolean> {
    const copy = this.#copy;
    const { state, entries, documents } = copy;
    const [stretch] = includes(copy.clock, copy.trimmed) ? stretches(copy, state.purged, copy.trimmed) : [];
    if (!stretch) return false;
    const { branch } = stretch;
    const found = await entries.read(stretch, PURGE_BUDGET);
    copy.checkOpen();
    for (const entry of found.entries) {
      const position: Position = [branch, entry.row.seq];
      const isHead = entries.heads.has(...position);
      if (isHead && !entry.row.deleted) continue;
      const id = idOf(entry.row);
      const record = documents.record(id);
      if (!record) continue;
      if (isHead) documents.remove(branch, entry, id, record);
      // Its sweep may be yet to come, and it must not outlive the tombstone that hides it.
      else if (documents.replacementOf(position, record)) entries.delete(branch, entry);
    }
    this.sweptFor = join(this.sweptFor, copy.trimmed);
    state.purged = join(state.purged, { [branch]: found.through });
    copy.touch();
    return true;
  }
}
