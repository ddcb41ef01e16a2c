/** Slow password hashes: off the event loop, few at once, and not repeated for a password that has matched. */
import { createHmac, pbkdf2, timingSafeEqual } from "node:crypto";
import { promisify } from "node:util";
import { ApiError, type Env, LIMITS, type PasswordHash } from "@shardfeed/core";
import { LRUCache } from "lru-cache";
import pLimit from "p-limit";

const pbkdf2Async = promisify(pbkdf2);

/** OWASP's advice for PBKDF2 with SHA-256, and CouchDB's default since 3.4. */
const STRENGTH = { digest: "sha256", iterations: 600_000 };
const KEY_BYTES = 32;
const SALT_BYTES = 16;
/** Of libuv's four threads, which the catalog and gzip need too. */
const RUNNING_MAX = 2;
const REMEMBERED_MAX = 10_000;

/** Stands in for the hash of an unknown user, so that the time taken does not tell who exists. */
export const DECOY: PasswordHash = { ...STRENGTH, salt: "", key: "00".repeat(KEY_BYTES) };

export class Passwords {
  readonly #env: Env;
  readonly #pepper: string;
  readonly #limit = pLimit(RUNNING_MAX);
  /** Keyed by the stored hash too, so that nothing here outlives a change of password. */
  readonly #matched = new LRUCache<string, true>({ max: REMEMBERED_MAX });
  /** A client that opens many connections at once costs one hash. */
  readonly #checking = new Map<string, Promise<boolean>>();

  constructor(env: Env) {
    this.#env = env;
    this.#pepper = env.randomHex(KEY_BYTES);
  }

  async hash(password: string): Promise<PasswordHash> {
    const salt = this.#env.randomHex(SALT_BYTES);
    const key = await this.#inTurn(() => pbkdf2Async(password, salt, STRENGTH.iterations, KEY_BYTES, STRENGTH.digest));
    const hash = { ...STRENGTH, salt, key: key.toString("hex") };
    this.#matched.set(this.#fingerprint(password, hash), true);
    return hash;
  }

  /** `proceed` is called when a hash's turn comes, and may throw to give it up. */
  async matches(password: string, hash: PasswordHash, proceed: () => void): Promise<boolean> {
    const fingerprint = this.#fingerprint(password, hash);
    if (this.#matched.get(fingerprint)) return true;
    const running = this.#checking.get(fingerprint);
    // The other request may be given up for reasons of its own.
    if (running) return running.catch(() => this.matches(password, hash, proceed));
    const checking = this.#inTurn(async () => {
      proceed();
      const key = Buffer.from(hash.key, "hex");
      const same = timingSafeEqual(
        key,
        await pbkdf2Async(password, hash.salt, hash.iterations, key.length, hash.digest),
      );
      if (same) this.#matched.set(fingerprint, true);
      return same;
    }).finally(() => this.#checking.delete(fingerprint));
    this.#checking.set(fingerprint, checking);
    return checking;
  }

  #fingerprint(password: string, { digest, iterations, salt, key }: PasswordHash): string {
    const text = JSON.stringify([digest, iterations, salt, key, password]);
    return createHmac("sha256", this.#pepper).update(text).digest("base64");
  }

  #inTurn<T>(work: () => Promise<T>): Promise<T> {
    if (this.#limit.pendingCount < LIMITS.passwordsWaitingMax) return this.#limit(work);
    throw new ApiError("too_many_requests", "Too many passwords are waiting to be checked.");
  }
}
