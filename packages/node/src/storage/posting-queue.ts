/**
 * The postings that a copy has yet to index. Indexing each as it comes would visit the channels at random, and nearly
 * every visit would miss the processor's cache. Taken a channel at a time, their keys also reach LevelDB in order.
 */
import type { BranchId, Position } from "@shardfeed/core";

export interface Posting {
  readonly position: Position;
  readonly removal: boolean;
}

const NONE = -1;

export class PostingQueue {
  /** Each channel's last posting, as an index into the lists. */
  #last = new Map<string, number>();
  /** Three lists, because a long copy queues thousands, and an object for each would burden the collector. */
  #previous: number[] = [];
  #branches: BranchId[] = [];
  /** Negative for a removal. */
  #seqs: number[] = [];

  get size(): number {
    return this.#seqs.length;
  }

  get channels(): number {
    return this.#last.size;
  }

  get lastSeq(): number {
    return Math.abs(this.#seqs.at(-1) ?? 0);
  }

  add(name: string, [branch, seq]: Position, removal: boolean): void {
    this.#previous.push(this.#last.get(name) ?? NONE);
    this.#last.set(name, this.size);
    this.#branches.push(branch);
    this.#seqs.push(removal ? -seq : seq);
  }

  /** Empties the queue. It gives the channels in the order of their names, and their postings as they were added. */
  drain(visit: (name: string, postings: Posting[]) => void): void {
    const [last, previous, branches, seqs] = [this.#last, this.#previous, this.#branches, this.#seqs];
    [this.#last, this.#previous, this.#branches, this.#seqs] = [new Map(), [], [], []];
    for (const name of [...last.keys()].sort()) {
      const postings: Posting[] = [];
      for (let at = last.get(name) as number; at !== NONE; at = previous[at] as number) {
        const seq = seqs[at] as number;
        postings.push({ position: [branches[at] as BranchId, Math.abs(seq)], removal: seq < 0 });
      }
      visit(name, postings.reverse());
    }
  }
}
