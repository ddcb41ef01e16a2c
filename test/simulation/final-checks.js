// The checks that are made once the faults have healed and the copies have converged.
import { CONSUMERS_DATABASE, covers, includes, isOnPath, rangeOf, sameClock } from "@shardfeed/core";
import { NODE_KEYS } from "../../packages/node/dist/storage/keys.js";
import { required, Violation } from "./errors.js";
import { revsOf } from "./oracle.js";

/** @import { DatabaseInfo } from "@shardfeed/coordinator" */
/** @import { DatabaseRecord, Leaf } from "@shardfeed/core" */
/** @import { StateRecord } from "../../packages/node/dist/copy/stored-state.js" */
/** @import { Context, Subject } from "./context.js" */

/** @typedef {Map<string, readonly Leaf[]>} Truth The final leaves of each document, by id. */

/**
 * @param {Context} run
 * @param {number} range
 * @param {DatabaseRecord} [db]
 */
export const copiesOf = (run, range, db = run.db) =>
  db.placement[range].map((name) => run.oracle.copyOn(run.world.node(name), db, range));

/**
 * The run's database, the hidden database of the consumers' progress, and those that have been restored.
 * @param {Context} run
 */
function databasesOf({ db, world }) {
  const all = [...world.catalog.databases.values()];
  return [db, ...all.filter(({ name, settings }) => name === CONSUMERS_DATABASE || settings.origin)];
}

/**
 * Whether all the copies of each range are current and hold the same entries. With `cleanedUp`, they must also have
 * nothing left to merge, sweep or purge.
 * @param {Context} run
 * @param {boolean} cleanedUp
 */
export function hasConverged(run, cleanedUp) {
  return databasesOf(run).every((db) => hasDatabaseConverged(run, db, cleanedUp));
}

/**
 * @param {Context} run
 * @param {DatabaseRecord} db
 * @param {boolean} cleanedUp
 */
function hasDatabaseConverged(run, db, cleanedUp) {
  return db.placement.every((_, range) => {
    const copies = copiesOf(run, range, db);
    if (!copies.every((copy) => copy !== undefined)) return false;
    /** @type {(copy: StateRecord, clock: "applied" | "trimmed") => boolean} */
    const same = (copy, clock) => sameClock(copy[clock], copies[0][clock]);
    /** @param {StateRecord} copy */
    const isRepaired = (copy) => !copy.rebuilding && same(copy, "applied") && includes(copy.applied, copy.durable);
    /** @param {StateRecord} copy */
    const isCleanedUp = (copy) =>
      sameClock(copy.durable, copy.applied) &&
      same(copy, "trimmed") &&
      includes(copy.purged, copy.trimmed) &&
      copy.splits === 0 &&
      copy.sweepFirst === copy.sweepNext;
    return copies.every((copy) => isRepaired(copy) && (!cleanedUp || isCleanedUp(copy)));
  });
}

/** @param {Context} run */
export function describeCopies(run) {
  return databasesOf(run)
    .flatMap((db) => db.placement.map((_, range) => ({ db, range })))
    .flatMap(({ db, range }) => copiesOf(run, range, db).map((copy) => `\n${db.name} ${range} ${JSON.stringify(copy)}`))
    .join("");
}

/**
 * Reads each document from the disks, and checks that its copies agree.
 * @param {Subject} run
 * @returns {Truth}
 */
export function finalState(run) {
  const { world, oracle, db, writers } = run;
  /** @param {readonly Leaf[]} leaves */
  const liveRevs = (leaves) => (leaves.every(({ deleted }) => deleted) ? "" : revsOf(leaves));
  return new Map(
    writers.ids.map((id) => {
      const trees = db.placement[rangeOf(id, db.q)].map((name) => oracle.leavesOn(world.node(name), db, id));
      if (new Set(trees.map(liveRevs)).size > 1)
        throw new Violation("copies differ", `${id}: ${trees.map(revsOf).join(" / ")}`);
      return [id, trees[0]];
    }),
  );
}

/**
 * @param {Context} run
 * @param {Truth} truth
 */
export function checkNothingLost(run, truth) {
  const { oracle, db, writers, faults } = run;
  if (faults.disaster) return;
  for (const { id, rev } of writers.acknowledged) {
    const { trimmed } = required(copiesOf(run, rangeOf(id, db.q))[0]);
    const trimmedTombstones =
      oracle.entries.get(id)?.filter(({ position, row }) => row.deleted && covers(trimmed, ...position)) ?? [];
    const leaves = [...required(truth.get(id)), ...trimmedTombstones.flatMap((entry) => entry.leaves)];
    if (!leaves.some((leaf) => isOnPath(leaf, rev))) throw new Violation("a 201 was lost", `${id} ${rev}`);
  }
}

/**
 * @param {DatabaseInfo} info
 * @param {Truth} truth
 */
export function checkCounts(info, truth) {
  const live = [...truth.values()].filter(([winner]) => winner && !winner.deleted).length;
  if (info.documents !== live) throw new Violation("doc_count is wrong", `${info.documents}, not ${live}`);
}

/**
 * After sweeping, no copy may keep what another has deleted, however each of them received its entries.
 * @param {Subject} run
 */
export function checkCopiesKeepTheSame(run) {
  const { world, oracle, db, faults } = run;
  if (faults.disaster) return;
  db.placement.forEach((nodes, range) => {
    const counts = nodes.map((name) => {
      const node = world.node(name);
      const { slot } = required(oracle.copyOn(node, db, range));
      /** @param {string} kind */
      const under = (kind) =>
        [...node.disk].flatMap(([key, value]) => (key.startsWith(`${slot}.${kind}`) ? [value] : []));
      const postings = under("n").reduce((sum, block) => sum + block.length - block.indexOf(":") - 1, 0);
      return `${under("e").length} entries, ${postings} postings`;
    });
    if (new Set(counts).size > 1) throw new Violation("copies keep different entries or postings", counts.join(" / "));
  });
}

/**
 * Only the first write, a fault or a change to the database's record is a reason to open a branch.
 * @param {Context} run
 */
export function checkFailoverLogs(run) {
  run.db.placement.forEach((_, range) => {
    const branches = Object.keys(required(copiesOf(run, range)[0]).applied).length;
    run.peak("branches in a range", branches);
    if (branches > 1 + 3 * run.faults.count + run.db.version)
      throw new Violation("a failover log is too long", `${branches} branches`);
  });
}

/** @param {Context} run */
export function checkDropped({ world, dropped, faults }) {
  // A disaster may take every disk, and the catalog too, back to a time before the deletion.
  if (faults.disaster) return;
  const members = world.catalog.membership.members.filter(({ state }) => state !== "removed");
  for (const { name, disk } of members.map((member) => world.node(member.name))) {
    if (dropped.some(({ uuid }) => disk.has(NODE_KEYS.database + uuid)))
      throw new Violation("a deleted database is still there", name);
  }
}
