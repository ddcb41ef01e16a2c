/** Spreads heavy requests over turns of the event loop, so that light ones are handled in between. */
import type { Env } from "@shardfeed/core";

/** Each turn starts one request for every this many that wait, rounded up, so that a long queue still drains soon. */
const WAITING_PER_START = 200;

export class Turns {
  /** One queue for each kind of request, served round-robin: a queue moves to the end of the map when served. */
  readonly #waiting = new Map<string, (() => void)[]>();
  #count = 0;

  constructor(private readonly env: Env) {}

  /** Resolves when the request may start. A burst of one kind of request does not hold up the other kinds. */
  next(kind: string): Promise<void> {
    return new Promise((resolve) => {
      if (this.#count++ === 0) this.env.soon(this.#runTurn);
      const queue = this.#waiting.get(kind);
      if (queue) queue.push(resolve);
      else this.#waiting.set(kind, [resolve]);
    });
  }

  readonly #runTurn = (): void => {
    for (let left = Math.ceil(this.#count / WAITING_PER_START); left > 0; left--) {
      const [kind, queue] = this.#waiting.entries().next().value as [string, (() => void)[]];
      queue.shift()?.();
      this.#count--;
      this.#waiting.delete(kind);
      if (queue.length > 0) this.#waiting.set(kind, queue);
    }
    if (this.#count > 0) this.env.soon(this.#runTurn);
  };
}
