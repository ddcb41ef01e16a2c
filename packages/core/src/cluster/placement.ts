/** Where a database's copies are, and where those of a new one go. */
import type { DatabaseRecord, Move } from "./database.js";
import type { MemberRecord } from "./membership.js";

/** A database's moves, oldest first. A range has at most one. */
export function movesOf({ move, laterMoves = [] }: DatabaseRecord): readonly Move[] {
  return move ? [move, ...laterMoves] : [];
}

export function moveOf({ move, laterMoves }: DatabaseRecord, range: number): Move | undefined {
  return move?.range === range ? move : laterMoves?.find((later) => later.range === range);
}

/** The nodes that hold a copy of the range: those of its placement, and one that is joining or leaving. */
export function holdersOf(database: DatabaseRecord, range: number): readonly string[] {
  const voters = database.placement[range] ?? [];
  const move = moveOf(database, range);
  return move ? [...new Set([...voters, ...nodesOf(move)])] : voters;
}

export function nodesOf({ from, to }: Move): string[] {
  return [from, to].filter((node) => node !== undefined);
}

type Candidate = Pick<MemberRecord, "name" | "zone">;

/** Assigns owners round-robin from `offset`. Each other copy goes to the least used zone, then the emptiest node. */
export function placeRanges(nodes: readonly Candidate[], q: number, n: number, offset: number): string[][] {
  const nodeAt = (index: number): Candidate => nodes[(offset + index) % nodes.length] as Candidate;
  const loads = new Map<string, number>();
  const addLoad = ({ name }: Candidate): unknown => loads.set(name, (loads.get(name) ?? 0) + 1);
  // The owners are known beforehand, so they count towards the loads from the start.
  for (let range = 0; range < q; range++) addLoad(nodeAt(range));
  return Array.from({ length: q }, (_, range) => {
    const ring = nodes.map((_node, index) => nodeAt(range + index));
    const chosen = ring.splice(0, 1);
    const cost = ({ name, zone }: Candidate): number =>
      chosen.filter((other) => zone !== "" && other.zone === zone).length * (2 * q + 1) + (loads.get(name) ?? 0);
    while (chosen.length < n) {
      const costs = ring.map(cost);
      chosen.push(...ring.splice(costs.indexOf(Math.min(...costs)), 1));
    }
    chosen.slice(1).forEach(addLoad);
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
