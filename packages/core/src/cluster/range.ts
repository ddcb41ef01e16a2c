/** Maps document ids to ranges by their hash, and compares ids as the store sorts them. */
import murmurhash from "murmurhash";

const HASHES = 2 ** 32;

/** Which of `q` equal slices of the hash space holds `id`. */
export function rangeOf(id: string, q: number): number {
  return Math.floor((murmurhash.v3(Buffer.from(id), 0) * q) / HASHES);
}

/** Which of `earlierQ` ranges held all that one of `q` ranges holds. */
export function ancestorOf(range: number, q: number, earlierQ: number): number {
  return Math.floor((range * earlierQ) / q);
}

/** Which of `laterQ` ranges hold all that one of `q` ranges held. */
export function descendantsOf(range: number, q: number, laterQ: number): number[] {
  const factor = laterQ / q;
  return Array.from({ length: factor }, (_, sibling) => range * factor + sibling);
}

/** The first and last hash of a range, as in `00000000-3fffffff`. */
export function rangeName(range: number, q: number): string {
  const firstHash = (index: number): number => Math.ceil((index * HASHES) / q);
  const hex = (hash: number): string => hash.toString(16).padStart(8, "0");
  return `${hex(firstHash(range))}-${hex(firstHash(range + 1) - 1)}`;
}

/** Compares strings as their UTF-8 bytes sort, which JavaScript's `<` does not do beyond U+D7FF. */
export function compareUtf8(a: string, b: string): number {
  const shared = Math.min(a.length, b.length);
  for (let i = 0; i < shared; i++) {
    if (a.charCodeAt(i) !== b.charCodeAt(i)) return (a.codePointAt(i) ?? 0) - (b.codePointAt(i) ?? 0);
  }
  return a.length - b.length;
}
