/** HTTP for the commands that talk to a running server. Not `fetch`, which refuses some ports and cuts quiet feeds. */
import type { IncomingMessage, RequestOptions } from "node:http";
import { excerpt, messageOf } from "@shardfeed/core";
import { CommandError, EXIT } from "../terminal/exit.js";
import { parseJson } from "./parse-json.js";

const SILENCE_MS_MAX = 60_000;
const ANSWER_BYTES_MAX = 256 * 1024 * 1024;

export interface Server {
  /** Without credentials or a trailing slash, and so fit to print. */
  readonly url: string;
  /** `user:password`. */
  readonly auth: string | undefined;
  /** Certificates to trust in place of the system's. */
  readonly ca: string | undefined;
}

export interface RequestParts {
  readonly query?: Readonly<Record<string, string>>;
  /** Sent as JSON. A string is taken to be JSON already. */
  readonly body?: object | string;
  /** How long the server may say nothing. 0 for ever. */
  readonly silenceMs?: number;
  readonly signal?: AbortSignal;
}

/** The server answered with an error. `code` is CouchDB's `error`. */
export class Refused extends CommandError {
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

/** Never retries. Every failure is a `CommandError`. */
export class Client {
  readonly url: string;
  readonly #server: Server;

  constructor(server: Server) {
    this.url = server.url;
    this.#server = server;
  }

  /** Resolves with a successful response as soon as its headers arrive. The parts of `path` must be encoded. */
  async open(method: string, path: string, parts: RequestParts = {}): Promise<IncomingMessage> {
    const response = await this.#send(method, path, parts).catch((error) => this.#lost(error));
    const status = response.statusCode ?? 0;
    if (status >= 200 && status < 300) return response;
    throw this.#refusal(status, await this.#read(response));
  }

  /** The body of a successful response, which is trusted to have the shape `T`. */
  async json<T>(method: string, path: string, parts?: RequestParts): Promise<T> {
    const body = parseJson(await this.#read(await this.open(method, path, parts)));
    if (body === undefined) throw new CommandError(EXIT.failed, `${this.url} did not answer in JSON. Is it Shardfeed?`);
    return body as T;
  }

  async #send(method: string, path: string, parts: RequestParts): Promise<IncomingMessage> {
    const { query, body, silenceMs = SILENCE_MS_MAX, signal } = parts;
    const { auth, ca } = this.#server;
    const url = new URL(this.url + path);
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
      this.#lost(error);
    }
    return Buffer.concat(chunks).toString();
  }

  #lost(error: unknown): never {
    // The error for a name with several addresses has a code, and no message.
    const cause = messageOf(error) || (error as NodeJS.ErrnoException).code;
    throw new CommandError(EXIT.unavailable, `No answer from ${this.url}: ${cause}.`);
  }

  #refusal(status: number, text: string): Refused {
    const { error, reason } = (parseJson(text) ?? {}) as { error?: unknown; reason?: unknown };
    if (typeof error !== "string" || typeof reason !== "string")
      return new Refused(status, "", `${this.url} answered ${status}: ${JSON.stringify(excerpt(text))}`);
    // Under a database's URL, every route is taken for a document.
    if (error === "illegal_docid" && new URL(this.url).pathname !== "/")
      return new Refused(status, error, `${reason} The URL must be the server's, without a database.`);
    const advice = status === 401 && !this.#server.auth ? " Set SHARDFEED_ADMIN, or put user:password in the URL." : "";
    return new Refused(status, error, reason + advice);
  }
}
