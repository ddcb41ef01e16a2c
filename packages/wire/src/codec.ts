/** Encodes messages as msgpack. */
import { Packr, RESET_BUFFER_MODE } from "msgpackr";

// These options give standard msgpack, and let an object have any number of keys, with any names.
const msgpack = new Packr({ useRecords: false, variableMapSize: true, useToJSON: false, structuredClone: false });

const SCRATCH_BYTES = { first: 8192, keptMax: 2 * 1024 * 1024 };

/** From this size on, a message's memory comes fresh from the kernel, and brings the next full collection nearer. */
export const REUSED_BYTES_MIN = 128 * 1024;
const REUSED_BUFFERS_MAX = 4;

/** The memory of large messages is used again once `release` has given it back. */
const spare: ArrayBufferLike[] = [];
const lent = new Set<ArrayBufferLike>();

/** Packs into the same buffer each time and copies the result, because fresh pages of memory cost more than a copy. */
export function encode(message: unknown): Buffer {
  const packed = msgpack.pack(message, RESET_BUFFER_MODE);
  if (packed.length > SCRATCH_BYTES.keptMax) {
    msgpack.useBuffer(Buffer.allocUnsafeSlow(SCRATCH_BYTES.first));
    return packed;
  }
  if (packed.length < REUSED_BYTES_MIN || lent.size >= REUSED_BUFFERS_MAX) return Buffer.from(packed);
  const memory = spare.pop() ?? new ArrayBuffer(SCRATCH_BYTES.keptMax);
  lent.add(memory);
  const copy = Buffer.from(memory, 0, packed.length);
  copy.set(packed);
  return copy;
}

/** Says that nothing will read a result of `encode` again. Call it at most once. If it is left out, only reuse is lost. */
export function release(bytes: Uint8Array): void {
  if (lent.delete(bytes.buffer)) spare.push(bytes.buffer);
}

/** A frame is any number of messages, end to end. Throws if it is not msgpack. */
export function decodeFrame(frame: Uint8Array): unknown[] {
  return frame.length === 0 ? [] : (msgpack.unpackMultiple(frame) as unknown[]);
}
