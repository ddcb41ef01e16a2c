/**
 * Keeps the keys of a JWKS URL. It fetches them at the start, at intervals, and when a token names an unknown key.
 * jose's own remote key set fails once its cache is old and the URL is down, and does not limit the answer's size.
 */
import { type Env, LIMITS, messageOf } from "@shardfeed/core";
import type { Reloadable } from "../reloadable.js";
import { parsePublishedKeys, type VerificationKey } from "./keys.js";

const REFRESH_MS = 5 * 60_000;
const RETRY_MS = 10_000;
/** Anyone can make up a token with an unknown key, so such tokens cause at most one fetch in this time. */
const DEMAND_GAP_MS = 5000;
const FETCH_MS_MAX = 5000;
const BYTES_MAX = 1024 * 1024;

export class PublishedKeys implements Reloadable<readonly VerificationKey[]> {
  current: readonly VerificationKey[] = [];
  /** Why the latest fetch failed, if it did. */
  #failure: string | undefined;
  #fetchedAt = Number.NEGATIVE_INFINITY;
  #demandedAt = Number.NEGATIVE_INFINITY;
  #fetching: Promise<void> | undefined;
  #controller: AbortController | undefined;
  #cancelTimer: (() => void) | undefined;
  #isClosed = false;
  readonly #listeners: (() => void)[] = [];

  /** The first fetch is not awaited, because a provider's outage must not keep out those who have passwords. */
  constructor(
    private readonly url: URL,
    private readonly env: Env,
  ) {
    void this.#refresh();
  }

  onChange(listener: () => void): void {
    this.#listeners.push(listener);
  }

  /** Call for a token whose key is unknown. Resolves with false if the provider could not be asked. */
  async lookForNewKeys(): Promise<boolean> {
    if (!this.#fetching && this.env.now() - this.#demandedAt >= DEMAND_GAP_MS) {
      this.#demandedAt = this.env.now();
      void this.#refresh();
    }
    await this.#fetching;
    return this.#failure === undefined;
  }

  close(): void {
    this.#isClosed = true;
    this.#cancelTimer?.();
    this.#controller?.abort();
  }

  async #refresh(): Promise<void> {
    if (this.#isClosed) return;
    this.#cancelTimer?.();
    this.#fetching = this.#download()
      .then(parsePublishedKeys)
      .then(
        (keys) => this.#succeeded(keys),
        (error: unknown) => this.#failed(causeOf(error)),
      );
    await this.#fetching;
    this.#fetching = undefined;
    if (this.#isClosed) return;
    this.#cancelTimer = this.env.after(this.#failure === undefined ? REFRESH_MS : RETRY_MS, () => void this.#refresh());
  }

  #succeeded(keys: readonly VerificationKey[]): void {
    if (keys.length === 0) this.env.log.warn({}, "--jwt-jwks-url has no keys, so it vouches for no token");
    else if (this.#failure !== undefined)
      this.env.log.info({ keys: keys.length }, "fetched the keys of --jwt-jwks-url");
    this.#failure = undefined;
    this.#fetchedAt = this.env.now();
    this.#replace(keys);
  }

  #failed(cause: string): void {
    if (this.#isClosed) return;
    const { log } = this.env;
    if (cause !== this.#failure)
      log.warn({ cause, kept: this.current.length }, "cannot fetch the keys of --jwt-jwks-url");
    this.#failure = cause;
    // Otherwise whoever can block the URL could keep a withdrawn key in use for ever.
    if (this.current.length === 0 || this.env.now() - this.#fetchedAt < LIMITS.jwksStaleMsMax) return;
    log.error({ cause }, "the keys of --jwt-jwks-url are too old to trust, so their tokens are refused");
    this.#replace([]);
  }

  #replace(keys: readonly VerificationKey[]): void {
    this.current = keys;
    for (const listener of this.#listeners) listener();
  }

  async #download(): Promise<string> {
    const controller = new AbortController();
    this.#controller = controller;
    const cancel = this.env.after(FETCH_MS_MAX, () => controller.abort(`It took over ${FETCH_MS_MAX / 1000} s.`));
    try {
      // A redirect is not followed, since it could lead to plain HTTP or to a host that the operator did not name.
      const headers = { accept: "application/jwk-set+json, application/json" };
      const { status, body } = await fetch(this.url, { headers, redirect: "manual", signal: controller.signal });
      if (status !== 200) throw new Error(`It answered HTTP ${status}.`);
      const chunks: Uint8Array[] = [];
      let bytes = 0;
      for await (const chunk of body ?? []) {
        bytes += chunk.length;
        if (bytes > BYTES_MAX) throw new Error(`Its answer is over ${BYTES_MAX} bytes.`);
        chunks.push(chunk);
      }
      return Buffer.concat(chunks).toString();
    } finally {
      cancel();
      // This frees the connection of an answer that was not read to its end.
      controller.abort();
    }
  }
}

/** `fetch` itself says only "fetch failed". If a host has several addresses, the cause has a code but no message. */
function causeOf(error: unknown): string {
  const cause = (error instanceof TypeError && error.cause) || error;
  return messageOf(cause) || String((cause as NodeJS.ErrnoException).code);
}
