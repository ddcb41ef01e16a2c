/** Time, randomness and logging. They are passed in, so that the simulation can control them. */

export interface Env {
  /** Milliseconds on a monotonic clock, for deadlines. */
  now(): number;
  /** Milliseconds since 1970, for times that are stored or shown. */
  date(): number;
  /** Runs `action` once after `delayMs`, unless the returned function is called first. */
  after(delayMs: number, action: () => void): () => void;
  /** Runs `action` once the input that has already arrived is handled, so that work can be batched. */
  soon(action: () => void): void;
  randomHex(bytes: number): string;
  readonly log: Logger;
}

type LogMethod = (fields: Readonly<Record<string, unknown>>, message: string) => void;

/** Text that came from a user goes in `fields`, never in `message`. An error goes in the field `err`. */
export type Logger = Readonly<Record<"debug" | "info" | "warn" | "error", LogMethod>>;

export function sleep(env: Env, delayMs: number): Promise<void> {
  return new Promise((resolve) => env.after(delayMs, resolve));
}

/** Yields to the event loop, so that long work does not hold up input that has already arrived. */
export function yieldToEventLoop(env: Env): Promise<void> {
  return new Promise((resolve) => env.soon(resolve));
}

/** A condition variable: tasks wait, with a timeout, until a predicate over some shared state becomes true. */
export class Condition {
  #waiters: Set<() => void> | undefined;
  #makeError: (() => Error) | undefined;

  constructor(private readonly env: Env) {}

  /** Resolves true as soon as `holds` does, or false after `timeoutMs`. */
  until(holds: () => boolean, timeoutMs: number): Promise<boolean> {
    if (this.#makeError) return Promise.reject(this.#makeError());
    if (holds()) return Promise.resolve(true);
    return new Promise((resolve, reject) => {
      const finish = (outcome: boolean): void => {
        cancel();
        this.#waiters?.delete(check);
        if (this.#makeError) reject(this.#makeError());
        else resolve(outcome);
      };
      const check = (): void => {
        if (this.#makeError || holds()) finish(true);
      };
      const cancel = this.env.after(timeoutMs, () => finish(false));
      this.#waiters ??= new Set();
      this.#waiters.add(check);
    });
  }

  /** Call after every change that a waiter might care about. */
  notify(): void {
    if (this.#waiters) for (const check of this.#waiters) check();
  }

  /** Fails every wait, present and future. */
  abort(makeError: () => Error): void {
    this.#makeError = makeError;
    this.notify();
  }
}
