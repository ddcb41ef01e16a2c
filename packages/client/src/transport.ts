/** Makes single requests with `fetch`. It repeats one only with a new token, and every failure is a `ShardfeedError`. */
import { BearerToken, checkedToken, type TokenSource } from "./bearer.js";
import { messageOf, refusalOf, ShardfeedError, unavailable } from "./errors.js";
import { parseJson } from "./text.js";

const SILENCE_MS_MAX = 60_000;
/** The token that replaces a refused one may be about to expire itself, so one renewal is not always enough. */
const RENEWALS_MAX = 2;
const ANSWER_LENGTH_MAX = 256 * 1024 * 1024;

/** The part of `Response` that the client uses. */
export interface FetchResponse {
  readonly status: number;
  readonly headers: { get(name: string): string | null };
  readonly body: { getReader(): { read(): Promise<{ done: boolean; value?: Uint8Array | undefined }> } } | null;
}

/** The part of `fetch` that the client uses. An abort of `signal` must also end the response's body. */
export type Fetch = (
  url: string,
  init: { method: string; headers: Record<string, string>; body?: string; signal: AbortSignal },
) => Promise<FetchResponse>;

export interface ServerOptions {
  /** Sent with every request. */
  readonly headers?: Readonly<Record<string, string>>;
  /** A bearer token, or a function that is called for the first one and again whenever the server refuses one. */
  readonly token?: string | TokenSource | undefined;
  /** Used in place of the global `fetch`. */
  readonly fetch?: Fetch;
}

interface RequestParts {
  readonly query?: Readonly<Record<string, string>>;
  /** Sent as JSON. A string is sent as it is. */
  readonly body?: object | string;
  /** How long the server may stay silent before the request fails. */
  readonly silenceMs?: number;
  readonly signal?: AbortSignal | undefined;
}

/** A URL parser would resolve "." and "..", and the request would then go to another route. */
export function pathSegment(name: string): string {
  if (/^\.{0,2}$/.test(name)) throw new ShardfeedError("bad_request", `${JSON.stringify(name)} is not a valid name.`);
  return `/${encodeURIComponent(name)}`;
}

export class Transport {
  /** Has no credentials or trailing slash, so it is safe to print. */
  readonly #url: string;
  readonly #headers: Record<string, string> = { accept: "application/json" };
  readonly #fetch: Fetch;
  readonly #bearer: BearerToken | undefined;

  constructor(server: string | URL, { headers = {}, token, fetch: given }: ServerOptions) {
    const url = new URL(server);
    this.#url = url.origin + url.pathname.replace(/\/+$/, "");
    // `fetch` refuses a URL with credentials.
    if (url.username) this.#headers.authorization = basicAuthorization(url);
    for (const [name, value] of Object.entries(headers)) this.#headers[name.toLowerCase()] = value;
    if (token !== undefined && this.#headers.authorization !== undefined) {
      throw new TypeError("Give either `token` or other credentials, not both.");
    }
    if (typeof token === "function") this.#bearer = new BearerToken(token);
    else if (token !== undefined) this.#headers.authorization = `Bearer ${checkedToken(token)}`;
    // A browser's `fetch` throws if it is called as a method of another object.
    this.#fetch = (target, init) => (given ?? fetch)(target, init);
  }

  /** Whether a request that lost its authorization may succeed when it is sent again. */
  get renewsToken(): boolean {
    return this.#bearer !== undefined;
  }

  /** The body of a successful response, which is trusted to have the shape `T`. */
  async json<T>(method: string, path: string, parts?: RequestParts): Promise<T> {
    return this.parse(await this.text(method, path, parts));
  }

  parse<T>(text: string): T {
    const body = parseJson(text);
    if (typeof body === "object" && body !== null) return body as T;
    throw new ShardfeedError("bad_response", `${this.#url} did not answer in JSON. Is it Shardfeed?`);
  }

  async text(method: string, path: string, parts?: RequestParts): Promise<string> {
    return (await this.open(method, path, parts)).text();
  }

  /** Resolves as soon as the headers of a successful response arrive. The caller must read or close it. */
  async open(method: string, path: string, parts: RequestParts = {}): Promise<Exchange> {
    const bearer = this.#bearer;
    if (!bearer) return await this.#send(method, path, parts, this.#headers);
    let token = await bearer.get(parts.signal);
    for (let renewals = 0; ; renewals++) {
      try {
        return await this.#send(method, path, parts, { ...this.#headers, authorization: `Bearer ${token}` });
      } catch (error) {
        if (!(error instanceof ShardfeedError) || error.status !== 401 || renewals === RENEWALS_MAX) throw error;
        bearer.refused(token);
        const renewed = await bearer.get(parts.signal);
        if (renewed === token) throw error;
        token = renewed;
      }
    }
  }

  async #send(method: string, path: string, parts: RequestParts, common: Record<string, string>): Promise<Exchange> {
    const { query, body, silenceMs = SILENCE_MS_MAX, signal } = parts;
    const url = this.#url + path + (query ? `?${new URLSearchParams(query)}` : "");
    const text = typeof body === "object" ? JSON.stringify(body) : body;
    const headers = { ...common, ...(text !== undefined && { "content-type": "application/json" }) };
    const exchange = new Exchange(silenceMs, signal);
    const send = (signal: AbortSignal): Promise<FetchResponse> =>
      this.#fetch(url, { method, headers, signal, ...(text !== undefined && { body: text }) });
    const status = await exchange.start(send, this.#url);
    if (status >= 200 && status < 300) return exchange;
    throw refusalOf(this.#url, status, await exchange.text(), exchange.header("retry-after"));
  }
}

/** One request and its response. Only the time spent waiting for the server counts as silence. */
export class Exchange {
  readonly #controller = new AbortController();
  readonly #abort = (): void => this.#controller.abort();
  #response: FetchResponse | undefined;

  constructor(
    private readonly silenceMs: number,
    private readonly signal: AbortSignal | undefined,
  ) {
    if (signal?.aborted) this.#abort();
    signal?.addEventListener("abort", this.#abort);
  }

  /** Resolves with the status. */
  async start(send: (signal: AbortSignal) => Promise<FetchResponse>, server: string): Promise<number> {
    this.#response = await this.#await(() => send(this.#controller.signal), `No answer from ${server}`);
    return this.#response.status;
  }

  header(name: string): string | null {
    return this.#response?.headers.get(name) ?? null;
  }

  /** Yields the body's text as it arrives. */
  async *chunks(): AsyncGenerator<string> {
    const reader = this.#response?.body?.getReader();
    const decoder = new TextDecoder();
    while (reader) {
      const { done, value } = await this.#await(() => reader.read(), "The connection broke");
      if (done) break;
      yield decoder.decode(value, { stream: true });
    }
    this.signal?.removeEventListener("abort", this.#abort);
  }

  async text(): Promise<string> {
    let text = "";
    for await (const chunk of this.chunks()) {
      text += chunk;
      if (text.length <= ANSWER_LENGTH_MAX) continue;
      this.close();
      throw new ShardfeedError("bad_response", `The answer is longer than ${ANSWER_LENGTH_MAX} characters.`);
    }
    return text;
  }

  close(): void {
    this.signal?.removeEventListener("abort", this.#abort);
    this.#abort();
  }

  async #await<T>(step: () => Promise<T>, failure: string): Promise<T> {
    let silence: string | undefined;
    const timer = setTimeout(() => {
      silence = `silent for ${this.silenceMs / 1000} s`;
      this.#abort();
    }, this.silenceMs);
    try {
      return await step();
    } catch (error) {
      this.close();
      throw unavailable(`${failure}: ${silence ?? causeOf(error)}.`, error);
    } finally {
      clearTimeout(timer);
    }
  }
}

/** Node's `fetch` says only "fetch failed". If a host has several addresses, the cause has a code but no message. */
function causeOf(error: unknown): string {
  const cause = (error instanceof TypeError && error.cause) || error;
  return messageOf(cause) || String((cause as { code?: unknown }).code);
}

function basicAuthorization({ username, password }: URL): string {
  const bytes = new TextEncoder().encode(`${decodeURIComponent(username)}:${decodeURIComponent(password)}`);
  return `Basic ${btoa(String.fromCharCode(...bytes))}`;
}
