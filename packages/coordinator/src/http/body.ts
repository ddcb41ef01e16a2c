/** Reading request bodies, within the size limit both before and after gunzip. */
import type { IncomingMessage } from "node:http";
import { promisify } from "node:util";
import { gunzip } from "node:zlib";
import { ApiError, decodeJsonBytes, excerpt, LIMITS, messageOf } from "@shardfeed/core";

const gunzipAsync = promisify(gunzip);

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

export async function readBytes(req: IncomingMessage, bytesMax: number = LIMITS.requestBytesMax): Promise<Buffer> {
  const encoding = req.headers["content-encoding"]?.toLowerCase() || "identity";
  if (encoding === "identity") return collect(req, bytesMax);
  if (encoding !== "gzip") {
    throw new ApiError("bad_content_type", `Content-Encoding must be gzip or identity, not '${excerpt(encoding)}'.`);
  }
  const packed = await collect(req, bytesMax);
  if (packed.length === 0) return packed;
  try {
    return await gunzipAsync(packed, { maxOutputLength: bytesMax });
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code === "ERR_BUFFER_TOO_LARGE") throw tooLarge(bytesMax);
    throw new ApiError("bad_request", `The body is not valid gzip: ${messageOf(error)}.`);
  }
}

function collect(req: IncomingMessage, bytesMax: number): Promise<Buffer> {
  return new Promise((resolve, reject) => {
    const cutShort = (): void => reject(new ApiError("bad_request", "The connection closed before the body's end."));
    if (Number(req.headers["content-length"]) > bytesMax) throw tooLarge(bytesMax);
    if (req.destroyed) return cutShort();
    let chunks: Buffer[] = [];
    let bytes = 0;
    const take = (chunk: Buffer): void => {
      bytes += chunk.length;
      chunks.push(chunk);
      if (bytes <= bytesMax) return;
      // The rest flows by unread: closing now could lose the answer before the client has seen it.
      req.off("data", take);
      chunks = [];
      reject(tooLarge(bytesMax));
    };
    req.on("data", take);
    req.on("end", () => resolve(chunks.length === 1 ? (chunks[0] as Buffer) : Buffer.concat(chunks)));
    req.on("error", cutShort);
  });
}

function tooLarge(bytesMax: number): ApiError {
  return new ApiError("too_large", `A request body may have at most ${bytesMax} bytes.`);
}
