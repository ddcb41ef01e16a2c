/** Which copy to move next as the members change, and the steps of a move. */
import type { DatabaseRecord, Move } from "./database.js";
import { isLost, type MemberRecord, type MemberState, type Membership } from "./membership.js";
import { countCopies, moveOf, movesOf } from "./placement.js";

export interface PlannedMove {
  readonly database: DatabaseRecord;
  readonly range: number;
  readonly from: string;
  readonly to: string;
}

/** What holds a move up: one node, or two that do not replicate. A move that needs all of them would stall too. */
export type Obstacle = readonly string[];

export interface PlanLimits {
  readonly obstacles?: readonly Obstacle[];
  /** Set while some process is too old to follow a record that has several moves. */
  readonly onePerDatabase?: boolean;
}

/** A move under way that has stopped making progress. */
export interface StalledMove {
  readonly database: DatabaseRecord;
  readonly move: Move;
  readonly obstacles: readonly Obstacle[];
  /** It has stood still for so long that what it has copied may be thrown away. */
  readonly overdue: boolean;
}

export interface Standstill {
  readonly databases: readonly DatabaseRecord[];
  readonly membership: Membership;
  readonly live: readonly string[];
  /** Every move under way. */
  readonly stalled: readonly StalledMove[];
  /** What held up the moves that ended lately. They may have gone since. */
  readonly pastObstacles: readonly Obstacle[];
  readonly onePerDatabase: boolean;
}

export type Decision = { readonly begin: PlannedMove } | { readonly callOff: StalledMove };

/** No move begins while this many are under way. All of them copy at once if their obstacles go together. */
export const MOVES_MAX = 4;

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
 * What to do while no move is making progress. A move that avoids every obstacle is best. Failing that, a stalled move
 * is called off if that makes way for one. Only then are past obstacles tried again.
 */
export function decideMove(standstill: Standstill): Decision | undefined {
  const { databases, membership, live, stalled, pastObstacles, onePerDatabase } = standstill;
  const present = stalled.flatMap(({ obstacles }) => obstacles);
  const all = [...present, ...pastObstacles];
  const plan = (records: readonly DatabaseRecord[], obstacles: readonly Obstacle[]): PlannedMove | undefined =>
    records.flatMap(movesOf).length < MOVES_MAX
      ? planMove(records, membership, live, { obstacles, onePerDatabase })
      : undefined;
  const makesWay = ({ database, move }: StalledMove): boolean => {
    const without = databases.map((each) => (each === database ? endMove(each, move) : each));
    return plan(without, all) !== undefined;
  };

  const clear = plan(databases, all);
  if (clear) return { begin: clear };
  // After the swap the old copy may hold acknowledged writes that the others lack, so the move has to be seen through.
  const callOff = stalled.find((each) => each.overdue && !each.move.swapped && makesWay(each));
  if (callOff) return { callOff };
  const retry = pastObstacles.length > 0 ? plan(databases, present) : undefined;
  return retry && { begin: retry };
}

/** Given the pairs of nodes that fail to replicate, blames the one node that is in all of them, or else each pair. */
export function obstaclesOf(pairs: readonly (readonly [string, string])[]): readonly Obstacle[] {
  const common = pairs[0]?.filter((node) => pairs.every((pair) => pair.includes(node))) ?? [];
  return common.length > 0 ? [common] : pairs;
}

/** The nodes that are to be removed, and that no placement and no move names any more. */
export function removableNodes(databases: readonly DatabaseRecord[], { members }: Membership): string[] {
  const retiring = members.filter(({ state }) => state === "leaving" || state === "gone").map(({ name }) => name);
  if (retiring.length === 0) return [];
  const copies = countCopies(databases);
  const moving = databases.flatMap(movesOf).flatMap(({ from, to }) => [from, to]);
  return retiring.filter((name) => !copies.has(name) && !moving.includes(name));
}

/**
 * The best next move, if one is called for, to one of the `live` nodes. Copies on nodes that are not active come first.
 * A rebalance then takes any move that parts two copies in one zone, or evens out two nodes without joining two.
 * The moves under way count as made, so that no gap is filled twice.
 */
export function planMove(
  databases: readonly DatabaseRecord[],
  membership: Membership,
  live: readonly string[],
  { obstacles = [], onePerDatabase = false }: PlanLimits = {},
): PlannedMove | undefined {
  const loads = countCopies(databases.map(withMovesMade));
  // A node that has been given up is not asked, so it holds nothing up.
  const lost = membership.members.filter(isLost).map(({ name }) => name);
  const standing = obstacles.filter((obstacle) => !obstacle.some((node) => lost.includes(node)));
  const isBlocked = (nodes: readonly string[], to: string): boolean =>
    standing.some((obstacle) => obstacle.every((node) => node === to || nodes.includes(node)));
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
    if (onePerDatabase && database.move) continue;
    for (const [range, nodes] of database.placement.entries()) {
      if (moveOf(database, range)) continue;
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
          if (isBlocked(nodes, to.name)) continue;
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

function withMovesMade(database: DatabaseRecord): DatabaseRecord {
  return movesOf(database).reduce((record, move) => (move.swapped ? record : swapMove(record, move)), database);
}

/** How many of a range's copies, besides the one that moves, are in the zone of `node`. */
function zoneMates(holders: readonly Seat[], from: Seat, { zone }: Seat): number {
  return zone === "" ? 0 : holders.reduce((count, other) => count + Number(other !== from && other.zone === zone), 0);
}

/** Prefers the move that best evens out its own database's copies, and then its owners. */
function rankWithin({ database, range, from, to }: PlannedMove): number[] {
  const { placement } = withMovesMade(database);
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
  return withMoves({ ...database, nodes }, [...movesOf(database), { range, from, to, swapped: false }]);
}

/** Once it is repaired, the new copy takes the old one's place, which stops acknowledging but still hands over. */
export function swapMove(database: DatabaseRecord, move: Move): DatabaseRecord {
  const nodes = (database.placement[move.range] ?? []).map((node) => (node === move.from ? move.to : node));
  const placement = database.placement.with(move.range, nodes);
  const moves = movesOf(database).map((each) => (each.range === move.range ? { ...move, swapped: true } : each));
  return withMoves({ ...database, placement }, moves);
}

/** Drop: whichever of the two copies is not in the placement is deleted. Before the swap, this calls the move off. */
export function endMove(database: DatabaseRecord, move: Move | undefined = database.move): DatabaseRecord {
  const others = movesOf(database).filter(({ range }) => range !== move?.range);
  return withMoves(database, others);
}

/** The next version of a record. With one move or none, it has only members that protocol level 1 knows. */
function withMoves(database: DatabaseRecord, [move, ...laterMoves]: readonly Move[]): DatabaseRecord {
  const { move: _move, laterMoves: _laterMoves, ...rest } = database;
  return { ...rest, version: rest.version + 1, ...(move && { move }), ...(laterMoves.length > 0 && { laterMoves }) };
}
