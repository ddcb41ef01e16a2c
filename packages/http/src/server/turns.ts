/** Spreads heavy requests over turns of the event loop, so that light ones are handled in between. */
import type { Env } from "@shardfeed/core";

/** One request goes in each turn, and one more for each this many that wait, so that a long queue still drains soon. */
const WAITING_PER_EXTRA = 200;

export class Turns {
  readonly #env: Env;
  /** By kind of request, in the order of the kinds' turns. */
  readonly #waiting = new Map<string, (() => void)[]>();
  #count = 0;

  constructor(env: Env) {
    this.#env = env;
  }

  /** A burst of one kind holds up no other. */
  next(kind: string): Promise<void> {
    return new Promise((resolve) => {
      if (this.#count++ === 0) this.#env.soon(this.#give);
      const queue = this.#waiting.get(kind);
      if (queue) queue.push(resolve);
      else this.#waiting.set(kind, [resolve]);
    });
  }

  readonly #give = (): void => {
    for (let left = Math.ceil(this.#count / WAITING_PER_EXTRA); left > 0; left--) {
      const [kind, queue] = this.#waiting.entries().next().value as [string, (() => void)[]];
      queue.shift()?.();
      this.#count--;
      this.#waiting.delete(kind);
      if (queue.length > 0) this.#waiting.set(kind, queue);
    }
    if (this.#count > 0) this.#env.soon(this.#give);
  };
}
