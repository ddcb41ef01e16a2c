/** Finds the range that holds a document, and groups the documents of a request by range. */
import { type DatabaseRecord, isLocalId, rangeOf } from "@shardfeed/core";
import type { Target } from "./router.js";

export interface RangeGroup {
  readonly target: Target;
  /** The indexes of this range's documents in the request's list. */
  readonly indexes: number[];
}

export function documentTarget(db: DatabaseRecord, id: string): Target {
  return { db, range: rangeOf(id, db.q), local: isLocalId(id) };
}

export function groupByRange(db: DatabaseRecord, ids: readonly string[]): RangeGroup[] {
  const groups = new Map<number, RangeGroup>();
  ids.forEach((id, index) => {
    const target = documentTarget(db, id);
    const key = target.local ? -1 - target.range : target.range;
    const group = groups.get(key);
    if (group) group.indexes.push(index);
    else groups.set(key, { target, indexes: [index] });
  });
  return [...groups.values()];
}
