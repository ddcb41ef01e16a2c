/**
 * A batch's ids in three bytes each, so that a lease stays small. It catches a worker that names a wrong id by mistake.
 * One that slips through is only listed as parked.
 */
const WIDTH = 3;
const [FNV_OFFSET, FNV_PRIME] = [0x811c9dc5, 0x01000193];

function hashId(id: string): number {
  let hash = FNV_OFFSET;
  for (let at = 0; at < id.length; at++) hash = Math.imul(hash ^ id.charCodeAt(at), FNV_PRIME);
  return (hash ^ (hash >>> 24)) & 0xffffff;
}

export function digestIds(ids: readonly string[]): string {
  const bytes = Buffer.allocUnsafe(ids.length * WIDTH);
  for (const [index, id] of ids.entries()) bytes.writeUIntBE(hashId(id), index * WIDTH, WIDTH);
  return bytes.toString("base64");
}

/** Returns the first of `ids` that the digest does not have. */
export function findStranger(digest: string, ids: readonly string[]): string | undefined {
  if (ids.length === 0) return undefined;
  const bytes = Buffer.from(digest, "base64");
  const known = new Set(Array.from({ length: bytes.length / WIDTH }, (_, at) => bytes.readUIntBE(at * WIDTH, WIDTH)));
  return ids.find((id) => !known.has(hashId(id)));
}
