/**
 * Which copies of one log a node keeps while ranges are split. A node never deletes a parent until its children hold
 * all that it holds. That is as true of a node that was away for several splits as of one that was prepared.
 */
import { type DatabaseRecord, everyQ } from "./database.js";
import { holdersOf } from "./placement.js";
import { ancestorOf, descendantsOf } from "./range.js";
import { flip, reshardPhase } from "./reshard.js";

/** A range of the database, as it was or will be at the `q` of this record. */
export interface RangeAt {
  readonly database: DatabaseRecord;
  readonly range: number;
}

/** A copy with the children that it is filling, if any. They are dormant until it is deleted. */
export interface Family extends RangeAt {
  readonly children: readonly RangeAt[];
}

/** A family whose `q` is below the database's has been flipped away from, and only waits to be deleted. */
export function planFamilies(database: DatabaseRecord, node: string, isHeld: (at: RangeAt) => boolean): Family[] {
  const earlier = everyQ(database)
    .slice(0, -1)
    .map((_, splits) => asItWas(database, splits));
  const next = reshardPhase(database) === "preparing" ? flip(database) : undefined;
  const families: (RangeAt & { children: RangeAt[] })[] = [];
  for (const range of database.placement.keys()) {
    if (!holdersOf(database, range).includes(node)) continue;
    // The oldest is the one that was in use. Any between it and this range are children that were never finished.
    const ancestor = earlier
      .map((old) => ({ database: old, range: ancestorOf(range, database.q, old.q) }))
      .find(isHeld);
    const last = families.at(-1);
    if (!ancestor) {
      const children = next
        ? descendantsOf(range, database.q, next.q).map((at) => ({ database: next, range: at }))
        : [];
      families.push({ database, range, children });
    } else if (last?.database === ancestor.database && last.range === ancestor.range) {
      last.children.push({ database, range });
    } else families.push({ ...ancestor, children: [{ database, range }] });
  }
  return families;
}

/** Enough of the record after so many splits to name a copy. It has no peers. */
function asItWas(database: DatabaseRecord, splits: number): DatabaseRecord {
  const { move: _move, laterMoves: _laterMoves, settings, ...rest } = database;
  const qs = everyQ(database);
  return { ...rest, q: qs[splits] as number, placement: [], settings: { ...settings, earlierQs: qs.slice(0, splits) } };
}
