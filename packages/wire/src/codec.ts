/** Encodes messages as msgpack. */
import { Packr, RESET_BUFFER_MODE } from "msgpackr";

// These options give standard msgpack, and let an object have any number of keys, with any names.
const msgpack = new Packr({ useRecords: false, variableMapSize: true, useToJSON: false, structuredClone: false });

const SCRATCH_BYTES = { first: 8192, keptMax: 2 * 1024 * 1024 };

/** Packs into the same buffer each time and copies the result, because fresh pages of memory cost more than a copy. */
export function encode(message: unknown): Buffer {
  const packed = msgpack.pack(message, RESET_BUFFER_MODE);
  if (packed.length <= SCRATCH_BYTES.keptMax) return Buffer.from(packed);
  msgpack.useBuffer(Buffer.allocUnsafeSlow(SCRATCH_BYTES.first));
  return packed;
}

/** A frame is any number of messages, end to end. Throws if it is not msgpack. */
export function decodeFrame(frame: Uint8Array): unknown[] {
  return frame.length === 0 ? [] : (msgpack.unpackMultiple(frame) as unknown[]);
}
