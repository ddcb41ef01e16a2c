/** Background work of a copy. It runs when it is scheduled, never twice at once, and again after a failure. */
import { Refusal, Unanswered } from "@shardfeed/wire";
import type { Replica } from "./replica.js";

const RETRY_MS = 250;

export class BackgroundTask {
  #dueAt: number | undefined;
  #cancel: (() => void) | undefined;
  #running = false;
  #closed = false;

  constructor(
    private readonly replica: Pick<Replica, "name" | "env">,
    private readonly work: () => Promise<void>,
  ) {}

  /** Has the work begin within `delayMs`, or when the run in progress ends if that is later. */
  schedule(delayMs: number): void {
    const dueAt = this.replica.env.now() + delayMs;
    if (this.#closed || (this.#dueAt !== undefined && this.#dueAt <= dueAt)) return;
    this.#dueAt = dueAt;
    if (!this.#running) this.#setTimer(dueAt);
  }

  close(): void {
    this.#closed = true;
    this.#cancel?.();
  }

  #setTimer(dueAt: number): void {
    const { env } = this.replica;
    this.#cancel?.();
    this.#cancel = env.after(Math.max(0, dueAt - env.now()), () => void this.#run());
  }

  async #run(): Promise<void> {
    this.#dueAt = undefined;
    this.#running = true;
    try {
      await this.work();
    } catch (err) {
      const isExpected = this.#closed || err instanceof Refusal || err instanceof Unanswered;
      if (!isExpected) this.replica.env.log.error({ copy: this.replica.name, err }, "background work failed");
      this.schedule(RETRY_MS);
    }
    this.#running = false;
    if (this.#dueAt !== undefined && !this.#closed) this.#setTimer(this.#dueAt);
  }
}
