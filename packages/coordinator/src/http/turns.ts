/** Gives heavy requests one turn of the event loop each, so that light ones are handled between any two. */
import type { Env } from "@shardfeed/core";

export class Turns {
  readonly #env: Env;
  /** By kind of request, in the order of the kinds' turns. */
  readonly #waiting = new Map<string, (() => void)[]>();

  constructor(env: Env) {
    this.#env = env;
  }

  /** A burst of one kind holds up no other. */
  next(kind: string): Promise<void> {
    return new Promise((resolve) => {
      if (this.#waiting.size === 0) this.#env.soon(this.#give);
      const queue = this.#waiting.get(kind);
      if (queue) queue.push(resolve);
      else this.#waiting.set(kind, [resolve]);
    });
  }

  readonly #give = (): void => {
    const [kind, queue] = this.#waiting.entries().next().value as [string, (() => void)[]];
    queue.shift()?.();
    this.#waiting.delete(kind);
    if (queue.length > 0) this.#waiting.set(kind, queue);
    if (this.#waiting.size > 0) this.#env.soon(this.#give);
  };
}
