/**
 * The sequence token that clients see as `seq` and pass as `since`. It is `N-` followed by these bytes in base64url:
 *
 *     0x92  version  0xc5  length:2    database identity:7    each range's words    checksum:6
 *
 * That is the msgpack array `[version, payload]`. The header and the identity make 12 bytes, so every word (see
 * token-words.ts) falls on whole base64 characters. The checksum also covers N. It detects damage, and is no signature.
 */
// This entry point leaves out the native add-on, which tokens do not need and which slows the start of every command.
import { Packr } from "msgpackr/pack";
import type { RestoreOrigin } from "../backup/origin.js";
import { ancestorOf } from "../cluster/range.js";
import { assert, badRequest } from "../errors.js";
import { LIMITS } from "../limits.js";
import type { BranchId } from "../log/clock.js";
import { parseTime } from "../text/time.js";
import { type Coverage, decodeCoverage } from "./coverage.js";
import { advancePlace, type Place } from "./place.js";
import { damagedTokenError, type RangeToken, readRange, toWords, WORD } from "./token-words.js";

const TOKEN_VERSION = 1;

export interface Token {
  /** The N of `N-…`: how many writes the reader has passed, over all ranges. */
  readonly passed: number;
  /** The start of the database's uuid, which tells it from an earlier database of the same name. */
  readonly identity: string;
  readonly ranges: readonly RangeToken[];
  /** Set if the token says which channels it has covered. The other members are then those of its first layer. */
  readonly coverage?: Coverage;
}

/** What a `since` parameter asks for. A number is a time, and "foreign" stands for a token that CouchDB made. */
export type Since = Token | number | "zero" | "now" | "foreign";

const IDENTITY_BYTES = 7;
const CHECKSUM_BYTES = 6;
/** The msgpack bytes for an array of two, the version, and the type "bin 16", whose length follows. */
const ENVELOPE = [0x92, TOKEN_VERSION, 0xc5];
const DIGITS = Buffer.from("ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_");
const msgpack = new Packr({ useRecords: false, structuredClone: false });

export function tokenIdentity(databaseUuid: string): string {
  return databaseUuid.slice(0, IDENTITY_BYTES * 2);
}

const digitOf = (word: number, shift: number): number => DIGITS[(word >> shift) & 63] as number;

function encodeWord(word: number): string {
  return String.fromCharCode(digitOf(word, 18), digitOf(word, 12), digitOf(word, 6), digitOf(word, 0));
}

function mix(hash: number, word: number): number {
  const first = Math.imul(hash ^ word, 0x9e3779b1);
  const second = Math.imul(first ^ (first >>> 15), 0x85ebca6b);
  return second ^ (second >>> 13);
}

/** `sum` adds up the hashes of the header and of each range, so one range can change without rehashing the others. */
function encodeChecksum(sum: number, passed: number): string {
  const hash = mix(mix(sum | 0, passed & (WORD - 1)), Math.floor(passed / WORD));
  return encodeWord(hash >>> 8) + encodeWord(mix(hash, 0) >>> 8);
}

/** One range's words as text, with their hash. */
interface Segment {
  readonly text: string;
  readonly hash: number;
  readonly stem: Stem;
}

/** What stays of a segment while its range moves along one branch. The text and the hash leave out the last word. */
interface Stem {
  readonly range: number;
  readonly token: RangeToken;
  /** The branch whose seq is the last word. Below the seq `patchBelow`, a step along it changes no other word. */
  readonly moving: BranchId | undefined;
  readonly patchBelow: number;
  readonly text: string;
  readonly hash: number;
}

/** The token's text on either side of one range, and the sum of the hashes of all that text. */
type Context = { range: number; before: string; after: string; hash: number };

/** What comes before the ranges' text, which has so many characters. */
type Header = { characters: number; text: string; hash: number };

/** Writes the token for each row of a feed. A step along a branch re-encodes only one word and the checksum. */
export class TokenWriter {
  /** A range is encoded only when a token is first needed, because most are `set` again before that. */
  #segments: (Segment | undefined)[] = [];
  /** Cached for the range that moved last, because rows come in runs from one range. */
  #context: Context | undefined;
  #moved = 0;
  #header: Header | undefined;

  constructor(
    private readonly identity: string,
    private readonly ranges: readonly RangeToken[],
  ) {}

  /** An independent copy, which goes on from the same token. */
  copy(): TokenWriter {
    const writer = new TokenWriter(this.identity, this.ranges);
    writer.#segments = this.#segments.slice();
    writer.#header = this.#header;
    return writer;
  }

  /** Replaces one range's part. `moving` is the branch along which `advance` will then move it, if any. */
  set(range: number, token: RangeToken, moving?: BranchId): void {
    const segment = moving === undefined ? restingSegment(token, range) : encodeSegment(token, range, moving);
    if (this.#context?.range !== range || segment.text.length !== this.#segments[range]?.text.length) {
      this.#context = undefined;
    }
    this.#segments[range] = segment;
    this.#moved = range;
  }

  advance(range: number, seq: number): void {
    const stem = this.#segments[range]?.stem;
    assert(stem?.moving, "a range advances along a branch that was named");
    if (seq >= stem.patchBelow) {
      const { node, place } = stem.token;
      this.set(range, { node, place: advancePlace(place, stem.moving, seq) }, stem.moving);
      return;
    }
    if (this.#context?.range !== range) this.#context = undefined;
    this.#segments[range] = segmentOf(stem, seq % WORD);
    this.#moved = range;
  }

  /** Returns the token's text, with `passed` as its N. */
  encode(passed: number): string {
    this.#context ??= this.#contextAround(this.#moved);
    const { range, before, after, hash } = this.#context;
    const segment = this.#segments[range] as Segment;
    return `${passed}-${before}${segment.text}${after}${encodeChecksum(hash + segment.hash, passed)}`;
  }

  #contextAround(range: number): Context {
    const [before, after]: [string[], string[]] = [[""], []];
    let [characters, others] = [0, 0];
    for (let index = 0; index < this.ranges.length; index++) {
      const segment = this.#segments[index] ?? encodeSegment(this.ranges[index] as RangeToken, index, undefined);
      this.#segments[index] = segment;
      characters += segment.text.length;
      if (index === range) continue;
      others = (others + segment.hash) | 0;
      (index < range ? before : after).push(segment.text);
    }
    if (this.#header?.characters !== characters) this.#header = encodeHeader(this.identity, characters);
    before[0] = this.#header.text;
    return { range, before: before.join(""), after: after.join(""), hash: (this.#header.hash + others) | 0 };
  }
}

function encodeHeader(identity: string, characters: number): Header {
  const length = IDENTITY_BYTES + (characters / 4) * 3 + CHECKSUM_BYTES;
  assert(length <= 0xffff, "a token fits its envelope");
  const bytes = Buffer.from([...ENVELOPE, length >> 8, length & 0xff, ...Buffer.from(identity, "hex")]);
  return { characters, text: bytes.toString("base64url"), hash: bytes.reduce(mix, 0) };
}

/** The listeners of a range come to rest at the same place. */
const restingSegments = new WeakMap<Place, Segment>();

function restingSegment(token: RangeToken, range: number): Segment {
  const known = restingSegments.get(token.place);
  if (known?.stem.range === range && known.stem.token.node === token.node) return known;
  const segment = encodeSegment(token, range, undefined);
  restingSegments.set(token.place, segment);
  return segment;
}

function encodeSegment(token: RangeToken, range: number, moving: BranchId | undefined): Segment {
  const words = toWords(token, moving);
  const last = words.pop() as number;
  const text = words.map(encodeWord).join("");
  const hash = words.reduce(mix, mix(1, range));
  const { clock, end, start } = token.place;
  const seq = moving === undefined ? 0 : (clock[moving] ?? 0);
  const nextWord = seq - (seq % WORD) + WORD;
  const patchBelow = moving === undefined ? 0 : Math.min(nextWord, end[moving] ?? nextWord, start[moving] ?? nextWord);
  return segmentOf({ range, token, moving, patchBelow, text, hash }, last);
}

function segmentOf(stem: Stem, lastWord: number): Segment {
  return { text: stem.text + encodeWord(lastWord), hash: mix(stem.hash, lastWord), stem };
}

export function encodeToken({ passed, identity, ranges }: Token): string {
  return new TokenWriter(identity, ranges).encode(passed);
}

const decodedFrom = new WeakMap<Token, string>();

/** As `encodeToken`, but a token that was decoded is not encoded again. */
export function tokenText(token: Token): string {
  return decodedFrom.get(token) ?? encodeToken(token);
}

/** Reads `since` as clients and people send it: bare, or in the quotes that JSON or a word processor puts around it. */
export function parseSince(text: string): Since {
  if (text.length > LIMITS.tokenLengthMax)
    throw damagedTokenError(`it has more than ${LIMITS.tokenLengthMax} characters`);
  const bare = text.trim().replace(/^["'“”‘’„‚«»](.*)["'“”‘’«»]$/su, "$1");
  if (bare === "" || bare === "0") return "zero";
  if (bare === "now") return "now";
  // CouchDB's tokens are Erlang's term format, compressed or not, in base64.
  if (/^\d+-g(1AAA|2wAAA)[\w-]{8,}$/.test(bare)) return "foreign";
  return parseTime(bare) ?? decodeToken(bare);
}

export function decodeToken(text: string): Token {
  const coverage = /^\d+-[\w-]+$/.test(text) ? decodeCoverage(text) : undefined;
  if (!coverage) return decodeOrdinary(text);
  const [first] = coverage.layers.map(({ token }) => decodeOrdinary(token));
  return { ...(first as Token), coverage };
}

function decodeOrdinary(text: string): Token {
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
    ranges.push(readRange(next));
    sum = (sum + hash) | 0;
  } while (offset < checksumAt);
  // Base64 decoding ignores one character beyond a multiple of four, so an inserted one could otherwise go unnoticed.
  if (body.length % 4 !== 0) throw damagedTokenError("it is cut short or runs on");
  if (!body.endsWith(encodeChecksum(sum, passed))) throw damagedTokenError("its checksum does not match");
  const token = { passed, identity: payload.toString("hex", 0, IDENTITY_BYTES), ranges };
  decodedFrom.set(token, text);
  return token;
}

function openEnvelope(body: string): Buffer {
  const bytes = Buffer.from(body, "base64url");
  const [array, version, bin] = bytes;
  // Checked first, so that msgpack's richer types are never decoded from untrusted bytes.
  if (array !== ENVELOPE[0] || bin !== ENVELOPE[2]) throw damagedTokenError("it was not made by Shardfeed");
  if (version !== TOKEN_VERSION) {
    const cause = `its format version is ${version}, and this server reads version ${TOKEN_VERSION}`;
    throw badRequest(`The sequence token is damaged or from a newer Shardfeed: ${cause}.`);
  }
  try {
    return (msgpack.unpack(bytes) as [version: number, payload: Buffer])[1];
  } catch {
    throw damagedTokenError("it is cut short or runs on");
  }
}

interface TokenOwner {
  readonly uuid: string;
  readonly q: number;
  readonly settings?: { readonly origin?: RestoreOrigin | undefined };
}

/**
 * The token with a place for each of the database's ranges. A child of a split has its parent's positions, so it takes
 * its parent's place. Undefined for a token of any other database, even one of the same name, unless this one was
 * restored from it. Also undefined for a token from after a split that this database has not had.
 */
export function tokenFor(since: Since, { uuid, q, settings }: TokenOwner): Token | undefined {
  if (typeof since !== "object" || q % since.ranges.length !== 0) return undefined;
  if (since.identity !== tokenIdentity(uuid) && !settings?.origin?.identities.includes(since.identity))
    return undefined;
  return widenToken(since, q);
}

/** `q` must be a multiple of the token's number of ranges. */
export function widenToken(token: Token, q: number): Token {
  const { ranges } = token;
  if (ranges.length === q) return token;
  const inherit = (_: unknown, range: number): RangeToken => ranges[ancestorOf(range, q, ranges.length)] as RangeToken;
  return { ...token, ranges: Array.from({ length: q }, inherit) };
}

/** Whether this very database gave the token out when it had more ranges. Its record may then be out of date. */
export function isFromLaterSplit(since: Since, { uuid, q }: TokenOwner): boolean {
  return typeof since === "object" && since.ranges.length > q && since.identity === tokenIdentity(uuid);
}
