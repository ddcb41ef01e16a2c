/** Writes responses: whole, or as a stream with backpressure. */
import type { OutgoingHttpHeaders, ServerResponse } from "node:http";
import type { Writable } from "node:stream";
import type { Env } from "@shardfeed/core";
import { COMPRESSED_LENGTH_MIN, sendCompressed, startCompressed, wantsGzip } from "./compression.js";
import { reservationOf, waitForTurn } from "./intake.js";

export const JSON_TYPE = "application/json";
/** Keeps nginx from buffering a live feed, and other proxies from compressing it. */
export const UNBUFFERED_HEADERS = { "X-Accel-Buffering": "no", "Cache-Control": "no-cache, no-transform" };
export const EVENT_STREAM_HEADERS = { ...UNBUFFERED_HEADERS, "Content-Type": "text/event-stream" };
export const NO_STORE = { "Cache-Control": "no-store" };

/** A client that reads nothing for this long is disconnected, so that it cannot hold a feed open for ever. */
const STALL_TIMEOUT_MS = 10 * 60_000;
/** Small pieces are buffered up to this length, to save writes to the socket. */
const BUFFERED_LENGTH_MIN = 32 * 1024;
/** Longer text is written in pieces, because the socket keeps a copy of each write until all of it is sent. */
const PIECE_LENGTH_MAX = 512 * 1024;
/** After writing a piece this long, the response yields to other requests. */
const TURN_LENGTH_MIN = 16 * 1024;
/** A first piece up to this long is written without waiting for `drain`, so a page's two pieces share a system call. */
const OPENING_LENGTH_MAX = 128 * 1024;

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
  // Only a 200 is compressed. The answer to a write is mostly hashes, which hardly shrink.
  if (status === 200 && text.length >= COMPRESSED_LENGTH_MIN && wantsGzip(res)) {
    sendCompressed(res, headers, text);
    return;
  }
  headers["Content-Length"] = Buffer.byteLength(text);
  res.writeHead(status, headers).end(text);
}

/** Where the first piece of a text ends, which is never between the halves of a surrogate pair. */
function pieceEnd(text: string): number {
  if (text.length <= PIECE_LENGTH_MAX) return text.length;
  return PIECE_LENGTH_MAX - Number((text.codePointAt(PIECE_LENGTH_MAX - 1) as number) > 0xffff);
}

const ASCII_TESTED_LENGTH = { min: 8 * 1024, max: 128 * 1024 };
/** It has room for a character more, so text that is not ASCII never writes exactly as many bytes as it has units. */
const scratch = Buffer.allocUnsafeSlow(ASCII_TESTED_LENGTH.max + 4);

/** Node measures UTF-8 twice before it writes it, each time slowly. One quick trial shows whether Latin-1 will do. */
function encodingOf(piece: string | Uint8Array): BufferEncoding {
  const isTested = piece.length >= ASCII_TESTED_LENGTH.min && piece.length <= ASCII_TESTED_LENGTH.max;
  return isTested && typeof piece === "string" && scratch.write(piece) === piece.length ? "latin1" : "utf8";
}

/** A streamed response. Its headers go out with its first text, so an earlier error can still set its own status. */
export class ReplyStream {
  readonly #headers: OutgoingHttpHeaders;
  #status = 200;
  #compressible = false;
  #buffered = "";
  #sink: Writable | undefined;

  constructor(
    private readonly res: ServerResponse,
    private readonly env: Env,
    headers?: OutgoingHttpHeaders,
  ) {
    this.#headers = jsonHeaders(headers);
  }

  /** Lets a long body be compressed. Not for a live feed, whose rows a proxy or a client might then hold back. */
  compressible(): this {
    this.#compressible = true;
    return this;
  }

  partial(): void {
    this.#status = 206;
  }

  /** Whether nobody is left to read: the client has gone, or asked only for the headers and has them. */
  get abandoned(): boolean {
    return this.res.destroyed || (this.res.headersSent && this.res.req.method === "HEAD");
  }

  /** Sends at once. Resolves once the client can take more or has gone, except for a short first piece. */
  async write(piece: string | Uint8Array): Promise<void> {
    const isOpening = !this.#sink && typeof piece === "string" && piece.length <= OPENING_LENGTH_MAX;
    const sink = this.#start(true);
    if (this.#buffered) sink.write(this.#takeBuffered());
    if (isOpening) return void sink.write(piece, encodingOf(piece));
    let rest = piece;
    do {
      const end = typeof rest === "string" ? pieceEnd(rest) : rest.length;
      const isWhole = end === rest.length;
      const part = isWhole ? rest : rest.slice(0, end);
      if (!sink.write(part, encodingOf(part)) && !this.abandoned) await this.#drained(sink);
      if (end >= TURN_LENGTH_MIN) await waitForTurn(this.res.req);
      rest = isWhole ? "" : rest.slice(end);
    } while (rest.length > 0 && !this.abandoned);
  }

  /** Like `write`, but buffers short text until there is more. */
  add(text: string): Promise<void> | undefined {
    this.#buffered += text;
    return this.#buffered.length < BUFFERED_LENGTH_MIN ? undefined : this.write(this.#takeBuffered());
  }

  end(text: string): void {
    const rest = this.#takeBuffered() + text;
    reservationOf(this.res.req).account?.markFullySent(rest.length, this.env.now());
    const whole = !this.#sink && this.#compressible && rest.length >= COMPRESSED_LENGTH_MIN;
    if (whole && wantsGzip(this.res)) sendCompressed(this.res, this.#headers, rest);
    else this.#start(false).end(rest, encodingOf(rest));
  }

  #takeBuffered(): string {
    const text = this.#buffered;
    this.#buffered = "";
    return text;
  }

  /** Sends the headers unless they have been sent, and returns the stream that takes the body. */
  #start(isLong: boolean): Writable {
    this.#sink ??=
      isLong && this.#compressible && wantsGzip(this.res)
        ? startCompressed(this.res, this.#headers)
        : this.res.writeHead(this.#status, this.#headers);
    return this.#sink;
  }

  /** Waits for the client to read. Meanwhile the read budget sees the response as stalled, and may disconnect it. */
  #drained(sink: Writable): Promise<void> {
    const res = this.res;
    const { account } = reservationOf(res.req);
    if (account) account.stalledAt = this.env.now();
    return new Promise((resolve) => {
      const finish = (): void => {
        if (account) account.stalledAt = Number.POSITIVE_INFINITY;
        cancel();
        sink.off("drain", finish);
        res.off("close", finish);
        resolve();
      };
      const cancel = this.env.after(STALL_TIMEOUT_MS, () => {
        res.destroy();
        finish();
      });
      sink.on("drain", finish);
      res.on("close", finish);
    });
  }
}
