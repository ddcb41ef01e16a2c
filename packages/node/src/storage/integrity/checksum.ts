/** The CRC-32 that ends each stored value. It has seven bits in each byte, so that a text stays valid UTF-8. */
import { crc32 } from "node:zlib";
import { Damage } from "./damage.js";

const CHECKSUM_LENGTH = 5;
const MISMATCH = "a value fails its checksum";
const IN_PLACE_LENGTH_MAX = 512 * 1024;
/** A UTF-16 unit takes at most three bytes. */
const scratchMemory = new ArrayBuffer(3 * IN_PLACE_LENGTH_MAX + CHECKSUM_LENGTH);
const scratch = Buffer.from(scratchMemory);
/** The views of the scratch memory's start, by their length. For a short value, making one costs more than the sum. */
const views = new Array<Uint8Array | undefined>(1024).fill(undefined);

function scratchView(length: number): Uint8Array {
  if (length >= views.length) return new Uint8Array(scratchMemory, 0, length);
  views[length] ??= new Uint8Array(scratchMemory, 0, length);
  return views[length];
}

function writeChecksum(target: Uint8Array, at: number, crc: number): void {
  for (let i = 0; i < CHECKSUM_LENGTH; i++) target[at + i] = (crc >>> (7 * i)) & 127;
}

export function appendChecksum(value: string): string {
  return Buffer.from(appendChecksumInPlace(value)).toString();
}

/**
 * Gives bytes that the next call may overwrite. That way a text is encoded only once. As a string it would be encoded
 * for its checksum, copied to append that, and then measured and encoded again by LevelDB's binding.
 */
export function appendChecksumInPlace(value: string): Uint8Array {
  if (value.length > IN_PLACE_LENGTH_MAX) {
    const stored = Buffer.allocUnsafe(Buffer.byteLength(value) + CHECKSUM_LENGTH);
    const end = stored.write(value);
    writeChecksum(stored, end, crc32(stored.subarray(0, end)));
    return stored;
  }
  const end = scratch.write(value);
  writeChecksum(scratch, end, crc32(scratchView(end)));
  return scratchView(end + CHECKSUM_LENGTH);
}

export function appendChecksumBytes(value: Uint8Array): Buffer {
  const stored = Buffer.concat([value], value.length + CHECKSUM_LENGTH);
  writeChecksum(stored, value.length, crc32(value));
  return stored;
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
  const crc = stored.subarray(value.length).reduceRight((sum, byte) => sum * 128 + byte, 0);
  if (stored.length < CHECKSUM_LENGTH || crc !== crc32(value)) throw new Damage(MISMATCH);
  return value;
}
