/** Hashes passwords off the event loop, a few at a time, and remembers matches so as not to hash them again. */
import { createHash, createHmac, pbkdf2, timingSafeEqual } from "node:crypto";
import { promisify } from "node:util";
import { ApiError, type Env, LIMITS, type PasswordHash } from "@shardfeed/core";
import { LRUCache } from "lru-cache";
import pLimit from "p-limit";

const pbkdf2Async = promisify(pbkdf2);

/** OWASP's advice for PBKDF2 with SHA-256, and CouchDB's default since 3.4. */
const STRENGTH = { scheme: "pbkdf2", digest: "sha256", iterations: 600_000 } as const;
const KEY_BYTES = 32;
const SALT_BYTES = 16;
/** Hashing may use this many of libuv's four threads, which the catalog and gzip need too. */
const RUNNING_MAX = 2;
const REMEMBERED_MAX = 10_000;

/** Stands in for the hash of an unknown user, so that the time taken does not tell who exists. */
export const DUMMY_HASH: PasswordHash = { ...STRENGTH, salt: "", key: "00".repeat(KEY_BYTES) };

export class Passwords {
  readonly #pepper: string;
  readonly #limit = pLimit(RUNNING_MAX);
  /** The fingerprints of passwords that matched. Each includes the stored hash, so none survives a new password. */
  readonly #matched = new LRUCache<string, true>({ max: REMEMBERED_MAX });
  /** The checks in progress, so that a client that opens many connections at once costs only one hash. */
  readonly #checking = new Map<string, Promise<boolean>>();

  constructor(private readonly env: Env) {
    this.#pepper = env.randomHex(KEY_BYTES);
  }

  async hash(password: string): Promise<PasswordHash> {
    const salt = this.env.randomHex(SALT_BYTES);
    const key = await this.#enqueue(() => pbkdf2Async(password, salt, STRENGTH.iterations, KEY_BYTES, STRENGTH.digest));
    const hash = { ...STRENGTH, salt, key: key.toString("hex") };
    this.#matched.set(this.#fingerprint(password, hash), true);
    return hash;
  }

  /** `beforeHashing` is called when the check leaves the queue, and may throw to cancel it. */
  async matches(password: string, hash: PasswordHash, beforeHashing: () => void): Promise<boolean> {
    const fingerprint = this.#fingerprint(password, hash);
    if (this.#matched.get(fingerprint)) return true;
    const running = this.#checking.get(fingerprint);
    // The other request's check may be cancelled by its own throttle, and this one then starts afresh.
    if (running) return running.catch(() => this.matches(password, hash, beforeHashing));
    const checking = this.#enqueue(async () => {
      beforeHashing();
      const same = timingSafeEqual(Buffer.from(hash.key, "hex"), await deriveKey(password, hash));
      if (same) this.#matched.set(fingerprint, true);
      return same;
    }).finally(() => this.#checking.delete(fingerprint));
    this.#checking.set(fingerprint, checking);
    return checking;
  }

  #fingerprint(password: string, { scheme, digest, iterations, salt, key }: PasswordHash): string {
    const text = JSON.stringify([scheme, digest, iterations, salt, key, password]);
    return createHmac("sha256", this.#pepper).update(text).digest("base64");
  }

  #enqueue<T>(work: () => Promise<T>): Promise<T> {
    if (this.#limit.pendingCount < LIMITS.passwordsWaitingMax) return this.#limit(work);
    throw new ApiError("too_many_requests", "Too many passwords are waiting to be checked.");
  }
}

async function deriveKey(password: string, { scheme, digest, iterations, salt, key }: PasswordHash): Promise<Buffer> {
  const secret = scheme === "pbkdf2" ? password : createHash("sha1").update(password).update(salt).digest("hex");
  if (scheme === "simple") return Buffer.from(secret, "hex");
  return await pbkdf2Async(secret, salt, iterations, key.length / 2, digest);
}
