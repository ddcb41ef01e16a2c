/** Everything that differs between a real process and the simulation, apart from storage and the network. */
export interface Env {
  /** Milliseconds on a clock that never goes back. For deadlines. */
  now(): number;
  /** Milliseconds since 1970. For anything that is stored or shown. */
  date(): number;
  /** Runs `action` once after `delayMs`, unless the returned function is called first. */
  after(delayMs: number, action: () => void): () => void;
  /** Runs `action` once the input that has already arrived is handled, so that work can be batched. */
  soon(action: () => void): void;
  randomHex(bytes: number): string;
  readonly log: Logger;
}

type LogMethod = (fields: Readonly<Record<string, unknown>>, message: string) => void;

/** Users' text goes in `fields`, never in `message`; an error goes under `err`. */
export interface Logger {
  readonly debug: LogMethod;
  readonly info: LogMethod;
  readonly warn: LogMethod;
  readonly error: LogMethod;
}

export function sleep(env: Env, delayMs: number): Promise<void> {
  return new Promise((resolve) => env.after(delayMs, resolve));
}

/** Lets the input that has arrived be handled, in the middle of long work. */
export function nextTurn(env: Env): Promise<void> {
  return new Promise((resolve) => env.soon(resolve));
}

/** Lets tasks wait, for a bounded time, until some state of the owner's satisfies them. */
export class Condition {
  readonly #env: Env;
  #waiters: Set<() => void> | undefined;

  constructor(env: Env) {
    this.#env = env;
  }

  /** Resolves true as soon as `holds` does, or false after `timeoutMs`. */
  until(holds: () => boolean, timeoutMs: number): Promise<boolean> {
    if (holds()) return Promise.resolve(true);
    return new Promise((resolve) => {
      const finish = (outcome: boolean): void => {
        cancel();
        this.#waiters?.delete(check);
        resolve(outcome);
      };
      const check = (): void => {
        if (holds()) finish(true);
      };
      const cancel = this.#env.after(timeoutMs, () => finish(false));
      this.#waiters ??= new Set();
      this.#waiters.add(check);
    });
  }

  /** Call after every change that a waiter might care about. */
  notify(): void {
    if (this.#waiters) for (const check of this.#waiters) check();
  }
}
