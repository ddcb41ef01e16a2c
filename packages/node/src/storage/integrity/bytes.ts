/** The low-level encodings that all of LevelDB's files share: masked checksums, varints and strings. */
import { crc32c } from "@node-rs/crc32";
import { Damage } from "./damage.js";

const CRC_MASK = 0xa282ead8;

export function maskedCrc32c(bytes: Uint8Array): number {
  const crc = crc32c(bytes);
  return (((crc >>> 15) | (crc << 17)) + CRC_MASK) >>> 0;
}

/** Reads consecutive fields from `bytes`. `name` is the file that they came from, for error messages. */
export class FieldReader {
  #offset = 0;

  constructor(
    private readonly name: string,
    private readonly bytes: Buffer,
  ) {}

  get done(): boolean {
    return this.#offset >= this.bytes.length;
  }

  varint(): number {
    let value = 0;
    for (let scale = 1; ; scale *= 128) {
      const byte = this.bytes[this.#offset++];
      if (byte === undefined) throw new Damage(`${this.name} has a field that is cut short`);
      value += (byte & 127) * scale;
      if (byte < 128) return value;
    }
  }

  take(length: number): Buffer {
    const start = this.#offset;
    this.#offset += length;
    return this.bytes.subarray(start, this.#offset);
  }

  /** Reads a varint length, and then that many bytes. */
  string(): Buffer {
    return this.take(this.varint());
  }
}
