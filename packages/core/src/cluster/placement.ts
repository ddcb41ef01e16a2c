/** Where a database's copies are, and where those of a new one go. */

import type { DatabaseRecord, Move } from "./database.js";
import type { MemberRecord } from "./membership.js";

/** A database's moves, oldest first. A range has at most one. */
export function movesOf({ move, laterMoves = [] }: DatabaseRecord): readonly Move[] {
  return move ? [move, ...laterMoves] : [];
}

/** The move of one range, if it has one. */
export function moveOf({ move, laterMoves }: DatabaseRecord, range: number): Move | undefined {
  return move?.range === range ? move : laterMoves?.find((later) => later.range === range);
}

/** The nodes that hold a copy of the range: those of its placement, and one that is joining or leaving. */
export function holdersOf(database: DatabaseRecord, range: number): readonly string[] {
  const voters = database.placement[range] ?? [];
  const move = moveOf(database, range);
  return move ? [...new Set([...voters, move.from, move.to])] : voters;
}

/** Deals the ranges round the nodes from `offset` on, so that copies and owners are spread over nodes and zones. */
export function placeRanges(
  nodes: readonly Pick<MemberRecord, "name" | "zone">[],
  q: number,
  n: number,
  offset: number,
): string[][] {
  // The owners are known beforehand, and count from the start.
  const loads = new Map<string, number>();
  for (let range = 0; range < q; range++) {
    const { name } = nodes[(offset + range) % nodes.length] as (typeof nodes)[number];
    loads.set(name, (loads.get(name) ?? 0) + 1);
  }
  return Array.from({ length: q }, (_, range) => {
    const ring = nodes.map((_node, index) => nodes[(offset + range + index) % nodes.length] as (typeof nodes)[number]);
    const chosen = ring.splice(0, 1);
    while (chosen.length < n) {
      const cost = ({ name, zone }: (typeof nodes)[number]): number =>
        chosen.filter((other) => zone !== "" && other.zone === zone).length * (2 * q + 1) + (loads.get(name) ?? 0);
      const costs = ring.map(cost);
      chosen.push(...ring.splice(costs.indexOf(Math.min(...costs)), 1));
    }
    for (const { name } of chosen.slice(1)) loads.set(name, (loads.get(name) ?? 0) + 1);
    return chosen.map(({ name }) => name);
  });
}

/** How many copies each node has in the placements. */
export function countCopies(databases: Iterable<DatabaseRecord>): Map<string, number> {
  const counts = new Map<string, number>();
  for (const { placement } of databases)
    for (const nodes of placement) for (const node of nodes) counts.set(node, (counts.get(node) ?? 0) + 1);
  return counts;
}
