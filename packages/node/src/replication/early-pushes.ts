/**
 * Holds pushes that arrive before the entries which they follow, as they do while a copy pulls to catch up. If they
 * were discarded, a copy under steady writes would always have to pull once more, and would never catch up.
 */
import { followsOn, type ReplicaState } from "@shardfeed/core";
import type { Notice } from "@shardfeed/wire";

export type Push = Notice<"push">;

const LENGTH_MAX = 4 * 1024 * 1024;

const lengthOf = ({ entries }: Push): number => entries.reduce((sum, text) => sum + text.length, 0);

export class EarlyPushes {
  readonly #pushes: Push[] = [];
  #length = 0;

  add(push: Push): void {
    this.#pushes.push(push);
    this.#length += lengthOf(push);
  }

  /** Removes and returns the oldest push that the copy can now apply. */
  take(state: ReplicaState): Push | undefined {
    const index = this.#pushes.findIndex(({ branch, after }) => followsOn(state, branch, after));
    return index < 0 ? undefined : this.#remove(index);
  }

  /** Discards the oldest pushes until the rest fit. A pull brings their entries later. */
  evict(): void {
    while (this.#length > LENGTH_MAX) this.#remove(0);
  }

  #remove(index: number): Push {
    const [push] = this.#pushes.splice(index, 1) as [Push];
    this.#length -= lengthOf(push);
    return push;
  }
}
