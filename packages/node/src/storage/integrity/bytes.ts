/** The encodings that LevelDB's files share. */
import { crc32c } from "@node-rs/crc32";
import { Damage } from "./damage.js";

const CRC_MASK = 0xa282ead8;

/** A CRC32C as LevelDB stores it. */
export function checksumOf(bytes: Uint8Array): number {
  const crc = crc32c(bytes);
  return (((crc >>> 15) | (crc << 17)) + CRC_MASK) >>> 0;
}

/** Reads fields in turn from a part of the file `name`. */
export class Fields {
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

  skip(length: number): void {
    this.#offset += length;
  }

  take(length: number): Buffer {
    const start = this.#offset;
    this.#offset += length;
    return this.bytes.subarray(start, this.#offset);
  }

  /** Bytes that are led by their length. */
  string(): Buffer {
    return this.take(this.varint());
  }
}
