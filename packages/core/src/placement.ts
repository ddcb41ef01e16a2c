/** Where copies go: for a new database, and one move at a time as the members change. */
import type { DatabaseRecord, Move } from "./database.js";

/**
 * - active: takes copies;
 * - draining: gives its copies away, and stays a member;
 * - leaving: the same, and is then removed;
 * - gone: will never answer again, so its copies are rebuilt from the others, and it is then removed;
 * - removed: remembered, so that an old `--node` flag does not bring it back.
 */
export const MEMBER_STATES = ["active", "draining", "leaving", "gone", "removed"] as const;
export type MemberState = (typeof MEMBER_STATES)[number];

export interface Member {
  readonly name: string;
  /** `host:port`. */
  readonly address: string;
}

export interface MemberRecord extends Member {
  /** "" for none. */
  readonly zone: string;
  readonly state: MemberState;
}

export interface Membership {
  /** Rises with each change. */
  readonly version: number;
  readonly members: readonly MemberRecord[];
  /** Copies are being spread evenly over the active nodes and their zones. */
  readonly rebalancing: boolean;
}

export const NO_MEMBERS: Membership = { version: 0, members: [], rebalancing: false };

export interface PlannedMove {
  readonly database: DatabaseRecord;
  readonly range: number;
  readonly from: string;
  readonly to: string;
}

/** The nodes that hold a copy of the range: those of its placement, and one that is joining or leaving. */
export function holdersOf({ placement, move }: DatabaseRecord, range: number): readonly string[] {
  const voters = placement[range] ?? [];
  return move?.range === range ? [...new Set([...voters, move.from, move.to])] : voters;
}

/** Deals the ranges round the nodes from `offset` on, so that copies and owners are spread over nodes and zones. */
export function placeRanges(
  nodes: readonly Pick<MemberRecord, "name" | "zone">[],
  q: number,
  n: number,
  offset: number,
): string[][] {
  const loads = new Map<string, number>();
  return Array.from({ length: q }, (_, range) => {
    const ring = nodes.map((_node, index) => nodes[(offset + range + index) % nodes.length] as (typeof nodes)[number]);
    const chosen = ring.splice(0, 1);
    while (chosen.length < n) {
      const cost = ({ name, zone }: (typeof nodes)[number]): number =>
        chosen.filter((other) => zone !== "" && other.zone === zone).length * (q + 1) + (loads.get(name) ?? 0);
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
    for (const node of placement.flat()) counts.set(node, (counts.get(node) ?? 0) + 1);
  return counts;
}

/**
 * The best next move, if one is called for, to one of the `live` nodes. Copies on nodes that are not active come first.
 * A rebalance then takes any move that parts two copies in one zone, or evens out two nodes without joining two.
 */
export function planMove(
  databases: readonly DatabaseRecord[],
  membership: Membership,
  live: readonly string[],
): PlannedMove | undefined {
  const members = new Map(membership.members.map((member) => [member.name, member]));
  const targets = live.filter((name) => members.get(name)?.state === "active");
  const loads = countCopies(databases);
  let best: { move: PlannedMove; rank: number[] } | undefined;
  for (const database of databases) {
    const own = countCopies([database]);
    const owned = (node: string): number => database.placement.filter(([owner]) => owner === node).length;
    for (const [range, nodes] of database.placement.entries()) {
      // Every copy that stays must confirm the move.
      if (!nodes.every((node) => live.includes(node) || members.get(node)?.state === "gone")) continue;
      for (const from of nodes) {
        const state = members.get(from)?.state ?? "active";
        if (state === "active" && !membership.rebalancing) continue;
        const zoneMates = (node: string): number =>
          nodes.filter(
            (other) =>
              other !== from && members.get(node)?.zone && members.get(other)?.zone === members.get(node)?.zone,
          ).length;
        for (const to of targets.filter((node) => !nodes.includes(node))) {
          const crowding = zoneMates(to) - zoneMates(from);
          const gap = (loads.get(from) ?? 0) - (loads.get(to) ?? 0);
          if (state === "active" && (crowding > 0 || (crowding === 0 && gap < 2))) continue;
          const urgency = state === "gone" ? 0 : state === "active" ? 2 : 1;
          const ownGap = (own.get(from) ?? 0) - (own.get(to) ?? 0);
          const ownerGap = nodes[0] === from ? owned(from) - owned(to) - 1 : 0;
          const rank = [urgency, crowding, state === "active" ? -gap : (loads.get(to) ?? 0), -ownGap, -ownerGap];
          if (!best || isBefore(rank, best.rank)) best = { move: { database, range, from, to }, rank };
        }
      }
    }
  }
  return best?.move;
}

function isBefore(a: readonly number[], b: readonly number[]): boolean {
  const first = a.findIndex((value, index) => value !== b[index]);
  return first >= 0 && (a[first] as number) < (b[first] as number);
}

/** Add: the new copy starts to replicate, but counts for nothing. */
export function beginMove({ database, range, from, to }: PlannedMove): DatabaseRecord {
  const nodes = database.nodes.includes(to) ? database.nodes : [...database.nodes, to];
  return { ...database, version: database.version + 1, nodes, move: { range, from, to, swapped: false } };
}

/** Once it is repaired, the new copy takes the old one's place, which stops acknowledging but still hands over. */
export function swapMove(database: DatabaseRecord, move: Move): DatabaseRecord {
  const nodes = (database.placement[move.range] ?? []).map((node) => (node === move.from ? move.to : node));
  const placement = database.placement.with(move.range, nodes);
  return { ...database, version: database.version + 1, placement, move: { ...move, swapped: true } };
}

/** Drop: whichever of the two copies is not in the placement is deleted. Before the swap, this calls the move off. */
export function endMove({ move: _move, ...database }: DatabaseRecord): DatabaseRecord {
  return { ...database, version: database.version + 1 };
}
