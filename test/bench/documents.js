// The benchmark's documents. Each is computed from its number, so millions can be checked without being kept.

export const GROUPS = 100;
export const CHANNELS = 1000;
const TEXT_LENGTH = 190;
const TEXT_STARTS = 1 << 20;

const MULTIPLIER = 0x45d9f3b;
const INVERSE = 0x119de1f3;

/** A permutation of the 32-bit numbers, which `INVERSE` undoes. */
function scramble(number, multiplier = MULTIPLIER) {
  const once = Math.imul(number ^ (number >>> 16), multiplier);
  const twice = Math.imul(once ^ (once >>> 16), multiplier);
  return (twice ^ (twice >>> 16)) >>> 0;
}

/** Random words, so that compression gains no more than it would on real text. */
const TEXT = Buffer.from(
  new Uint8Array(TEXT_STARTS + TEXT_LENGTH).map((_, index) => {
    const letter = scramble(index) % 31;
    return letter < 26 ? 97 + letter : 32;
  }),
).toString("latin1");

const idBytes = Buffer.alloc(16);

export function idOf(number) {
  for (let at = 0, word = number; at < idBytes.length; at += 4) {
    word = scramble(word + 1);
    idBytes.writeUInt32BE(word, at);
  }
  return idBytes.toString("hex");
}

/** The number of the document with this id, if there is one. */
export function numberOf(id) {
  const number = scramble(Number.parseInt(String(id).slice(0, 8), 16), INVERSE) - 1;
  return idOf(number) === id ? number : undefined;
}

export function bodyOf(number, version) {
  const start = scramble(scramble(number) + version) % TEXT_STARTS;
  return {
    number,
    version,
    group: number % GROUPS,
    channels: [`c${number % CHANNELS}`],
    text: TEXT.slice(start, start + TEXT_LENGTH),
  };
}

const RECORD_BYTES = 20;

/** The revision that a server last acknowledged for each document, kept off the heap to spare the collector. */
export class Ledger {
  /** Documents are numbered from 0 without gaps. */
  count = 0;
  #records = Buffer.alloc(0);

  versionOf(number) {
    return number < this.count ? this.#records.readUInt32BE(number * RECORD_BYTES) : 0;
  }

  revOf(number) {
    if (number >= this.count) return undefined;
    const at = number * RECORD_BYTES;
    return `${this.versionOf(number)}-${this.#records.toString("hex", at + 4, at + RECORD_BYTES)}`;
  }

  /** The text of the document's next version. */
  next(number) {
    const body = bodyOf(number, this.versionOf(number) + 1);
    return JSON.stringify({ _id: idOf(number), _rev: this.revOf(number), ...body });
  }

  record(number, rev) {
    const at = number * RECORD_BYTES;
    if (at >= this.#records.length) this.#records = Buffer.concat([this.#records], 2 * (at + RECORD_BYTES));
    const [version, hash] = rev.split("-");
    this.#records.writeUInt32BE(Number(version), at);
    this.#records.write(hash, at + 4, "hex");
    this.count = Math.max(this.count, number + 1);
  }
}
