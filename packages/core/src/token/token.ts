import { Packr } from "msgpackr";
import { ApiError, assert } from "../errors.js";
import { LIMITS } from "../limits.js";
import type { BranchId } from "../log/clock.js";
import { parseTime } from "../text/time.js";
import { advancePlace } from "./place.js";
import { damagedTokenError, fromWords, type RangeToken, toWords, WORD } from "./token-words.js";

const TOKEN_VERSION = 1;

export interface Token {
  /** The N of `N-…`: how many writes the reader has passed, over all ranges. */
  readonly passed: number;
  /** See `identityOf`. */
  readonly identity: string;
  readonly ranges: readonly RangeToken[];
}

/** What a `since` parameter asks for. A number is a time; `foreign` is a token of CouchDB's own. */
export type Since = Token | number | "zero" | "now" | "foreign";

const IDENTITY_BYTES = 7;
const CHECKSUM_BYTES = 6;
/** msgpack for an array of two, the version, and the start of a bin 16. */
const ENVELOPE = [0x92, TOKEN_VERSION, 0xc5];
const ALPHABET = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";
const PAIRS = Array.from({ length: 4096 }, (_, bits) => ALPHABET.charAt(bits >> 6) + ALPHABET.charAt(bits & 63));
const msgpack = new Packr({ useRecords: false, structuredClone: false });

/** The part of a database's uuid that its tokens carry. */
export function identityOf(databaseUuid: string): string {
  return databaseUuid.slice(0, IDENTITY_BYTES * 2);
}

function spell(word: number): string {
  return (PAIRS[word >> 12] as string) + (PAIRS[word & 4095] as string);
}

function mix(hash: number, word: number): number {
  const stirred = Math.imul(hash ^ word, 0x9e3779b1);
  const folded = Math.imul(stirred ^ (stirred >>> 15), 0x85ebca6b);
  return folded ^ (folded >>> 13);
}

interface Segment {
  token: RangeToken;
  /** The branch whose seq is the last word, and the seq at which more than that word has to change. */
  moving: BranchId | undefined;
  patchBelow: number;
  stem: string;
  stemHash: number;
  text: string;
  hash: number;
}

/** Spells a token again and again as it moves. A step along a branch patches one word and the checksum. */
export class TokenWriter {
  readonly #identity: string;
  readonly #segments: Segment[];
  /** The text and hashes on either side of the range that moved last. */
  #around: { range: number; before: string; after: string; hash: number } | undefined;

  constructor(identity: string, ranges: readonly RangeToken[]) {
    this.#identity = identity;
    this.#segments = ranges.map((token, range) => segmentOf(token, range, undefined));
  }

  /** Puts a range at `token`. Name the branch that `advance` will move along, if any. */
  set(range: number, token: RangeToken, moving?: BranchId): void {
    const segment = segmentOf(token, range, moving);
    if (this.#around?.range !== range || segment.text.length !== this.#segments[range]?.text.length) {
      this.#around = undefined;
    }
    this.#segments[range] = segment;
  }

  advance(range: number, seq: number): void {
    const segment = this.#segments[range];
    assert(segment?.moving, "a range advances along a branch that was named");
    if (seq >= segment.patchBelow) {
      const { node, place } = segment.token;
      this.set(range, { node, place: advancePlace(place, segment.moving, seq) }, segment.moving);
      return;
    }
    if (this.#around?.range !== range) this.#around = undefined;
    segment.text = segment.stem + spell(seq % WORD);
    segment.hash = mix(segment.stemHash, seq % WORD);
    this.#around ??= this.#surround(range);
  }

  spell(passed: number): string {
    this.#around ??= this.#surround(0);
    const { range, before, after, hash } = this.#around;
    const segment = this.#segments[range] as Segment;
    const sum = mix(mix((hash + segment.hash) | 0, passed % WORD), Math.floor(passed / WORD));
    return `${passed}-${before}${segment.text}${after}${spell(sum >>> 8)}${spell(mix(sum, 0) >>> 8)}`;
  }

  #surround(range: number): { range: number; before: string; after: string; hash: number } {
    const texts = this.#segments.map(({ text }) => text);
    const length = IDENTITY_BYTES + (texts.reduce((sum, text) => sum + text.length, 0) / 4) * 3 + CHECKSUM_BYTES;
    assert(length <= 0xffff, "a token fits its envelope");
    const header = Buffer.from([...ENVELOPE, length >> 8, length & 0xff, ...Buffer.from(this.#identity, "hex")]);
    const others = this.#segments.reduce((sum, { hash }, index) => (index === range ? sum : (sum + hash) | 0), 0);
    return {
      range,
      before: [header.toString("base64url"), ...texts.slice(0, range)].join(""),
      after: texts.slice(range + 1).join(""),
      hash: (header.reduce(mix, 0) + others) | 0,
    };
  }
}

function segmentOf(token: RangeToken, range: number, moving: BranchId | undefined): Segment {
  const words = toWords(token, moving);
  const last = words.pop() as number;
  const stem = words.map(spell).join("");
  const stemHash = words.reduce(mix, mix(1, range));
  const { clock, end, start } = token.place;
  const seq = moving === undefined ? 0 : (clock[moving] ?? 0);
  const nextWord = seq - (seq % WORD) + WORD;
  const patchBelow = moving === undefined ? 0 : Math.min(nextWord, end[moving] ?? nextWord, start[moving] ?? nextWord);
  return { token, moving, patchBelow, stem, stemHash, text: stem + spell(last), hash: mix(stemHash, last) };
}

export function encodeToken({ passed, identity, ranges }: Token): string {
  return new TokenWriter(identity, ranges).spell(passed);
}

/** Reads `since` as clients and people send it: bare, or in the quotes that JSON or a word processor puts around it. */
export function parseSince(text: string): Since {
  if (text.length > LIMITS.tokenLengthMax)
    throw damagedTokenError(`it has more than ${LIMITS.tokenLengthMax} characters`);
  const bare = text.trim().replace(/^["'“”‘’„‚«»](.*)["'“”‘’«»]$/su, "$1");
  if (bare === "" || bare === "0") return "zero";
  if (bare === "now") return "now";
  // Erlang's term format, compressed or not, in base64.
  if (/^\d+-g(1AAA|2wAAA)[\w-]{8,}$/.test(bare)) return "foreign";
  return parseTime(bare) ?? decodeToken(bare);
}

export function decodeToken(text: string): Token {
  const [, digits, body] = /^(0|[1-9]\d{0,14})-([\w-]+)$/.exec(text) ?? [];
  if (digits === undefined || body === undefined)
    throw damagedTokenError("it is not 0, now, a time, or of the form N-…");
  const payload = openEnvelope(body);
  const checksumAt = payload.length - CHECKSUM_BYTES;
  const passed = Number(digits);
  const ranges: RangeToken[] = [];
  let offset = IDENTITY_BYTES;
  let hash = 0;
  let sum = Buffer.from(body.slice(0, 16), "base64url").reduce(mix, 0);
  const next = (): number => {
    if (offset + 3 > checksumAt) throw damagedTokenError("it is cut short");
    const word = payload.readUIntBE(offset, 3);
    offset += 3;
    hash = mix(hash, word);
    return word;
  };
  do {
    hash = mix(1, ranges.length);
    ranges.push(fromWords(next));
    sum = (sum + hash) | 0;
  } while (offset < checksumAt);
  sum = mix(mix(sum, passed % WORD), Math.floor(passed / WORD));
  // Decoding drops a character beyond a multiple of four, so one added before the checksum would pass unseen.
  if (body.length % 4 !== 0) throw damagedTokenError("it is cut short or runs on");
  if (!body.endsWith(spell(sum >>> 8) + spell(mix(sum, 0) >>> 8)))
    throw damagedTokenError("its checksum does not match");
  return { passed, identity: payload.toString("hex", 0, IDENTITY_BYTES), ranges };
}

function openEnvelope(body: string): Buffer {
  const bytes = Buffer.from(body, "base64url");
  const [array, version, bin] = bytes;
  // Checked first, so that msgpack's richer types are never decoded from a stranger's bytes.
  if (array !== ENVELOPE[0] || bin !== ENVELOPE[2]) throw damagedTokenError("it was not made by Shardfeed");
  if (version !== TOKEN_VERSION) {
    const cause = `its format version is ${version}, and this server reads version ${TOKEN_VERSION}`;
    throw new ApiError("bad_request", `The sequence token is damaged or from a newer Shardfeed: ${cause}.`);
  }
  try {
    const [, payload] = msgpack.unpack(bytes) as [number, Buffer];
    return payload;
  } catch {
    throw damagedTokenError("it is cut short or runs on");
  }
}
