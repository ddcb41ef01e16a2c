/** Encodes attachment data as base64 while it arrives in chunks. */
import { StringDecoder } from "node:string_decoder";

/** A multiple of three, and short, so that a client that stops reading leaves little text waiting. */
const PIECE_BYTES = 96 * 1024;

export async function* encodeBase64(chunks: AsyncIterable<Uint8Array>): AsyncIterable<string> {
  const encoder = new StringDecoder("base64");
  for await (const chunk of chunks) {
    for (let at = 0; at < chunk.length; at += PIECE_BYTES) yield encoder.write(chunk.subarray(at, at + PIECE_BYTES));
  }
  yield encoder.end();
}
