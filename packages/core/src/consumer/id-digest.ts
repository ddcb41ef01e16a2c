/**
 * A batch's ids in four characters each, so that a lease stays small. It catches a worker that names a wrong id by
 * mistake. One that slips through is only listed as parked.
 */
const ALPHABET = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";
const WIDTH = 4;
const [FNV_OFFSET, FNV_PRIME] = [0x811c9dc5, 0x01000193];

function digestId(id: string): string {
  let hash = FNV_OFFSET;
  for (let at = 0; at < id.length; at++) hash = Math.imul(hash ^ id.charCodeAt(at), FNV_PRIME);
  hash ^= hash >>> 24;
  return [0, 6, 12, 18].map((shift) => ALPHABET.charAt((hash >>> shift) & 63)).join("");
}

export function digestIds(ids: readonly string[]): string {
  return ids.map(digestId).join("");
}

export function digestHas(digest: string, id: string): boolean {
  const wanted = digestId(id);
  for (let at = digest.indexOf(wanted); at >= 0; at = digest.indexOf(wanted, at + 1)) if (at % WIDTH === 0) return true;
  return false;
}
