/** Plans which copy to move next as the members change, and applies the steps of a move to a database's record. */
import type { DatabaseRecord, Move } from "./database.js";
import { isLost, type MemberRecord, type MemberState, type Membership } from "./membership.js";
import { countCopies, moveOf, movesOf, nodesOf } from "./placement.js";

export interface PlannedMove extends Omit<Move, "swapped"> {
  readonly database: DatabaseRecord;
}

/** What blocks a move: one node, or two that do not replicate. Any move that involves all of them would stall too. */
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
  /** Whether the move has been stalled for so long that what it has copied may be thrown away. */
  readonly overdue: boolean;
}

/** The state of the cluster at a moment when no move is making progress. */
export interface MoveSituation {
  readonly databases: readonly DatabaseRecord[];
  readonly membership: Membership;
  readonly live: readonly string[];
  readonly stalled: readonly StalledMove[];
  /** The obstacles of moves that ended recently. They may have cleared since. */
  readonly pastObstacles: readonly Obstacle[];
  readonly onePerDatabase: boolean;
}

export type Decision = { readonly begin: PlannedMove } | { readonly cancel: StalledMove };

/** No move begins while this many are under way, because all of them copy at once if their obstacles clear together. */
export const MOVES_MAX = 4;

/** A member with its `load`, which is its number of copies. */
interface PlanNode extends MemberRecord {
  readonly load: number;
  /** Whether the node is live or given up. A move needs the confirmation of every holder that is not given up. */
  readonly usable: boolean;
}

/** Copies are moved off the nodes with the lowest number first. */
const URGENCY: Readonly<Record<MemberState, number>> = { gone: 0, removed: 0, draining: 1, leaving: 1, active: 2 };
/** At most this many equally ranked moves go on to `tieBreakRank`, which bounds the cost of a plan. */
const TIES_MAX = 512;

/**
 * Decides what to do while no move is making progress. A move that avoids every obstacle is best. Failing that, a
 * stalled move is called off if that lets such a move begin. Only as a last resort are past obstacles ignored.
 */
export function decideMove(situation: MoveSituation): Decision | undefined {
  const { databases, membership, live, stalled, pastObstacles, onePerDatabase } = situation;
  const present = stalled.flatMap(({ obstacles }) => obstacles);
  const all = [...present, ...pastObstacles];
  const plan = (records: readonly DatabaseRecord[], obstacles: readonly Obstacle[]): PlannedMove | undefined =>
    records.flatMap(movesOf).length < MOVES_MAX
      ? planMove(records, membership, live, { obstacles, onePerDatabase })
      : undefined;
  const unblocksAnother = ({ database, move }: StalledMove): boolean => {
    const without = databases.map((each) => (each === database ? endMove(each, move) : each));
    return plan(without, all) !== undefined;
  };

  const clear = plan(databases, all);
  if (clear) return { begin: clear };
  // After the swap the old copy may hold acknowledged writes that the others lack, so the move must be completed.
  const cancel = stalled.find((each) => each.overdue && !each.move.swapped && unblocksAnother(each));
  if (cancel) return { cancel };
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
  const moving = databases.flatMap(movesOf).flatMap(nodesOf);
  return retiring.filter((name) => !copies.has(name) && !moving.includes(name));
}

/**
 * Picks the next move to one of the `live` nodes, if any is needed. Copies on nodes that are not active come first.
 * A rebalance then takes a move that separates two copies in one zone, or evens out two nodes with no harm to zones.
 * The moves under way count as made, so that two of them never fix the same imbalance. Failing all that, the move adds
 * or removes a copy for a reshard.
 */
export function planMove(
  databases: readonly DatabaseRecord[],
  membership: Membership,
  live: readonly string[],
  { obstacles = [], onePerDatabase = false }: PlanLimits = {},
): PlannedMove | undefined {
  const loads = countCopies(databases.map(withMovesMade));
  // A node that has been given up is not asked to confirm anything, so it is no obstacle.
  const lost = membership.members.filter(isLost).map(({ name }) => name);
  const effective = obstacles.filter((obstacle) => !obstacle.some((node) => lost.includes(node)));
  const isBlocked = (nodes: readonly string[], to?: string): boolean =>
    effective.some((obstacle) => obstacle.every((node) => node === to || nodes.includes(node)));
  const planNodes = membership.members.map((member): PlanNode => {
    const { name, state } = member;
    return { ...member, load: loads.get(name) ?? 0, usable: live.includes(name) || URGENCY[state] === 0 };
  });
  const byName = new Map(planNodes.map((node) => [node.name, node]));
  const targets = planNodes.filter(({ state, usable }) => state === "active" && usable).sort((a, b) => a.load - b.load);
  // A rank is [urgency, change in the copies that share a zone, load], and the lowest wins.
  let best: readonly number[] = [Number.POSITIVE_INFINITY];
  let ties: PlannedMove[] = [];
  let resize: PlannedMove | undefined;
  const isContender = (rank: readonly number[]): boolean => compareRanks(rank, best) < (ties.length < TIES_MAX ? 1 : 0);

  for (const database of databases) {
    if (onePerDatabase && database.move) continue;
    for (const [range, nodes] of database.placement.entries()) {
      if (moveOf(database, range)) continue;
      const holders = nodes.map((node) => byName.get(node));
      if (!holders.every((node): node is PlanNode => node?.usable === true)) continue;
      if (!resize && database.reshard && !isBlocked(nodes)) {
        const free = targets.filter((to) => !holders.includes(to) && !isBlocked(nodes, to.name));
        const ends = planResize(holders, free, database.reshard.n);
        resize = ends && { database, range, ...ends };
      }
      for (const from of holders) {
        const isRebalance = from.state === "active";
        // A copy that moved now would have to be split again on its new node.
        if (isRebalance && (!membership.rebalancing || database.reshard)) continue;
        const sharingZone = copiesInZone(holders, from, from);
        for (const to of targets) {
          const load = isRebalance ? to.load - from.load : to.load;
          // Targets are sorted by load. If this one would not do even in a zone of its own, no later one will.
          if (
            (isRebalance && sharingZone === 0 && load > -2) ||
            !isContender([URGENCY[from.state], -sharingZone, load])
          )
            break;
          const crowding = copiesInZone(holders, from, to) - sharingZone;
          if (holders.includes(to) || (isRebalance && (crowding > 0 || (crowding === 0 && load > -2)))) continue;
          if (isBlocked(nodes, to.name)) continue;
          const rank = [URGENCY[from.state], crowding, load];
          if (compareRanks(rank, best) < 0) [best, ties] = [rank, []];
          if (isContender(rank)) ties.push({ database, range, from: from.name, to: to.name });
        }
      }
    }
  }
  const ranked = ties.map((move) => ({ move, rank: tieBreakRank(move) }));
  return ranked.sort((a, b) => compareRanks(a.rank, b.rank))[0]?.move ?? resize;
}

/** The node that gains or loses a copy of a range that should have `n`. `free` has those that could gain one. */
function planResize(
  holders: readonly PlanNode[],
  free: readonly PlanNode[],
  n: number,
): Pick<Move, "from" | "to"> | undefined {
  const best = (nodes: readonly PlanNode[], rank: (node: PlanNode) => number[]): string | undefined =>
    nodes.toSorted((a, b) => compareRanks(rank(a), rank(b)))[0]?.name;
  const sharingZone = (node: PlanNode): number => copiesInZone(holders, node, node);
  if (holders.length > n) {
    // Among equals the last goes, so that the owner stays.
    return { from: best(holders.toReversed(), (node) => [URGENCY[node.state], -sharingZone(node), -node.load]) };
  }
  const to = holders.length < n ? best(free, (node) => [sharingZone(node), node.load]) : undefined;
  return to === undefined ? undefined : { to };
}

function withMovesMade(database: DatabaseRecord): DatabaseRecord {
  return movesOf(database).reduce((record, move) => (move.swapped ? record : swapMove(record, move)), database);
}

/** How many of a range's copies, besides the one that moves, are in the zone of `node`. */
function copiesInZone(holders: readonly PlanNode[], from: PlanNode, { zone }: PlanNode): number {
  return zone === "" ? 0 : holders.reduce((count, other) => count + Number(other !== from && other.zone === zone), 0);
}

/** Prefers the move that best evens out its own database's copies, and then its owners. */
function tieBreakRank({ database, range, from = "", to = "" }: PlannedMove): number[] {
  const { placement } = withMovesMade(database);
  let [copies, owners] = [0, 1];
  for (const nodes of placement) {
    copies += Number(nodes.includes(to)) - Number(nodes.includes(from));
    owners += Number(nodes[0] === to) - Number(nodes[0] === from);
  }
  return [copies, placement[range]?.[0] === from ? owners : 0];
}

function compareRanks(a: readonly number[], b: readonly number[]): number {
  for (let index = 0; index < a.length; index++) {
    if (a[index] !== b[index]) return (a[index] as number) < (b[index] as number) ? -1 : 1;
  }
  return 0;
}

/** The first step: the new copy starts to replicate, but counts towards no majority. */
export function beginMove({ database, range, from, to }: PlannedMove): DatabaseRecord {
  const nodes = to === undefined || database.nodes.includes(to) ? database.nodes : [...database.nodes, to];
  return withMoves({ ...database, nodes }, [...movesOf(database), { range, from, to, swapped: false }]);
}

/** Once the new copy has caught up, it replaces the old one, which no longer counts but still replicates. */
export function swapMove(database: DatabaseRecord, move: Move): DatabaseRecord {
  const { from, to = [] } = move;
  const before = database.placement[move.range] ?? [];
  const nodes = from === undefined ? before.concat(to) : before.flatMap((node) => (node === from ? to : node));
  const placement = database.placement.with(move.range, nodes);
  const moves = movesOf(database).map((each) => (each.range === move.range ? { ...move, swapped: true } : each));
  return withMoves({ ...database, placement }, moves);
}

/** The last step: the copy that is not in the placement is deleted. Before the swap, this calls the move off. */
export function endMove(database: DatabaseRecord, move: Move | undefined = database.move): DatabaseRecord {
  const others = movesOf(database).filter(({ range }) => range !== move?.range);
  return withMoves(database, others);
}

/** The next version of a record. With one move or none, it has only members that protocol level 1 knows. */
function withMoves(database: DatabaseRecord, moves: readonly Move[]): DatabaseRecord {
  const { move: _move, laterMoves: _laterMoves, ...rest } = database;
  const [move, ...laterMoves] = moves;
  // A copy that is being added counts towards `n` only once the earlier writes are on a majority of the larger number.
  const isGrowing = (range: number): boolean =>
    moves.some((each) => each.range === range && each.swapped && each.from === undefined);
  const n = Math.min(...rest.placement.map(({ length }, range) => length - Number(isGrowing(range))));
  return { ...rest, n, version: rest.version + 1, ...(move && { move }), ...(laterMoves.length > 0 && { laterMoves }) };
}
