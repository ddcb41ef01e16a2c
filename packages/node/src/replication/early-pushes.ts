import type { Clock, FailoverLog } from "@shardfeed/core";
import type { Notice } from "@shardfeed/wire";

export type Push = Notice<"push">;

const LENGTH_MAX = 4 * 1024 * 1024;

const lengthOf = ({ entries }: Push): number => entries.reduce((sum, text) => sum + text.length, 0);

/** Pushes that came before what they follow. Without them a copy under load would never catch up. */
export class EarlyPushes {
  readonly #pushes: Push[] = [];
  #length = 0;

  add(push: Push): void {
    this.#pushes.push(push);
    this.#length += lengthOf(push);
  }

  /** The oldest that leaves no gap after `held`. */
  take(log: FailoverLog, held: Clock): Push | undefined {
    const index = this.#pushes.findIndex(({ branch, after }) =>
      after < branch.first ? log.includes(held, branch.base) : log.covers(held, branch.uuid, after),
    );
    return index < 0 ? undefined : this.#remove(index);
  }

  /** Drops the oldest until the rest fit. A pull brings them later. */
  shed(): void {
    while (this.#length > LENGTH_MAX) this.#remove(0);
  }

  #remove(index: number): Push {
    const [push] = this.#pushes.splice(index, 1) as [Push];
    this.#length -= lengthOf(push);
    return push;
  }
}
