/** The CRC-32 that follows each value, seven bits to a character, which keeps the whole valid UTF-8. */
import { crc32 } from "node:zlib";
import { Damage } from "./damage.js";

const SEAL_LENGTH = 5;
const BROKEN = "a value fails its checksum";

function sealOf(value: string | Uint8Array): string {
  const crc = crc32(value);
  return String.fromCharCode(crc & 127, (crc >>> 7) & 127, (crc >>> 14) & 127, (crc >>> 21) & 127, crc >>> 28);
}

export function appendChecksum(value: string): string {
  return value + sealOf(value);
}

export function appendChecksumBytes(value: Uint8Array): Buffer {
  return Buffer.concat([value, Buffer.from(sealOf(value))]);
}

export function verifyChecksum(sealed: string): string {
  const end = sealed.length - SEAL_LENGTH;
  const value = sealed.slice(0, end);
  let crc = 0;
  for (let i = sealed.length - 1; i >= end; i--) crc = crc * 128 + sealed.charCodeAt(i);
  if (crc !== crc32(value)) throw new Damage(BROKEN);
  return value;
}

export function verifyChecksumBytes(sealed: Buffer): Buffer {
  const value = sealed.subarray(0, -SEAL_LENGTH);
  if (sealed.toString("latin1", value.length) !== sealOf(value)) throw new Damage(BROKEN);
  return value;
}
