/** Encodes messages as msgpack. */
import { Packr } from "msgpackr";

// These options give standard msgpack, and let an object have any number of keys, with any names.
const msgpack = new Packr({ useRecords: false, variableMapSize: true, useToJSON: false, structuredClone: false });

export function encode(message: unknown): Buffer {
  return msgpack.pack(message);
}

/** A frame is any number of messages, end to end. Throws if it is not msgpack. */
export function decodeFrame(frame: Uint8Array): unknown[] {
  return frame.length === 0 ? [] : (msgpack.unpackMultiple(frame) as unknown[]);
}
