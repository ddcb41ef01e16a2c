/**
 * The HTTP client of the commands that talk to a running server. It does not use `fetch`, which refuses some ports and
 * times out on a quiet feed.
 */
import type { IncomingMessage, RequestOptions } from "node:http";
import { excerpt, messageOf } from "@shardfeed/core";
import { CommandError, EXIT } from "../terminal/exit.js";
import { parseJson } from "./parse-json.js";

const SILENCE_MS_MAX = 60_000;
const ANSWER_BYTES_MAX = 256 * 1024 * 1024;

export interface Server {
  /** Has no credentials or trailing slash, so it is safe to print. */
  readonly url: string;
  /** `user:password`. */
  readonly auth: string | undefined;
  /** The certificates to trust in place of the system's. */
  readonly ca: string | undefined;
}

export interface RequestParts {
  readonly query?: Readonly<Record<string, string>>;
  /** Sent as JSON. A string is taken to be JSON already. */
  readonly body?: object | string;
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
  ) {
    super(status === 502 || status === 503 || status === 504 ? EXIT.unavailable : EXIT.failed, message);
  }
}

/** Whether the same request may succeed later. */
export function isUnavailable(error: unknown): error is CommandError {
  return error instanceof CommandError && error.exitCode === EXIT.unavailable;
}

export function hasStatus(error: unknown, ...statuses: number[]): error is HttpError {
  return error instanceof HttpError && statuses.includes(error.status);
}

export function databasePath(db: string): string {
  return `/${encodeURIComponent(db)}`;
}

/** Yields a response's text as it arrives. A broken connection counts as the server being unavailable. */
export async function* readText(response: IncomingMessage): AsyncGenerator<string> {
  try {
    yield* response.setEncoding("utf8") as AsyncIterable<string>;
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
    throw this.#toHttpError(status, await this.#read(response));
  }

  /** The body of a successful response, which is trusted to have the shape `T`. */
  async json<T>(method: string, path: string, parts?: RequestParts): Promise<T> {
    const body = parseJson(await this.#read(await this.open(method, path, parts)));
    if (body !== undefined) return body as T;
    throw new CommandError(EXIT.failed, `${this.server.url} did not answer in JSON. Is it Shardfeed?`);
  }

  async #send(method: string, path: string, parts: RequestParts): Promise<IncomingMessage> {
    const { query, body, silenceMs = SILENCE_MS_MAX, signal } = parts;
    const { auth, ca } = this.server;
    const url = new URL(this.server.url + path);
    url.search = new URLSearchParams(query).toString();
    const { request } = url.protocol === "https:" ? await import("node:https") : await import("node:http");
    const options: RequestOptions = {
      method,
      headers: { accept: "application/json", ...(method !== "GET" && { "content-type": "application/json" }) },
      timeout: silenceMs,
      ...(auth && { auth }),
      ...(ca && { ca }),
      ...(signal && { signal }),
    };
    return new Promise((resolve, reject) => {
      const outgoing = request(url, options, resolve).on("error", reject);
      if (silenceMs > 0) outgoing.on("timeout", () => outgoing.destroy(new Error(`silent for ${silenceMs / 1000} s`)));
      outgoing.end(typeof body === "object" ? JSON.stringify(body) : body);
    });
  }

  async #read(response: IncomingMessage): Promise<string> {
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

  #toHttpError(status: number, text: string): HttpError {
    const { error, reason } = (parseJson(text) ?? {}) as { error?: unknown; reason?: unknown };
    if (typeof error !== "string" || typeof reason !== "string")
      return new HttpError(status, "", `${this.server.url} answered ${status}: ${JSON.stringify(excerpt(text))}`);
    // If the URL names a database, the server reads the rest of every path as a document id.
    if (error === "illegal_docid" && new URL(this.server.url).pathname !== "/")
      return new HttpError(status, error, `${reason} The URL must be the server's, without a database.`);
    const advice = status === 401 && !this.server.auth ? " Set SHARDFEED_ADMIN, or put user:password in the URL." : "";
    return new HttpError(status, error, reason + advice);
  }
}
