/** Which copy to move next as the members change, and the steps of a move. */
import type { DatabaseRecord, Move } from "./database.js";
import type { MemberRecord, MemberState, Membership } from "./membership.js";
import { countCopies } from "./placement.js";

export interface PlannedMove {
  readonly database: DatabaseRecord;
  readonly range: number;
  readonly from: string;
  readonly to: string;
}

/** A member, as a plan sees it. */
interface Seat extends MemberRecord {
  readonly load: number;
  /** Whether a move that involves it can go on: every copy of the range that is not gone must confirm the move. */
  readonly usable: boolean;
}

/** Lower ranks come first. */
const URGENCY: Readonly<Record<MemberState, number>> = { gone: 0, removed: 0, draining: 1, leaving: 1, active: 2 };
/** How many equally good moves are compared for what they do to their own database, which bounds a plan's cost. */
const TIES_MAX = 512;

/**
 * The best next move, if one is called for, to one of the `live` nodes. Copies on nodes that are not active come first.
 * A rebalance then takes any move that parts two copies in one zone, or evens out two nodes without joining two.
 */
export function planMove(
  databases: readonly DatabaseRecord[],
  membership: Membership,
  live: readonly string[],
): PlannedMove | undefined {
  const loads = countCopies(databases);
  const seats = membership.members.map((member): Seat => {
    const { name, state } = member;
    return { ...member, load: loads.get(name) ?? 0, usable: live.includes(name) || URGENCY[state] === 0 };
  });
  const byName = new Map(seats.map((seat) => [seat.name, seat]));
  const targets = seats.filter(({ state, usable }) => state === "active" && usable).sort((a, b) => a.load - b.load);
  let best: readonly number[] = [Number.POSITIVE_INFINITY];
  let ties: PlannedMove[] = [];
  const isWorthy = (rank: readonly number[]): boolean => compare(rank, best) < (ties.length < TIES_MAX ? 1 : 0);

  for (const database of databases) {
    for (const [range, nodes] of database.placement.entries()) {
      const holders = nodes.map((node) => byName.get(node));
      if (!holders.every((seat): seat is Seat => seat?.usable === true)) continue;
      for (const from of holders) {
        const optional = from.state === "active";
        if (optional && !membership.rebalancing) continue;
        const parted = zoneMates(holders, from, from);
        for (const to of targets) {
          const load = optional ? to.load - from.load : to.load;
          // The later targets are no emptier, so if this one is no good even in a zone of its own, neither are they.
          if ((optional && parted === 0 && load > -2) || !isWorthy([URGENCY[from.state], -parted, load])) break;
          const crowding = zoneMates(holders, from, to) - parted;
          if (holders.includes(to) || (optional && (crowding > 0 || (crowding === 0 && load > -2)))) continue;
          const rank = [URGENCY[from.state], crowding, load];
          if (compare(rank, best) < 0) [best, ties] = [rank, []];
          if (isWorthy(rank)) ties.push({ database, range, from: from.name, to: to.name });
        }
      }
    }
  }
  const ranked = ties.map((move) => ({ move, rank: rankWithin(move) }));
  return ranked.sort((a, b) => compare(a.rank, b.rank))[0]?.move;
}

/** How many of a range's copies, besides the one that moves, are in the zone of `node`. */
function zoneMates(holders: readonly Seat[], from: Seat, { zone }: Seat): number {
  return zone === "" ? 0 : holders.reduce((count, other) => count + Number(other !== from && other.zone === zone), 0);
}

/** Prefers the move that best evens out its own database's copies, and then its owners. */
function rankWithin({ database: { placement }, range, from, to }: PlannedMove): number[] {
  let [copies, owners] = [0, 1];
  for (const nodes of placement) {
    copies += Number(nodes.includes(to)) - Number(nodes.includes(from));
    owners += Number(nodes[0] === to) - Number(nodes[0] === from);
  }
  return [copies, placement[range]?.[0] === from ? owners : 0];
}

function compare(a: readonly number[], b: readonly number[]): number {
  for (let index = 0; index < a.length; index++) {
    if (a[index] !== b[index]) return (a[index] as number) < (b[index] as number) ? -1 : 1;
  }
  return 0;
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
