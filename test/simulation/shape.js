// Chooses a seed's cluster and its kinds of fault. Each seed has only some kinds, so that no kind is always drowned out
// by another.

import { Random } from "./random.js";

/** The share of seeds that have each kind. A kind that another one depends on ends up more common than this. */
const ODDS = {
  crash: 0.8,
  network: 0.6,
  disk: 0.55,
  disaster: 0,
  trim: 0.4,
  recreate: 0.1,
  move: 0.25,
  stall: 0.14,
  slow: 0.06,
  stop: 0.25,
  skew: 0.06,
  pause: 0.07,
  stale: 0.08,
  cut: 0.06,
  retention: 0.05,
};

/** The share of seeds that have consumers. */
const CONSUMER_ODDS = 0.12;

/** The share of seeds that take backups and restore them. */
const BACKUP_ODDS = 0.12;

/** The share of seeds that split their ranges and change their number of copies. */
const RESHARD_ODDS = 0.25;

/** The share of seeds that have readers whose channels change. */
const MEMBER_ODDS = 0.25;
/** Gives that choice its own generator. With this offset, the seeds that tests replay for an old bug have no members. */
const MEMBER_SEED_OFFSET = 2 ** 25;

/** @typedef {keyof typeof ODDS | "consumers" | "backups" | "reshard" | "members"} Kind */
/** @typedef {ReturnType<typeof chooseShape>} Shape */

const FAULT_KINDS = /** @type {(keyof typeof ODDS)[]} */ (Object.keys(ODDS));
/** @type {Kind[]} */
export const KINDS = [...FAULT_KINDS, "consumers", "backups", "reshard", "members"];

/**
 * With `forced`, the seed has only those kinds, and the kinds that they depend on.
 * @param {number} seed
 * @param {Random} random
 * @param {Kind[]} [forced]
 * @param {Kind[]} [added] Kinds that the seed has besides its own.
 */
export function chooseShape(seed, random, forced, added = []) {
  /** @type {Set<Kind>} */
  const kinds = new Set(forced ?? FAULT_KINDS.filter((kind) => random.chance(ODDS[kind])));
  // These choices have a generator of their own, so that a share can change without changing the other seeds' runs.
  const extras = new Random(-seed);
  if (!forced && extras.chance(CONSUMER_ODDS)) kinds.add("consumers");
  if (!forced && extras.chance(BACKUP_ODDS)) kinds.add("backups");
  if (!forced && extras.chance(RESHARD_ODDS)) kinds.add("reshard");
  if (!forced && new Random(-seed - MEMBER_SEED_OFFSET).chance(MEMBER_ODDS)) kinds.add("members");
  for (const kind of added) kinds.add(kind);
  if (!forced && kinds.has("disk") && random.chance(0.25)) kinds.add("disaster");
  if (kinds.has("skew")) kinds.add("retention");
  // A catalog can be stale only if it changes.
  if (kinds.has("stale") && !kinds.has("recreate")) kinds.add(random.chance(0.75) ? "move" : "recreate");
  const n = random.pick([1, 2, 3, 3, 3, 3, 5]);
  const spare = kinds.has("move") ? 1 + random.below(n < 5 ? 2 : 1) : Number(n < 5 && random.chance(0.15));
  const shape = {
    n,
    nodes: n + spare,
    // The cost of a seed grows with q, and most faults need only one range.
    q: random.weighted([
      [64, 1],
      [28, 2],
      [5, 3 + random.below(5)],
      [2, 8],
      [1, 16],
    ]),
    coordinators: kinds.has("stale") || kinds.has("cut") ? 2 : random.pick([1, 2]),
    documents: 2 + random.below(10),
    kinds: [...kinds],
  };
  return kinds.has("reshard") ? withRoomToGrow(shape, extras) : { ...shape, qMax: undefined };
}

/**
 * Begins with few ranges, so that several splits stay cheap, and often with a node for another copy.
 * @template {{ n: number, nodes: number, q: number }} T
 * @param {T} shape
 * @param {Random} random
 */
function withRoomToGrow(shape, random) {
  const q = shape.q > 1 && random.chance(0.4) ? 2 : 1;
  const nodes = shape.n < 5 && random.chance(0.6) ? Math.max(shape.nodes, shape.n + 1) : shape.nodes;
  return { ...shape, q, nodes, qMax: random.pick([4, 4, 4, 4, 4, 6, 6, 9]) };
}
