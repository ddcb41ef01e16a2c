import { type DatabaseRecord, isLocalId, rangeOf } from "@shardfeed/core";
import type { Target } from "./router.js";

/** The part of a request's documents that one range holds. */
export interface Share {
  readonly target: Target;
  /** Into the request's list. */
  readonly indexes: number[];
}

export function targetOf(db: DatabaseRecord, id: string): Target {
  return { db, range: rangeOf(id, db.q), local: isLocalId(id) };
}

export function shareOut(db: DatabaseRecord, ids: readonly string[]): Share[] {
  const shares = new Map<number, Share>();
  ids.forEach((id, index) => {
    const target = targetOf(db, id);
    const key = target.local ? -1 - target.range : target.range;
    const share = shares.get(key);
    if (share) share.indexes.push(index);
    else shares.set(key, { target, indexes: [index] });
  });
  return [...shares.values()];
}
