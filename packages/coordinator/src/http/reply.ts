/** Writing responses: whole, or as a stream that goes at the client's pace. */
import type { OutgoingHttpHeaders, ServerResponse } from "node:http";
import type { Env } from "@shardfeed/core";

export const JSON_TYPE = "application/json";

/** A client that takes nothing for this long is cut off, so that it cannot hold a feed for ever. */
const STALL_TIMEOUT_MS = 10 * 60_000;

function jsonHeaders(more: OutgoingHttpHeaders | undefined): OutgoingHttpHeaders {
  return {
    "Content-Type": JSON_TYPE,
    "Cache-Control": "must-revalidate",
    "X-Content-Type-Options": "nosniff",
    ...more,
  };
}

export function sendJson(res: ServerResponse, status: number, body: unknown, headers?: OutgoingHttpHeaders): void {
  sendJsonText(res, status, JSON.stringify(body), headers);
}

export function sendJsonText(res: ServerResponse, status: number, json: string, more?: OutgoingHttpHeaders): void {
  const text = `${json}\n`;
  const headers = jsonHeaders(more);
  headers["Content-Length"] = Buffer.byteLength(text);
  res.writeHead(status, headers).end(text);
}

/** A 200 whose headers go out with its first text, so that a failure before then still gets its own status. */
export class ReplyStream {
  readonly #res: ServerResponse;
  readonly #env: Env;
  readonly #headers: OutgoingHttpHeaders;

  constructor(res: ServerResponse, env: Env, headers?: OutgoingHttpHeaders) {
    this.#res = res;
    this.#env = env;
    this.#headers = jsonHeaders(headers);
  }

  /** Whether nobody is left to read: the client has gone, or asked only for the headers and has them. */
  get abandoned(): boolean {
    return this.#res.destroyed || (this.#res.headersSent && this.#res.req.method === "HEAD");
  }

  /** Resolves once the client can take more, or has gone. */
  async write(text: string): Promise<void> {
    if (!this.#started().write(text) && !this.abandoned) await this.#drained();
  }

  end(text: string): void {
    this.#started().end(text);
  }

  #started(): ServerResponse {
    return this.#res.headersSent ? this.#res : this.#res.writeHead(200, this.#headers);
  }

  #drained(): Promise<void> {
    const res = this.#res;
    return new Promise((resolve) => {
      const finish = (): void => {
        cancel();
        res.off("drain", finish).off("close", finish);
        resolve();
      };
      const cancel = this.#env.after(STALL_TIMEOUT_MS, () => {
        res.destroy();
        finish();
      });
      res.on("drain", finish).on("close", finish);
    });
  }
}
