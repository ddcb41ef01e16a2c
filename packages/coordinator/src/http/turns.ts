/** Gives heavy requests one turn of the event loop each, so that light ones are handled between any two. */
import type { Env } from "@shardfeed/core";

export class Turns {
  readonly #env: Env;
  readonly #waiting: (() => void)[] = [];

  constructor(env: Env) {
    this.#env = env;
  }

  next(): Promise<void> {
    return new Promise((resolve) => {
      if (this.#waiting.push(resolve) === 1) this.#env.soon(this.#give);
    });
  }

  readonly #give = (): void => {
    this.#waiting.shift()?.();
    if (this.#waiting.length > 0) this.#env.soon(this.#give);
  };
}
