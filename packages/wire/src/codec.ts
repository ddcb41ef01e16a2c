/** Encodes messages as msgpack. */
import { Packr, RESET_BUFFER_MODE } from "msgpackr";

// These options give standard msgpack, and let an object have any number of keys, with any names.
const msgpack = new Packr({ useRecords: false, variableMapSize: true, useToJSON: false, structuredClone: false });

const SCRATCH_BYTES = { first: 8192, keptMax: 2 * 1024 * 1024 };

/** From this size on, a message's memory comes fresh from the kernel, and brings the next full collection nearer. */
export const REUSED_BYTES_MIN = 128 * 1024;
const REUSED_BUFFERS_MAX = 6;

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
  return copyToReusedMemory(packed) ?? Buffer.from(packed);
}

/** Gives undefined if that is not worthwhile for so few or so many bytes, or if all of the memory is in use. */
export function copyToReusedMemory(bytes: Uint8Array): Buffer | undefined {
  const { length } = bytes;
  if (length < REUSED_BYTES_MIN || length > SCRATCH_BYTES.keptMax || lent.size >= REUSED_BUFFERS_MAX) return undefined;
  const memory = spare.pop() ?? new ArrayBuffer(SCRATCH_BYTES.keptMax);
  lent.add(memory);
  const copy = Buffer.from(memory, 0, length);
  copy.set(bytes);
  return copy;
}

/** Says that nothing will read a copy or an encoding again. Call it at most once, or its memory could be lent twice. */
export function release(bytes: Uint8Array): void {
  if (lent.delete(bytes.buffer)) spare.push(bytes.buffer);
}

/** A frame is any number of messages, end to end. Throws if it is not msgpack. */
export function decodeFrame(frame: Uint8Array): unknown[] {
  return frame.length === 0 ? [] : (msgpack.unpackMultiple(frame) as unknown[]);
}
