/** The CRC-32 that ends each stored value. It has seven bits in each byte, so that a text stays valid UTF-8. */
import { crc32 } from "node:zlib";
import { Damage } from "./damage.js";

const CHECKSUM_LENGTH = 5;
const MISMATCH = "a value fails its checksum";
/** Below the least of these lengths, making views of the bytes costs more than it saves. */
const IN_PLACE_LENGTH = { min: 128, max: 16 * 1024 };
/** A UTF-16 unit takes at most three bytes. */
const scratchMemory = new ArrayBuffer(3 * IN_PLACE_LENGTH.max + CHECKSUM_LENGTH);
const scratch = Buffer.from(scratchMemory);

function encodeChecksum(value: string | Uint8Array): string {
  const crc = crc32(value);
  return String.fromCharCode(crc & 127, (crc >>> 7) & 127, (crc >>> 14) & 127, (crc >>> 21) & 127, crc >>> 28);
}

export function appendChecksum(value: string): string {
  return value + encodeChecksum(value);
}

/**
 * As `appendChecksum`, but a text of middling length is encoded only once, into bytes that the next call overwrites. A
 * string is encoded for its checksum, copied to append that, and then measured and encoded again by LevelDB's binding.
 */
export function appendChecksumInPlace(value: string): string | Uint8Array {
  if (value.length < IN_PLACE_LENGTH.min || value.length > IN_PLACE_LENGTH.max) return appendChecksum(value);
  const end = scratch.write(value);
  const checksum = encodeChecksum(new Uint8Array(scratchMemory, 0, end));
  for (let i = 0; i < CHECKSUM_LENGTH; i++) scratch[end + i] = checksum.charCodeAt(i);
  return new Uint8Array(scratchMemory, 0, end + CHECKSUM_LENGTH);
}

export function appendChecksumBytes(value: Uint8Array): Buffer {
  return Buffer.concat([value, Buffer.from(encodeChecksum(value))]);
}

export function verifyChecksum(stored: string): string {
  const end = stored.length - CHECKSUM_LENGTH;
  const value = stored.slice(0, end);
  let crc = 0;
  for (let i = stored.length - 1; i >= end; i--) crc = crc * 128 + stored.charCodeAt(i);
  if (crc !== crc32(value)) throw new Damage(MISMATCH);
  return value;
}

export function verifyChecksumBytes(stored: Buffer): Buffer {
  const value = stored.subarray(0, -CHECKSUM_LENGTH);
  if (stored.toString("latin1", value.length) !== encodeChecksum(value)) throw new Damage(MISMATCH);
  return value;
}
