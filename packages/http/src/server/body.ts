/** Reading request bodies, within the limits on their pace, and on their size both before and after gunzip. */
import type { IncomingMessage } from "node:http";
import type { Readable } from "node:stream";
import { createGunzip } from "node:zlib";
import { ApiError, decodeJsonBytes, excerpt, LIMITS, messageOf } from "@shardfeed/core";
import { readmit } from "../auth/admission.js";
import { type Hold, holdOf } from "./intake.js";
import { callOf } from "./route.js";

const GUNZIP_CHUNK_BYTES = 64 * 1024;

export function mediaTypeOf(req: IncomingMessage): string {
  const [type = ""] = (req.headers["content-type"] ?? "").split(";", 1);
  return type.trim().toLowerCase();
}

/** The body as text, whatever type it claims: `curl -d` calls everything a form. */
export async function readText(req: IncomingMessage, bytesMax?: number): Promise<string> {
  return decodeJsonBytes(await readBytes(req, bytesMax));
}

/** The body of a POST. A web page can POST other types to any server unasked, so those are refused. */
export function readPosted(req: IncomingMessage): Promise<string> {
  checkJsonType(req);
  return readText(req);
}

/** The body of a POST that only reads, where no body means no options. */
export async function readPostedOptions(req: IncomingMessage): Promise<string> {
  const text = req.method === "POST" ? await readText(req) : "";
  if (text === "") return "{}";
  checkJsonType(req);
  return text;
}

export function checkJsonType(req: IncomingMessage): void {
  if (mediaTypeOf(req) !== "application/json") {
    throw new ApiError("bad_content_type", "Content-Type must be application/json");
  }
}

/** Every body is read here. The client chooses when it arrives, so its rights are checked again once it has. */
export async function readBytes(req: IncomingMessage, bytesMax: number = LIMITS.requestBytesMax): Promise<Buffer> {
  const bytes = await receiveDecoded(req, bytesMax);
  const checking = readmit(callOf(req));
  if (checking) await checking;
  return bytes;
}

function receiveDecoded(req: IncomingMessage, bytesMax: number): Promise<Buffer> {
  const encoding = req.headers["content-encoding"]?.toLowerCase() || "identity";
  if (encoding === "identity") return receive(req, bytesMax);
  if (encoding !== "gzip") {
    throw new ApiError("bad_content_type", `Content-Encoding must be gzip or identity, not '${excerpt(encoding)}'.`);
  }
  return receiveGzip(req, bytesMax);
}

async function receiveGzip(req: IncomingMessage, bytesMax: number): Promise<Buffer> {
  const packed = await receive(req, bytesMax);
  if (packed.length === 0) return packed;
  const unpacked = createGunzip({ chunkSize: GUNZIP_CHUNK_BYTES }).end(packed);
  const invalid = (error: unknown): ApiError =>
    new ApiError("bad_request", `The body is not valid gzip: ${messageOf(error)}.`);
  return collect(unpacked, holdOf(req), bytesMax, invalid).finally(() => unpacked.destroy());
}

/** The rest of a refused body flows by unread: closing at once could lose the answer before the client has seen it. */
function receive(req: IncomingMessage, bytesMax: number): Promise<Buffer> {
  if (Number(req.headers["content-length"]) > bytesMax) throw tooLarge(bytesMax);
  if (req.destroyed) throw cutShort();
  return collect(req, holdOf(req), bytesMax, cutShort, !req.complete);
}

/** Counts bytes as they come, so that a length that is only announced holds nothing. */
function collect(
  source: Readable,
  hold: Hold,
  bytesMax: number,
  explain: (error: unknown) => ApiError,
  paced = false,
): Promise<Buffer> {
  return new Promise((resolve, reject) => {
    const chunks: Buffer[] = [];
    let bytes = 0;
    let cancel: (() => void) | undefined;
    // The listeners outlive the reading, and must not keep the body.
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
    const pace = (): void => {
      const due = bytes + LIMITS.bodyStepBytesMin;
      cancel = hold.intake.env.after(LIMITS.bodyStepMs, () => (bytes < due ? fail(tooSlow()) : pace()));
    };
    if (paced) pace();
    source.on("data", take);
    source.on("error", (error) => fail(explain(error)));
    source.on("end", () => {
      const all = stop();
      resolve(all.length === 1 ? (all[0] as Buffer) : Buffer.concat(all));
    });
  });
}

function cutShort(): ApiError {
  return new ApiError("bad_request", "The connection closed before the body's end.");
}

function tooSlow(): ApiError {
  const pace = `${LIMITS.bodyStepBytesMin} bytes in ${LIMITS.bodyStepMs / 1000} s`;
  return new ApiError("request_timeout", `A request body must arrive at no less than ${pace}.`);
}

function tooLarge(bytesMax: number): ApiError {
  return new ApiError("too_large", `A request body may have at most ${bytesMax} bytes.`);
}
