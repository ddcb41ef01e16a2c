/**
 * The postings that a copy has yet to index. Indexing each as it comes would visit the channels at random, and nearly
 * every visit would miss the processor's cache. Taken a channel at a time, their keys also reach LevelDB in order.
 */
import type { BranchId, Position } from "@shardfeed/core";

export interface Posting {
  readonly position: Position;
  readonly removal: boolean;
}

export class PostingQueue {
  /** Three lists, because a long copy queues tens of thousands, and an object for each would burden the collector. */
  #names: string[] = [];
  #branches: BranchId[] = [];
  /** Negative for a removal. */
  #seqs: number[] = [];

  get size(): number {
    return this.#names.length;
  }

  add(name: string, [branch, seq]: Position, removal: boolean): void {
    this.#names.push(name);
    this.#branches.push(branch);
    this.#seqs.push(removal ? -seq : seq);
  }

  /** Empties the queue. It gives the channels in the order of their names, and their postings as they were added. */
  drain(visit: (name: string, postings: Posting[]) => void): void {
    const [names, branches, seqs] = [this.#names, this.#branches, this.#seqs];
    [this.#names, this.#branches, this.#seqs] = [[], [], []];
    const byName = new Map<string, number[]>();
    names.forEach((name, at) => void (byName.get(name)?.push(at) ?? byName.set(name, [at])));
    const postingAt = (at: number): Posting => {
      const seq = seqs[at] as number;
      return { position: [branches[at] as BranchId, Math.abs(seq)], removal: seq < 0 };
    };
    for (const name of [...byName.keys()].sort()) visit(name, (byName.get(name) as number[]).map(postingAt));
  }
}
