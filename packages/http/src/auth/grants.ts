/** Ends a feed when the admin's password or the token that opened it stops being valid. */
import type { ApiError, Env } from "@shardfeed/core";

/** Timers do not follow the wall clock when it is set or the machine sleeps, so the clock is read this often. */
const WAIT_MS_MAX = 10_000;

/** What an admin or a token's bearer was let in on. Unlike an account in `_users`, it is checked without any I/O. */
export interface Grant {
  /** Milliseconds since 1970, if it expires. */
  readonly expiresAt?: number;
  /** Why it is no longer valid, or undefined while it is. */
  refusal(): ApiError | undefined;
}

export class GrantWatcher {
  readonly #checks = new Set<() => void>();

  constructor(private readonly env: Env) {}

  /** Returns a function that stops watching. `onRevoked` is called at most once, and never from within `add`. */
  add(grant: Grant, onRevoked: (refusal: ApiError) => void): () => void {
    const { env } = this;
    let cancelTimer: (() => void) | undefined;
    const stop = (): void => {
      cancelTimer?.();
      this.#checks.delete(check);
    };
    const check = (): void => {
      if (!this.#checks.has(check)) return;
      cancelTimer?.();
      const refusal = grant.refusal();
      if (refusal) {
        stop();
        onRevoked(refusal);
      } else if (grant.expiresAt !== undefined) {
        cancelTimer = env.after(Math.min(grant.expiresAt - env.date(), WAIT_MS_MAX), check);
      }
    };
    this.#checks.add(check);
    // The grant may have ended since the request was authorized.
    queueMicrotask(check);
    return stop;
  }

  /** Call when the admins or the keys have changed. */
  checkAll(): void {
    for (const check of this.#checks) check();
  }
}
