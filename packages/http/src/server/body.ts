/** Reads request bodies. It enforces a minimum speed, and a maximum size both before and after gunzip. */
import type { IncomingMessage } from "node:http";
import type { Readable } from "node:stream";
import { createGunzip } from "node:zlib";
import { ApiError, decodeJsonBytes, excerpt, LIMITS, messageOf } from "@shardfeed/core";
import { reauthorize } from "./authorize.js";
import type { Call } from "./call.js";
import { type Reservation, reservationOf } from "./intake.js";

const GUNZIP_CHUNK_BYTES = 64 * 1024;

export function mediaTypeOf(req: IncomingMessage): string {
  const [type = ""] = (req.headers["content-type"] ?? "").split(";", 1);
  return type.trim().toLowerCase();
}

/** The body as text, whatever its Content-Type, because `curl -d` labels everything as a form. */
export async function readText(call: Call, bytesMax?: number): Promise<string> {
  return decodeJsonBytes(await readBytes(call, bytesMax));
}

/** The body of a POST, which must be labelled as JSON: any web page can POST other types without a CORS preflight. */
export function readPosted(call: Call): Promise<string> {
  checkJsonType(call.req);
  return readText(call);
}

/** The options in the body of a POST that only reads. A GET, or an empty body, gives an empty object. */
export async function readPostedOptions(call: Call): Promise<string> {
  const text = call.req.method === "POST" ? await readText(call) : "";
  if (text === "") return "{}";
  checkJsonType(call.req);
  return text;
}

export function checkJsonType(req: IncomingMessage): void {
  if (mediaTypeOf(req) !== "application/json") {
    throw new ApiError("bad_content_type", "Content-Type must be application/json");
  }
}

/** Every body is read here. A client can delay its body, so the request is authorized again once that has arrived. */
export async function readBytes(call: Call, bytesMax: number = LIMITS.requestBytesMax): Promise<Buffer> {
  const bytes = await receiveDecoded(call.req, bytesMax);
  const authorizing = reauthorize(call);
  if (authorizing) await authorizing;
  return bytes;
}

function receiveDecoded(req: IncomingMessage, bytesMax: number): Promise<Buffer> {
  const encoding = req.headers["content-encoding"]?.toLowerCase() || "identity";
  if (encoding === "identity") return receive(req, bytesMax);
  if (encoding === "gzip") return receiveGzip(req, bytesMax);
  throw new ApiError("bad_content_type", `Content-Encoding must be gzip or identity, not '${excerpt(encoding)}'.`);
}

async function receiveGzip(req: IncomingMessage, bytesMax: number): Promise<Buffer> {
  const packed = await receive(req, bytesMax);
  if (packed.length === 0) return packed;
  const unpacked = createGunzip({ chunkSize: GUNZIP_CHUNK_BYTES }).end(packed);
  const invalid = (error: unknown): ApiError =>
    new ApiError("bad_request", `The body is not valid gzip: ${messageOf(error)}.`);
  return collect(unpacked, reservationOf(req), bytesMax, invalid).finally(() => unpacked.destroy());
}

/** The rest of a refused body is discarded as it arrives. Closing at once could keep the error from the client. */
function receive(req: IncomingMessage, bytesMax: number): Promise<Buffer> {
  if (Number(req.headers["content-length"]) > bytesMax) throw tooLarge(bytesMax);
  if (req.destroyed) throw closedEarly();
  return collect(req, reservationOf(req), bytesMax, closedEarly, !req.complete);
}

/** Charges bytes to `hold` as they arrive, so that a large Content-Length alone reserves no memory. */
function collect(
  source: Readable,
  hold: Reservation,
  bytesMax: number,
  toError: (error: unknown) => ApiError,
  checksSpeed = false,
): Promise<Buffer> {
  return new Promise((resolve, reject) => {
    const chunks: Buffer[] = [];
    let bytes = 0;
    let cancel: (() => void) | undefined;
    // The error and end listeners stay attached, so the array is emptied to let the body be garbage-collected.
    const stop = (): Buffer[] => {
      cancel?.();
      source.off("data", take);
      return chunks.splice(0);
    };
    const fail = (error: unknown): void => {
      stop();
      reject(error);
    };
    const take = (chunk: Buffer): void => {
      bytes += chunk.length;
      try {
        if (bytes > bytesMax) throw tooLarge(bytesMax);
        hold.take(chunk.length);
        chunks.push(chunk);
      } catch (error) {
        fail(error);
      }
    };
    const checkSpeed = (): void => {
      const due = bytes + LIMITS.bodyStepBytesMin;
      cancel = hold.intake.env.after(LIMITS.bodyStepMs, () => (bytes < due ? fail(tooSlow()) : checkSpeed()));
    };
    if (checksSpeed) checkSpeed();
    source.on("data", take);
    source.on("error", (error) => fail(toError(error)));
    source.on("end", () => {
      const all = stop();
      resolve(all.length === 1 ? (all[0] as Buffer) : Buffer.concat(all));
    });
  });
}

function closedEarly(): ApiError {
  return new ApiError("bad_request", "The connection closed before the body's end.");
}

function tooSlow(): ApiError {
  const speed = `${LIMITS.bodyStepBytesMin} bytes in ${LIMITS.bodyStepMs / 1000} s`;
  return new ApiError("request_timeout", `A request body must arrive at no less than ${speed}.`);
}

function tooLarge(bytesMax: number): ApiError {
  return new ApiError("too_large", `A request body may have at most ${bytesMax} bytes.`);
}
