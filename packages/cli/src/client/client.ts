/**
 * The HTTP client of the commands that talk to a running server. It does not use `fetch`, which refuses some ports and
 * times out on a quiet feed.
 */
import type { IncomingMessage, OutgoingHttpHeaders, RequestOptions } from "node:http";
import { pipeline } from "node:stream/promises";
import { type Fetch, refusalOf, type ShardfeedError } from "@shardfeed/client";
import { messageOf } from "@shardfeed/core/basics";
import { CommandError, EXIT } from "../terminal/exit.js";
import { parseJson } from "./parse-json.js";

const SILENCE_MS_MAX = 60_000;
const ANSWER_BYTES_MAX = 256 * 1024 * 1024;

export interface Server {
  /** Has no credentials or trailing slash, so it is safe to print. */
  readonly url: string;
  /** `user:password`. */
  readonly auth?: string | undefined;
  /** Added to the reason of a 401, to tell the user how to give credentials. */
  readonly authAdvice?: string | undefined;
  /** The certificates to trust in place of Node's own. */
  readonly ca: string | undefined;
}

export interface RequestParts {
  readonly query?: Readonly<Record<string, string>>;
  /** Sent as JSON. A string or a Buffer is sent as it is. */
  readonly body?: object | string | undefined;
  /** Makes a body in pieces. `headers` must give its type and length. */
  readonly stream?: () => AsyncIterable<Uint8Array> | Iterable<Uint8Array>;
  readonly headers?: OutgoingHttpHeaders | undefined;
  /** How long the server may stay silent before the request fails. 0 means no limit. */
  readonly silenceMs?: number;
  readonly signal?: AbortSignal;
}

/** The server answered with an error. `code` is CouchDB's `error`. */
export class HttpError extends CommandError {
  constructor(
    readonly status: number,
    readonly code: string,
    message: string,
    /** How long the server asked to be left alone. */
    readonly retryAfterMs?: number,
  ) {
    super(status === 502 || status === 503 || status === 504 ? EXIT.unavailable : EXIT.failed, message);
  }

  override get transient(): boolean {
    return super.transient || this.status === 429;
  }
}

/** Whether the same request may succeed later. */
export function isUnavailable(error: unknown): error is CommandError {
  return error instanceof CommandError && error.exitCode === EXIT.unavailable;
}

/** Whether the server answered with an error that a retry would get again. */
export function isRefusal(error: unknown): error is HttpError {
  return error instanceof HttpError && error.exitCode !== EXIT.unavailable;
}

export function hasStatus(error: unknown, ...statuses: number[]): error is HttpError {
  return error instanceof HttpError && statuses.includes(error.status);
}

export function databasePath(db: string): string {
  return `/${encodeURIComponent(db)}`;
}

/** Yields a response's text as it arrives. A broken connection counts as the server being unavailable. */
export function readText(response: IncomingMessage): AsyncGenerator<string> {
  return readChunks<string>(response.setEncoding("utf8"));
}

export async function* readChunks<Chunk = Buffer>(response: IncomingMessage): AsyncGenerator<Chunk> {
  try {
    yield* response as AsyncIterable<Chunk>;
  } catch (error) {
    throw new CommandError(EXIT.unavailable, `The connection broke: ${messageOf(error)}.`);
  }
}

/** The client never retries, and every failure is a `CommandError`. */
export class Client {
  constructor(private readonly server: Server) {}

  /** Resolves with a successful response as soon as its headers arrive. The parts of `path` must be encoded. */
  async open(method: string, path: string, parts: RequestParts = {}): Promise<IncomingMessage> {
    const response = await this.#send(method, path, parts).catch((error) => this.#throwNoAnswer(error));
    const status = response.statusCode ?? 0;
    if (status >= 200 && status < 300) return response;
    const refusal = refusalOf(this.server.url, status, await this.read(response), response.headers["retry-after"]);
    throw new HttpError(status, refusal.code, withAdvice(this.server, refusal), refusal.retryAfterMs);
  }

  /** Stands in for `fetch` in the typed client, which sets the deadlines and explains the failures. */
  readonly fetch: Fetch = async (url, { method, ...parts }) => {
    const response = await this.#send(method, url.slice(this.server.url.length), { ...parts, silenceMs: 0 });
    const chunks: AsyncIterator<Buffer> = response[Symbol.asyncIterator]();
    const read = (): Promise<{ done: boolean; value: Buffer }> =>
      chunks.next().then(({ done = false, value }) => ({ done, value }));
    return {
      status: response.statusCode ?? 0,
      headers: { get: (name) => response.headers[name]?.toString() ?? null },
      body: { getReader: () => ({ read }) },
    };
  };

  /** The body of a successful response, which is trusted to have the shape `T`. */
  async json<T>(method: string, path: string, parts?: RequestParts): Promise<T> {
    const body = parseJson(await this.read(await this.open(method, path, parts)));
    if (body !== undefined) return body as T;
    throw new CommandError(EXIT.failed, `${this.server.url} did not answer in JSON. Is it Shardfeed?`);
  }

  async #send(method: string, path: string, parts: RequestParts): Promise<IncomingMessage> {
    const { query, body, stream, headers, silenceMs = SILENCE_MS_MAX, signal } = parts;
    const { auth, ca } = this.server;
    const url = new URL(this.server.url);
    const search = new URLSearchParams(query).toString();
    const { request } = url.protocol === "https:" ? await import("node:https") : await import("node:http");
    const options: RequestOptions = {
      method,
      // The path is not parsed as a URL, which would resolve an id or an attachment named "..".
      path: url.pathname.replace(/\/$/, "") + path + (search && `?${search}`),
      headers: {
        accept: "application/json",
        ...(method !== "GET" && { "content-type": "application/json" }),
        ...headers,
      },
      timeout: silenceMs,
      ...(auth && { auth }),
      ...(ca && { ca }),
      ...(signal && { signal }),
    };
    return new Promise((resolve, reject) => {
      const outgoing = request(url, options, resolve).on("error", reject);
      if (silenceMs > 0) outgoing.on("timeout", () => outgoing.destroy(new Error(`silent for ${silenceMs / 1000} s`)));
      if (stream) pipeline(stream, outgoing).catch(reject);
      else outgoing.end(typeof body === "object" && !Buffer.isBuffer(body) ? JSON.stringify(body) : body);
      // After an early refusal Node never asks for the rest of a body in pieces, and the connection would stay open.
      outgoing.on("response", (response) => response.on("end", () => outgoing.writableEnded || outgoing.destroy()));
    });
  }

  async read(response: IncomingMessage): Promise<string> {
    const chunks: Buffer[] = [];
    let bytes = 0;
    try {
      for await (const chunk of response as AsyncIterable<Buffer>) {
        bytes += chunk.length;
        if (bytes > ANSWER_BYTES_MAX) throw new Error(`its answer is longer than ${ANSWER_BYTES_MAX} bytes`);
        chunks.push(chunk);
      }
    } catch (error) {
      this.#throwNoAnswer(error);
    }
    return Buffer.concat(chunks).toString();
  }

  #throwNoAnswer(error: unknown): never {
    // When a host name has several addresses and all of them fail, the error has a code but no message.
    const cause = messageOf(error) || (error as NodeJS.ErrnoException).code;
    throw new CommandError(EXIT.unavailable, `No answer from ${this.server.url}: ${cause}.`);
  }
}

/** Adds what the user of a command can do about an error. */
export function withAdvice({ url, authAdvice }: Server, { code, status, message }: ShardfeedError): string {
  // If the URL names a database, the server reads the rest of every path as a document id.
  if (code === "illegal_docid" && new URL(url).pathname !== "/")
    return `${message} The URL must be the server's, without a database.`;
  return status === 401 && code && authAdvice ? `${message} ${authAdvice}` : message;
}
