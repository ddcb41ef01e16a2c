/**
 * The steps of a reshard, as changes to a database's record. The number of copies changes first, by moves. Then each
 * holder *prepares* the children of its copies, and one swap of the record *flips* the database to them.
 */
import { ApiError, badRequest } from "../errors.js";
import { LIMITS } from "../limits.js";
import type { DatabaseRecord, Move } from "./database.js";
import { endMove } from "./moves.js";
import { movesOf } from "./placement.js";
import { ancestorOf } from "./range.js";

export interface Shape {
  readonly q: number;
  readonly n: number;
}

export type ReshardPhase = "adding copies" | "removing copies" | "preparing" | "switching";

/** What a node has on its disk, in bytes. */
export interface NodeSpace {
  readonly node: string;
  /** Taken by its copies of the database. */
  readonly used: number;
  readonly free: number;
}

/** A node stops filling children when it has less than this free, because a full disk would stop the node. */
export const DISK_RESERVE_BYTES = 32 * 1024 * 1024;
/** LevelDB needs room beyond the data while it compacts. */
const DISK_MARGIN = 1.25;

/** Undefined if nothing is left to do, although the record may not say so yet. */
export function reshardPhase(database: DatabaseRecord): ReshardPhase | undefined {
  const { reshard, placement, q } = database;
  if (!reshard) return undefined;
  if (reshard.flipped) return "switching";
  const moves = movesOf(database);
  if (placement.some(({ length }) => length < reshard.n) || moves.some(({ from }) => from === undefined))
    return "adding copies";
  if (placement.some(({ length }) => length > reshard.n) || moves.some(({ to }) => to === undefined))
    return "removing copies";
  return reshard.q > q ? "preparing" : undefined;
}

/** The record with the reshard in it, or undefined if the database has that shape or is on its way there. */
export function beginReshard(
  database: DatabaseRecord,
  asked: Partial<Shape>,
  activeNodes: number,
): DatabaseRecord | undefined {
  const { reshard } = database;
  const { q = (reshard ?? database).q, n = (reshard ?? database).n } = asked;
  if (q === (reshard ?? database).q && n === (reshard ?? database).n) return undefined;
  if (q > LIMITS.rangesMax) throw badRequest(`q may be at most ${LIMITS.rangesMax}.`);
  if (q % database.q !== 0)
    throw badRequest(`q can only grow by a whole factor, and ${q} is not a multiple of ${database.q}.`);
  if (reshard) {
    const advice = reshard.flipped ? "Wait for it." : "Wait for it, or call it off.";
    throw new ApiError("conflict", `A reshard to q=${reshard.q} and n=${reshard.n} is under way. ${advice}`);
  }
  checkEnoughNodes(n, activeNodes);
  return { ...database, version: database.version + 1, reshard: { q, n, fromN: database.n } };
}

/** The children are given up at once. Copies that were added or removed are put back, by a reshard of its own. */
export function cancelReshard(database: DatabaseRecord, activeNodes: number): DatabaseRecord {
  const { reshard, q, version } = database;
  if (!reshard) throw new ApiError("not_found", "No reshard is under way.");
  if (reshard.flipped) throw new ApiError("conflict", `It is too late: the database already has q=${q}.`);
  checkEnoughNodes(reshard.fromN, activeNodes);
  const isNeedless = ({ from, to, swapped }: Move): boolean => !swapped && (from === undefined || to === undefined);
  const stopped = movesOf(database)
    .filter(isNeedless)
    .reduce((record, move) => endMove(record, move), database);
  const back = { ...stopped, version: version + 1, reshard: { q, n: reshard.fromN, fromN: reshard.fromN } };
  return reshardPhase(back) ? back : { ...back, reshard: undefined };
}

/**
 * The record after the flip. Each child stays on its parent's nodes, but in another order, so that the children of one
 * range have different owners.
 */
export function flip(database: DatabaseRecord): DatabaseRecord {
  const { move: _move, laterMoves: _laterMoves, reshard, settings, ...rest } = database;
  if (!reshard) return database;
  const { q } = reshard;
  const placement = Array.from({ length: q }, (_, child) => {
    const nodes = database.placement[ancestorOf(child, q, database.q)] ?? [];
    const turn = (child % (q / database.q)) % nodes.length;
    return [...nodes.slice(turn), ...nodes.slice(0, turn)];
  });
  const earlierQs = [...(settings.earlierQs ?? []), database.q];
  const changed = { q, placement, reshard: { ...reshard, flipped: true }, settings: { ...settings, earlierQs } };
  return { ...rest, version: rest.version + 1, ...changed };
}

export function endReshard({ reshard: _reshard, ...rest }: DatabaseRecord): DatabaseRecord {
  return { ...rest, version: rest.version + 1 };
}

/** Fails if a node lacks room for its part. Until the flip, a node holds its parents and their children. */
export function checkDiskSpace(database: DatabaseRecord, target: Shape, nodes: readonly NodeSpace[]): void {
  const sum = (bytes: readonly number[]): number => bytes.reduce((all, each) => all + each, 0);
  const oneCopy = sum(nodes.map(({ used }) => used)) / database.n;
  // New copies can go only where a range is not yet, so the nodes that hold the least get the most.
  const lacks = nodes.map(({ used }) => Math.max(0, oneCopy - used));
  const added = Math.min(1, (Math.max(0, target.n - database.n) * oneCopy) / (sum(lacks) || 1));
  for (const [index, { node, used, free }] of nodes.entries()) {
    const gained = added * (lacks[index] as number);
    const bytes = gained + (target.q > database.q ? used + gained : 0);
    const needed = bytes * DISK_MARGIN + DISK_RESERVE_BYTES;
    if (bytes === 0 || free >= needed) continue;
    const mib = (amount: number): string => `${Math.round(amount / 2 ** 20)} MiB`;
    throw new ApiError("conflict", `${node} has too little disk: ${mib(free)} is free, and it needs ${mib(needed)}.`);
  }
}

function checkEnoughNodes(n: number, activeNodes: number): void {
  if (n <= activeNodes) return;
  throw new ApiError("conflict", `n=${n} needs ${n} active nodes, and there are ${activeNodes}. Add a node first.`);
}
