/**
 * Each restricted member has `_local` documents of their own, as if the database were theirs alone. Replicators name
 * their checkpoints after the two databases, so two members' may have the same id.
 */
import { hash } from "node:crypto";
import type { ListOptions } from "@shardfeed/coordinator";
import { compareUtf8, isLocalId, LOCAL_PREFIX, type User } from "@shardfeed/core";

const HASH_LENGTH = 32;

/** The id of a deleted `_local` document stays on disk, so it has only a hash of the name. Anonymous clients share one. */
function prefixOf({ name }: User): string {
  return `${LOCAL_PREFIX}member-${hash("sha256", JSON.stringify(name)).slice(0, HASH_LENGTH)}/`;
}

/** The id under which a document is stored. Any but a `_local` one stays as it is. */
export function storedIdOf(user: User, id: string): string {
  return isLocalId(id) ? prefixOf(user) + id.slice(LOCAL_PREFIX.length) : id;
}

export function shownIdOf(user: User, storedId: string): string {
  return LOCAL_PREFIX + storedId.slice(prefixOf(user).length);
}

/** A listing of the stored ids that stand for those that the member asks for. */
export function ownLocalRange(user: User, options: ListOptions): ListOptions {
  const low = prefixOf(user);
  // No stored id is one of these two, and all of the member's lie between them.
  const high = `${low.slice(0, -1)}0`;
  const bound = (key: string | undefined, absent: string): string => {
    if (key === undefined) return absent;
    if (isLocalId(key)) return storedIdOf(user, key);
    return compareUtf8(key, LOCAL_PREFIX) < 0 ? low : high;
  };
  const [first, last] = options.descending ? [high, low] : [low, high];
  return { ...options, startKey: bound(options.startKey, first), endKey: bound(options.endKey, last), uncounted: true };
}
