import { Refusal, Unanswered } from "@shardfeed/wire";
import type { Copy } from "./copy.js";

const RETRY_MS = 250;

/** Background work of a copy: it runs when asked for, never twice at once, and again after a failure. */
export class BackgroundTask {
  readonly #copy: Copy;
  readonly #work: () => Promise<void>;
  #dueAt: number | undefined;
  #cancel: (() => void) | undefined;
  #running = false;

  constructor(copy: Copy, work: () => Promise<void>) {
    this.#copy = copy;
    this.#work = work;
  }

  /** Has the work begin within `delayMs`, or when the run in progress ends if that is later. */
  within(delayMs: number): void {
    const dueAt = this.#copy.env.now() + delayMs;
    if (this.#copy.closed || (this.#dueAt !== undefined && this.#dueAt <= dueAt)) return;
    this.#dueAt = dueAt;
    if (!this.#running) this.#arm(dueAt);
  }

  stop(): void {
    this.#cancel?.();
  }

  #arm(dueAt: number): void {
    const { env } = this.#copy;
    this.stop();
    this.#cancel = env.after(Math.max(0, dueAt - env.now()), () => void this.#run());
  }

  async #run(): Promise<void> {
    const copy = this.#copy;
    this.#dueAt = undefined;
    this.#running = true;
    try {
      await this.#work();
    } catch (err) {
      const expected = copy.closed || err instanceof Refusal || err instanceof Unanswered;
      if (!expected) copy.env.log.error({ copy: copy.name, err }, "background work failed");
      this.within(RETRY_MS);
    }
    this.#running = false;
    if (this.#dueAt !== undefined && !copy.closed) this.#arm(this.#dueAt);
  }
}
