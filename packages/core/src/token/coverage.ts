/**
 * A token that knows which channels it has covered. It is an ordinary token, and then this text:
 *
 *     flags:4    set:16    { set:16  N:10  another token without its N }…    checksum:4
 *
 * Each token with its set is a *layer*. A reader normally has one. When its channels change, it reads the log once more
 * from zero in a new layer, for the difference only, and then drops the earlier ones. If they change again meanwhile, it
 * adds another. So what it holds at a position is given by the set of the last layer that has passed that position.
 */
import { hash } from "node:crypto";
import { damagedTokenError } from "./token-words.js";

export interface Layer {
  /** The id of a stored set of channels. See `channelSetId`. */
  readonly set: string;
  /** An ordinary token's text. */
  readonly token: string;
}

export interface Coverage {
  /** Oldest first. There is at least one. */
  readonly layers: readonly Layer[];
  /** The token was given to a member who is held to channels. */
  readonly isRestricted: boolean;
  /** The reader has lost channels without asking what they held, so it may still have documents of any channel. */
  readonly hasLeftovers: boolean;
}

const OWNER_LENGTH = 4;
const SET_LENGTH = 16;
const PASSED_LENGTH = 10;
const CHECKSUM_LENGTH = 4;
/** The version, and then a digit for each flag. */
const FLAGS = /^c1([01])([01])/;
const FLAGS_LENGTH = 4;
/** The characters of an ordinary token that hold its envelope, with the length of the rest. */
const HEADER_LENGTH = 8;
const ENVELOPE_BYTES = 5;

const digest = (value: unknown, length: number): string =>
  hash("sha256", JSON.stringify(value), "base64url").slice(0, length);

/** The ids of one user's sets all begin with this. A few other users' may too. */
export function channelSetPrefix(owner: string | null): string {
  return digest(owner, OWNER_LENGTH);
}

/** A set's id follows from its owner and its names, so any coordinator arrives at the same one. */
export function channelSetId(owner: string | null, names: readonly string[]): string {
  return channelSetPrefix(owner) + digest([owner, ...names.toSorted()], SET_LENGTH - OWNER_LENGTH);
}

/** Where the ordinary token that begins at `start`, without its N, ends. */
function endOfToken(text: string, start: number): number {
  const header = Buffer.from(text.slice(start, start + HEADER_LENGTH), "base64url");
  return header.length < ENVELOPE_BYTES
    ? text.length
    : start + Math.ceil(((ENVELOPE_BYTES + header.readUInt16BE(3)) * 4) / 3);
}

function checksumOf(text: string): string {
  let sum = 0;
  for (let at = 0; at < text.length; at++) sum = Math.imul(sum ^ text.charCodeAt(at), 0x9e3779b1) ^ (sum >>> 15);
  return Buffer.from([sum >>> 24, sum >>> 16, sum >>> 8]).toString("base64url");
}

/** The N of the result is that of the first layer, so it does not fall while a later one catches up. */
export function encodeCoverage({ layers, isRestricted, hasLeftovers }: Coverage): string {
  const [first, ...later] = layers as [Layer, ...Layer[]];
  let text = `${first.token}c1${Number(isRestricted)}${Number(hasLeftovers)}${first.set}`;
  for (const { set, token } of later) {
    const dash = token.indexOf("-");
    text += set + Number(token.slice(0, dash)).toString(36).padStart(PASSED_LENGTH, "0") + token.slice(dash + 1);
  }
  return text + checksumOf(text);
}

/** Returns undefined unless something like a coverage follows the first token. The layers' tokens are not checked. */
export function decodeCoverage(text: string): Coverage | undefined {
  const firstEnd = endOfToken(text, text.indexOf("-") + 1);
  const flags = FLAGS.exec(text.slice(firstEnd));
  if (!flags) return undefined;
  const end = text.length - CHECKSUM_LENGTH;
  if (checksumOf(text.slice(0, end)) !== text.slice(end)) throw damagedTokenError("its checksum does not match");
  let at = firstEnd + FLAGS_LENGTH;
  const take = (upTo: number): string => {
    if (upTo > end) throw damagedTokenError("it is cut short");
    const part = text.slice(at, upTo);
    at = upTo;
    return part;
  };
  const layers = [{ token: text.slice(0, firstEnd), set: take(at + SET_LENGTH) }];
  while (at < end) {
    const set = take(at + SET_LENGTH);
    const passed = Number.parseInt(take(at + PASSED_LENGTH), 36);
    layers.push({ set, token: `${passed}-${take(endOfToken(text, at))}` });
  }
  return { layers, isRestricted: flags[1] === "1", hasLeftovers: flags[2] === "1" };
}
