/** Validates entries that arrive from another process. Stored entries are trusted, and served without any check. */
import { listPattern, objectPattern, STRING_PATTERN } from "../text/json-patterns.js";
import { isCount, isListOf, isString, isStringList } from "../text/values.js";
import { decodeRow, type Row } from "./entry.js";

const NUMBERS = /[1-9]\d{0,14}\t\d{1,15}\t\d{1,15}\t\d{1,15}/.source;
/** One of the characters between the quotes of a JSON string. */
const CHARACTER = /(?:[ !#-[\]-\uffff]|\\["\\/bfnrt]|\\u[\da-fA-F]{4})/.source;
const ROW = new RegExp(`^${NUMBERS}\\td?\\t"${CHARACTER}+"\\t"\\d+-${CHARACTER}*"\\t`);
const STRINGS = listPattern(STRING_PATTERN);
/** Most entries have one leaf, no attachment and a shallow body. Matching one is much cheaper than parsing its fields. */
const PLAIN_ENTRY = new RegExp(
  `${ROW.source}(?:\\{"channels":${STRINGS}\\})?\\t${objectPattern(3)}\\t\\[\\[${STRINGS},${STRINGS},\\[\\]\\]\\]$`,
);
const PLAIN_BODY = new RegExp(`^${objectPattern(3)}$`);
/** This bounds the stack that matching takes, and the time that is lost on an entry which does not match. */
const PLAIN_LENGTH_MAX = 4096;
const BLOB = /^[0-9a-f]{64}$/;
const NONE = Object.freeze([]);

const isBlob = (value: unknown): boolean => isString(value) && BLOB.test(value);

/** Whether `text` is a JSON object that can be spliced into an entry and into a row of a feed. */
export function isBody(text: string): boolean {
  if (text.length <= PLAIN_LENGTH_MAX && PLAIN_BODY.test(text)) return true;
  if (!text.startsWith("{") || !text.endsWith("}") || text.includes("\t") || text.includes("\n")) return false;
  try {
    JSON.parse(text);
    return true;
  } catch {
    return false;
  }
}

/** Returns the seq of a well-formed entry or removal marker, and 0 for any other text. */
export function checkedSeqOf(text: string): number {
  return checkedRowOf(text)?.seq ?? 0;
}

/** Returns the row of a well-formed entry or removal marker. */
export function checkedRowOf(text: string): Row | undefined {
  if (text.length <= PLAIN_LENGTH_MAX && PLAIN_ENTRY.test(text)) {
    const row = decodeRow(text);
    return row.born >= 0 ? row : undefined;
  }
  if (!ROW.test(text) || text.includes("\n")) return undefined;
  try {
    const row = decodeRow(text);
    const isWellFormed = isRow(row) && (row.isRemovalMarker ? row.length === text.length : hasLeaves(text, row));
    return isWellFormed ? row : undefined;
  } catch {
    // One of its fields is not JSON.
    return undefined;
  }
}

function isRow({ born, extras }: Row): boolean {
  const { others = NONE, blobs = NONE, channels = NONE, removed = NONE } = extras;
  return (
    born >= 0 &&
    Object.getPrototypeOf(extras) === Object.prototype &&
    isListOf(others, (other) => Array.isArray(other) && isString(other[0]) && typeof other[1] === "boolean") &&
    isListOf(blobs, isBlob) &&
    isStringList(channels) &&
    isStringList(removed)
  );
}

function hasLeaves(text: string, { length, extras }: Row): boolean {
  const tab = text.indexOf("\t", length + 1);
  if (tab < 0 || text.includes("\t", tab + 1)) return false;
  const leaves: unknown = JSON.parse(text.slice(tab + 1));
  return (
    isBody(text.slice(length + 1, tab)) &&
    isListOf(leaves, isLeaf) &&
    (leaves as unknown[]).length === 1 + (extras.others?.length ?? 0)
  );
}

function isLeaf(leaf: unknown, index: number): boolean {
  if (!Array.isArray(leaf)) return false;
  const [ancestors, writes, attachments, body] = leaf as unknown[];
  return (
    isStringList(ancestors) &&
    isStringList(writes) &&
    isListOf(attachments, isAttachment) &&
    (index === 0 ? body === undefined : isString(body) && isBody(body))
  );
}

export function isAttachment(value: unknown): boolean {
  const { name, contentType, digest, blob, length, revpos } = (value ?? {}) as Record<string, unknown>;
  return [name, contentType, digest].every(isString) && isBlob(blob) && [length, revpos].every(isCount);
}
