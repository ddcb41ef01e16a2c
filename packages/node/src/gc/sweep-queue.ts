/**
 * The entries that have been replaced and wait to be deleted. Each commit stores one task with all that it replaced,
 * so a restart loses none of them.
 */
import { assert, type BranchId, type Clock, type Position, type Removal } from "@shardfeed/core";
import type { CopyStorage } from "../copy/copy-storage.js";
import type { Bookkeeping } from "../copy/stored-state.js";

/** A replaced entry or, with a channel, a removal from that channel which a later entry has superseded. */
export type Garbage = readonly [branch: BranchId, seq: number, channel?: string];

/** What one commit replaced. It may be deleted once `clock`, the copy's clock at that commit, is durable. */
interface SweepTask {
  readonly clock: Clock;
  readonly needless: readonly Garbage[];
}

export class SweepQueue {
  #uncommitted: Garbage[] = [];

  constructor(
    private readonly storage: CopyStorage,
    readonly pending: Bookkeeping["sweeps"],
  ) {}

  get isEmpty(): boolean {
    return this.pending.first === this.pending.next;
  }

  add(garbage: Position | Removal): void {
    this.#uncommitted.push(garbage.slice(0, 3) as unknown as Garbage);
  }

  /** Stores what has been added since the last commit as one task. */
  flush(clock: Clock): void {
    if (this.#uncommitted.length === 0) return;
    const task: SweepTask = { clock, needless: this.#uncommitted };
    this.storage.put(this.storage.keys.sweepTask(this.pending.next++), JSON.stringify(task));
    this.#uncommitted = [];
  }

  oldest(): SweepTask {
    const text = this.#read();
    assert(text !== undefined, "every sweep that is still to be done has its key");
    return JSON.parse(text) as SweepTask;
  }

  removeOldest(): void {
    assert(!this.isEmpty, "only recorded sweeps are carried out");
    this.storage.delete(this.storage.keys.sweepTask(this.pending.first++));
  }

  /** Passes the tasks that release 0.1.0 carried out and deleted without counting them, and returns how many. */
  skipFinished(): number {
    const { first } = this.pending;
    while (!this.isEmpty && this.#read() === undefined) this.pending.first++;
    return this.pending.first - first;
  }

  #read(): string | undefined {
    return this.storage.get(this.storage.keys.sweepTask(this.pending.first));
  }
}
