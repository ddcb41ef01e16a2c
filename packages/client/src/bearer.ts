/** Holds the bearer token that requests are sent with, and asks for a new one when the server refuses it. */
import { messageOf, ShardfeedError, unavailable } from "./errors.js";

const WAIT_MS_MAX = 60_000;

/** Returns a token. `refused` is the one that the server no longer accepts, and is undefined at the first call. */
export type TokenSource = (refused: string | undefined) => string | Promise<string>;

export class BearerToken {
  #current: string | undefined;
  #refused: string | undefined;
  /** All the requests that need a token share one call, since a provider may allow each refresh only once. */
  #asking: Promise<string> | undefined;

  constructor(private readonly source: TokenSource) {}

  /** An abort of `signal` ends only this caller's wait. */
  async get(signal: AbortSignal | undefined): Promise<string> {
    if (this.#current !== undefined) return this.#current;
    this.#asking ??= this.#ask().finally(() => {
      this.#asking = undefined;
    });
    const asking = this.#asking;
    return await new Promise((resolve, reject) => {
      const abort = (): void => reject(unavailable("The request was aborted."));
      if (signal?.aborted) abort();
      signal?.addEventListener("abort", abort);
      void asking.then(resolve, reject).finally(() => signal?.removeEventListener("abort", abort));
    });
  }

  /** It does nothing if another request has had the token replaced already. */
  refused(token: string): void {
    if (this.#current !== token) return;
    this.#current = undefined;
    this.#refused = token;
  }

  async #ask(): Promise<string> {
    let timer: ReturnType<typeof setTimeout> | undefined;
    const timeout = new Promise<never>((_resolve, reject) => {
      timer = setTimeout(() => reject(new Error(`none came within ${WAIT_MS_MAX / 1000} s`)), WAIT_MS_MAX);
    });
    try {
      this.#current = checkedToken(await Promise.race([this.source(this.#refused), timeout]));
      return this.#current;
    } catch (error) {
      // A provider's outage is outlasted like the server's. A source gives up by throwing a `ShardfeedError`.
      throw error instanceof ShardfeedError ? error : unavailable(`Could not get a token: ${messageOf(error)}`, error);
    } finally {
      clearTimeout(timer);
    }
  }
}

/** `fetch` would put a malformed token in its error's message. One that was read from a file ends in a newline. */
export function checkedToken(token: unknown): string {
  if (typeof token === "string" && /^[!-~]+$/.test(token.trim())) return token.trim();
  throw new ShardfeedError(
    "unauthorized",
    "A token must be a string of ASCII, with no spaces and no `Bearer` before it.",
  );
}
