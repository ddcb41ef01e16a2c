/** Writing responses: whole, or as a stream that goes at the client's pace. */
import type { OutgoingHttpHeaders, ServerResponse } from "node:http";
import type { Writable } from "node:stream";
import type { Env } from "@shardfeed/core";
import { COMPRESSED_LENGTH_MIN, sendCompressed, startCompressed, wantsGzip } from "./compression.js";
import { holdOf, ownTurn } from "./intake.js";

export const JSON_TYPE = "application/json";

/** A client that takes nothing for this long is cut off, so that it cannot hold a feed for ever. */
const STALL_TIMEOUT_MS = 10 * 60_000;
/** Small pieces are gathered up to this length, so that each costs no write of its own. */
const GATHERED_LENGTH_MIN = 32 * 1024;
/** Longer text is written in pieces, since the socket makes a copy of each, and keeps it until the client has it all. */
const PIECE_LENGTH_MAX = 512 * 1024;
/** After a piece this long, other requests get a turn. */
const TURN_LENGTH_MIN = 16 * 1024;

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
  // The answer to a write is mostly hashes, which hardly shrink.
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

/** A 200 whose headers go out with its first text, so that a failure before then still gets its own status. */
export class ReplyStream {
  readonly #res: ServerResponse;
  readonly #env: Env;
  readonly #headers: OutgoingHttpHeaders;
  #status = 200;
  #compressible = false;
  #gathered = "";
  #sink: Writable | undefined;

  constructor(res: ServerResponse, env: Env, headers?: OutgoingHttpHeaders) {
    this.#res = res;
    this.#env = env;
    this.#headers = jsonHeaders(headers);
  }

  /** Lets a long body be compressed. Not for a live feed, whose rows a proxy or a client might then hold back. */
  compressible(): this {
    this.#compressible = true;
    return this;
  }

  partial(): this {
    this.#status = 206;
    return this;
  }

  /** Whether nobody is left to read: the client has gone, or asked only for the headers and has them. */
  get abandoned(): boolean {
    return this.#res.destroyed || (this.#res.headersSent && this.#res.req.method === "HEAD");
  }

  /** Sends at once. Resolves once the client can take more, or has gone. */
  async write(piece: string | Uint8Array): Promise<void> {
    const sink = this.#started(true);
    if (this.#gathered) sink.write(this.#takeGathered());
    let rest = piece;
    do {
      const end = typeof rest === "string" ? pieceEnd(rest) : rest.length;
      const isWhole = end === rest.length;
      if (!sink.write(isWhole ? rest : rest.slice(0, end)) && !this.abandoned) await this.#drained(sink);
      if (end >= TURN_LENGTH_MIN) await ownTurn(this.#res.req);
      rest = isWhole ? "" : rest.slice(end);
    } while (rest.length > 0 && !this.abandoned);
  }

  /** As `write`, but may keep the text until there is more. */
  add(text: string): Promise<void> | undefined {
    this.#gathered += text;
    return this.#gathered.length < GATHERED_LENGTH_MIN ? undefined : this.write(this.#takeGathered());
  }

  end(text: string): void {
    const rest = this.#takeGathered() + text;
    holdOf(this.#res.req).account?.sentRest(rest.length, this.#env.now());
    const whole = !this.#sink && this.#compressible && rest.length >= COMPRESSED_LENGTH_MIN;
    if (whole && wantsGzip(this.#res)) sendCompressed(this.#res, this.#headers, rest);
    else this.#started(false).end(rest);
  }

  #takeGathered(): string {
    const text = this.#gathered;
    this.#gathered = "";
    return text;
  }

  #started(long: boolean): Writable {
    this.#sink ??=
      long && this.#compressible && wantsGzip(this.#res)
        ? startCompressed(this.#res, this.#headers)
        : this.#res.writeHead(this.#status, this.#headers);
    return this.#sink;
  }

  #drained(sink: Writable): Promise<void> {
    const res = this.#res;
    const { account } = holdOf(res.req);
    if (account) account.stalledAt = this.#env.now();
    return new Promise((resolve) => {
      const finish = (): void => {
        if (account) account.stalledAt = Number.POSITIVE_INFINITY;
        cancel();
        sink.off("drain", finish);
        res.off("close", finish);
        resolve();
      };
      const cancel = this.#env.after(STALL_TIMEOUT_MS, () => {
        res.destroy();
        finish();
      });
      sink.on("drain", finish);
      res.on("close", finish);
    });
  }
}
