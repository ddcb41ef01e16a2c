/** Compresses responses with gzip, at its fastest level. */
import type { OutgoingHttpHeaders, ServerResponse } from "node:http";
import type { Writable } from "node:stream";
import { constants, createGzip, gzipSync } from "node:zlib";
import { LIMITS } from "@shardfeed/core";
import type { Request } from "express";
import { reservationOf } from "./intake.js";

/** A shorter body costs more to compress than to send. */
export const COMPRESSED_LENGTH_MIN = 8 * 1024;
const SYNC_LENGTH_MAX = 64 * 1024;

const GZIP_OPTIONS = {
  level: constants.Z_BEST_SPEED,
  // Each write is flushed, so no row waits in the compressor for the next.
  flush: constants.Z_SYNC_FLUSH,
  chunkSize: 64 * 1024,
  // A large buffer lets the next piece be prepared while the last is being compressed.
  writableHighWaterMark: 512 * 1024,
};

export function wantsGzip(res: ServerResponse): boolean {
  res.appendHeader("Vary", "Accept-Encoding");
  const req = res.req as Request;
  return req.method !== "HEAD" && req.acceptsEncodings("gzip", "identity") === "gzip";
}

/** Begins a 200 and returns the stream for its body. If too many are being compressed already, this one is not. */
export function startCompressed(res: ServerResponse, headers: OutgoingHttpHeaders): Writable {
  const { intake } = reservationOf(res.req);
  // A pipelined response has no socket yet and may never emit `close`, which would leak its place in the count.
  if (res.destroyed || !res.socket || intake.compressions >= LIMITS.compressionsMax) return res.writeHead(200, headers);
  res.writeHead(200, { ...headers, "Content-Encoding": "gzip" });
  intake.compressions++;
  const gzip = createGzip(GZIP_OPTIONS);
  gzip.on("error", () => res.destroy()).pipe(res);
  res.once("close", () => {
    intake.compressions--;
    gzip.destroy();
  });
  return gzip;
}

/** Sends a whole 200. A short body is compressed synchronously, which costs less than a stream on the thread pool. */
export function sendCompressed(res: ServerResponse, headers: OutgoingHttpHeaders, text: string): void {
  if (text.length > SYNC_LENGTH_MAX) {
    startCompressed(res, headers).end(text);
    return;
  }
  const body = gzipSync(text, { level: constants.Z_BEST_SPEED });
  res.writeHead(200, { ...headers, "Content-Encoding": "gzip", "Content-Length": body.length }).end(body);
}
