/** One of the mirror's two servers. Requests to it are signed in, and are repeated while it is unavailable. */
import type { IncomingMessage } from "node:http";
import { type Client, HttpError, hasStatus, isUnavailable, type RequestParts } from "../../client/client.js";
import { parseJson } from "../../client/parse-json.js";
import { createRetryBudget } from "../../client/typed-client.js";
import { CommandError, EXIT } from "../../terminal/exit.js";
import type { SignIn } from "./sign-in.js";

/** A renewed session can expire again before a request that waited behind others arrives. */
const SIGN_INS_MAX = 3;
/** How often a request may fail, while its server answers others, before its content is taken to be the cause. */
const UNEXPLAINED_FAILURES_MAX = 5;
const LONG_OUTAGE_MS = 1000;
/** A mirror hears from even an idle source more often than this. */
const QUIET_MS_MAX = 15_000;

export type Side = "source" | "target";

export interface PeerSettings {
  readonly side: Side;
  /** Has no credentials, so it is safe to print. */
  readonly url: string;
  readonly client: Client;
  readonly signIn: SignIn;
  readonly isShardfeed: boolean;
  /** As listed by the server's `GET /`. */
  readonly features: readonly string[];
  /** How long an outage may last. Undefined means the usual time. */
  readonly retrySeconds: number | undefined;
  readonly warn: (message: string) => void;
  readonly signal: AbortSignal;
}

export class Peer {
  /** Counts the outages that were long enough for the server to have been restored from a backup. */
  longOutages = 0;
  #answeredAtMs = performance.now();
  #failedAtMs: number | undefined;
  #isFailing = false;

  constructor(readonly settings: PeerSettings) {}

  /** When the server last answered, if a request has failed since or it has been silent for too long. */
  get unreachableSinceMs(): number | undefined {
    return this.#isFailing || performance.now() - this.#answeredAtMs > QUIET_MS_MAX ? this.#answeredAtMs : undefined;
  }

  /** Makes one attempt, except that an expired session is renewed. */
  async open(method: string, path: string, parts: RequestParts = {}): Promise<IncomingMessage> {
    const { client, signIn, signal } = this.settings;
    for (let attempt = 1; ; attempt++) {
      const proof = await signIn.headers();
      try {
        return await client.open(method, path, { signal, ...parts, headers: { ...parts.headers, ...proof } });
      } catch (error) {
        const mayBeExpired = hasStatus(error, 401, 403) && attempt < SIGN_INS_MAX;
        if (!mayBeExpired || !(await signIn.refused(proof, error.status))) throw error;
      }
    }
  }

  /** Makes one attempt. CouchDB ends a body early if it loses a shard, so broken JSON counts as an outage. */
  async read<T>(response: IncomingMessage): Promise<{ readonly text: string; readonly body: T }> {
    const text = await this.settings.client.read(response);
    const body = parseJson(text);
    if (body === undefined) throw this.brokenAnswer();
    return { text, body: body as T };
  }

  brokenAnswer(): CommandError {
    return new CommandError(EXIT.unavailable, `The answer of ${this.settings.url} is cut short, or is not CouchDB's.`);
  }

  async jsonOnce<T>(method: string, path: string, parts?: RequestParts): Promise<T> {
    return (await this.read<T>(await this.open(method, path, parts))).body;
  }

  json<T>(method: string, path: string, parts?: RequestParts): Promise<T> {
    return this.retry(() => this.jsonOnce<T>(method, path, parts));
  }

  /** Repeats `attempt` while the server is unavailable. See `retries` for `probePath`. */
  async retry<T>(attempt: () => Promise<T>, probePath?: string): Promise<T> {
    const retries = this.retries(probePath);
    for (;;) {
      try {
        const result = await attempt();
        this.#answered();
        return result;
      } catch (error) {
        await retries(error);
      }
    }
  }

  /**
   * Makes the function that waits before the next attempt of one request, or throws if none should follow.
   *
   * A 500 or a broken connection may be an outage, or may be caused by a document in the request. With `probePath`,
   * that path is read after each such failure. If it keeps answering, the failure is thrown as a 400.
   */
  retries(probePath?: string): (error: unknown) => Promise<void> {
    const { side, retrySeconds, warn, signal } = this.settings;
    const budget = createRetryBudget(retrySeconds, warn);
    budget.succeeded();
    let unexplained = 0;
    return async (error) => {
      signal.throwIfAborted();
      const isServerError = error instanceof HttpError && (error.status >= 500 || error.status === 408);
      if (hasStatus(error, 501) || !(isServerError || isUnavailable(error) || hasStatus(error, 429))) throw error;
      const { message } = error as Error;
      const isUnexplained = !(error instanceof HttpError) || error.status === 500;
      if (probePath && isUnexplained && (await this.#answers(probePath)) && ++unexplained >= UNEXPLAINED_FAILURES_MAX) {
        throw new HttpError(400, "unknown_error", `The ${side} fails on it again and again: ${message}`);
      }
      this.#isFailing = true;
      if (!hasStatus(error, 429)) this.#failedAtMs ??= performance.now();
      const retryAfterMs = error instanceof HttpError ? error.retryAfterMs : undefined;
      await budget.waitToRetry(new HttpError(503, "", `The ${side} is unavailable. ${message}`, retryAfterMs), signal);
    };
  }

  /** Whether a client without credentials may read `path`. */
  isPublic(path: string): Promise<boolean> {
    const { client, signal } = this.settings;
    return this.retry(() =>
      client.open("GET", path, { signal }).then(
        (response) => client.read(response).then(() => true),
        (error) => (hasStatus(error, 401, 403, 404) ? false : Promise.reject(error)),
      ),
    );
  }

  #answered(): void {
    this.#answeredAtMs = performance.now();
    if (this.#answeredAtMs - (this.#failedAtMs ?? this.#answeredAtMs) >= LONG_OUTAGE_MS) this.longOutages++;
    this.#isFailing = false;
    this.#failedAtMs = undefined;
  }

  #answers(path: string): Promise<boolean> {
    return this.jsonOnce("GET", path).then(
      () => true,
      () => false,
    );
  }
}

/** Whether the server refused a request because of a document in it, so that the others may still pass. */
export function isDocumentError(error: unknown): error is HttpError {
  return hasStatus(error, 400, 409, 412, 413, 414, 415, 417, 422, 431);
}
