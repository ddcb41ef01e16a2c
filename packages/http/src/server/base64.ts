/** Encodes attachment data as base64 while it arrives in chunks. */

/** A multiple of three, and short, so that a client that stops reading leaves little text waiting. */
const PIECE_BYTES = 96 * 1024;

export async function* encodeBase64(chunks: AsyncIterable<Uint8Array>): AsyncIterable<string> {
  // Base64 takes three bytes at a time, so a chunk's last ones may have to wait for the next.
  let rest = Buffer.alloc(0);
  for await (const chunk of chunks) {
    for (let at = 0; at < chunk.length; at += PIECE_BYTES) {
      const bytes = Buffer.concat([rest, chunk.subarray(at, at + PIECE_BYTES)]);
      const whole = bytes.length - (bytes.length % 3);
      rest = Buffer.from(bytes.subarray(whole));
      yield bytes.toString("base64", 0, whole);
    }
  }
  yield rest.toString("base64");
}
