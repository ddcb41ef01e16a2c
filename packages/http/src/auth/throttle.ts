/** Slows the guessing of passwords. Every count is per address, so nobody can lock a user out from elsewhere. */
import { ApiError, type Env, LIMITS } from "@shardfeed/core";
import { LRUCache } from "lru-cache";

const KEYS_MAX = 10_000;
const NAME_FORGIVEN_MS = 5000;
const ADDRESS_FORGIVEN_MS = 1000;

export class Throttled extends ApiError {
  constructor(readonly retryAfterSeconds: number) {
    super("too_many_requests", `Too many failed sign-ins. Try again in ${retryAfterSeconds} s.`);
  }
}

/** A leaky bucket for each key: it allows a burst of failures, and then one more every `forgivenMs`. */
class Failures {
  /** When all of a key's failures will have been forgiven. */
  readonly #clearAt = new LRUCache<string, number>({ max: KEYS_MAX });

  constructor(
    readonly burst: number,
    readonly forgivenMs: number,
  ) {}

  waitMs(key: string, now: number): number {
    return (this.#clearAt.get(key) ?? now) - now - (this.burst - 1) * this.forgivenMs;
  }

  add(key: string, now: number): void {
    this.#clearAt.set(key, Math.max(this.#clearAt.get(key) ?? now, now) + this.forgivenMs);
  }
}

export interface Attempt {
  readonly name: string;
  readonly address: string;
  /** An admin is not held back by failures under other names. */
  readonly isAdmin: boolean;
}

export class Throttle {
  readonly #byName = new Failures(LIMITS.signInFailuresMax, NAME_FORGIVEN_MS);
  readonly #byAddress = new Failures(LIMITS.addressFailuresMax, ADDRESS_FORGIVEN_MS);

  constructor(private readonly env: Env) {}

  /** Throws if the attempt must wait. */
  check(attempt: Attempt): void {
    const now = this.env.now();
    const forAddress = attempt.isAdmin ? 0 : this.#byAddress.waitMs(attempt.address, now);
    const waitMs = Math.max(forAddress, this.#byName.waitMs(nameKey(attempt), now));
    if (waitMs > 0) throw new Throttled(Math.ceil(waitMs / 1000));
  }

  failed(attempt: Attempt): void {
    const now = this.env.now();
    this.#byName.add(nameKey(attempt), now);
    this.#byAddress.add(attempt.address, now);
  }
}

/** The key is copied through a buffer, because in V8 a slice would keep the whole of a long name in memory. */
function nameKey({ address, name }: Attempt): string {
  return Buffer.from(`${address} ${name.slice(0, LIMITS.userNameBytesMax)}`).toString();
}
