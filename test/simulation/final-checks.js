import { covers, includes, isOnPath, rangeOf, sameClock } from "@shardfeed/core";
import { NODE_KEYS } from "../../packages/node/dist/storage/keys.js";
import { revsOf } from "./oracle.js";
import { Violation } from "./world.js";

export const copiesOf = ({ world, oracle, db }, range) =>
  db.placement[range].map((name) => oracle.copyOn(world.nodes.get(name), db, range));

/** Whether every copy of every range is current and holds the same. With `tidy`, also that none has work left. */
export function hasConverged(run, tidy) {
  return run.db.placement.every((_, range) => {
    const copies = copiesOf(run, range);
    const same = (copy, clock) => sameClock(copy[clock], copies[0][clock]);
    const isRepaired = (copy) => !copy.rebuilding && same(copy, "applied") && includes(copy.applied, copy.durable);
    const isTidy = (copy) =>
      sameClock(copy.durable, copy.applied) &&
      same(copy, "trimmed") &&
      includes(copy.purged, copy.trimmed) &&
      copy.splits === 0 &&
      copy.sweepFirst === copy.sweepNext;
    return copies.every(Boolean) && copies.every((copy) => isRepaired(copy) && (!tidy || isTidy(copy)));
  });
}

export function describeCopies(run) {
  return run.db.placement
    .flatMap((_, range) => copiesOf(run, range).map((copy) => `\n${range} ${JSON.stringify(copy)}`))
    .join("");
}

/** Each document's leaves, which all its copies must agree on. */
export function finalState(run) {
  const { world, oracle, db, writers } = run;
  const shown = (leaves) => (leaves.every(({ deleted }) => deleted) ? "" : revsOf(leaves));
  return new Map(
    writers.ids.map((id) => {
      const trees = db.placement[rangeOf(id, db.q)].map((name) => oracle.leavesOn(world.nodes.get(name), db, id));
      if (new Set(trees.map(shown)).size > 1)
        throw new Violation("copies differ", `${id}: ${trees.map(revsOf).join(" / ")}`);
      return [id, trees[0]];
    }),
  );
}

export function checkNothingLost(run, truth) {
  const { oracle, db, writers, faults } = run;
  if (faults.disaster) return;
  for (const { id, rev } of writers.acknowledged) {
    const [{ trimmed }] = copiesOf(run, rangeOf(id, db.q));
    const dropped =
      oracle.entries.get(id)?.filter(({ position, row }) => row.deleted && covers(trimmed, ...position)) ?? [];
    const leaves = [...truth.get(id), ...dropped.flatMap((entry) => entry.leaves)];
    if (!leaves.some((leaf) => isOnPath(leaf, rev))) throw new Violation("a 201 was lost", `${id} ${rev}`);
  }
}

export function checkCounts(info, truth) {
  const live = [...truth.values()].filter(([winner]) => winner && !winner.deleted).length;
  if (info.documents !== live) throw new Violation("doc_count is wrong", `${info.documents}, not ${live}`);
}

/** Once all is swept, nothing is left over on one copy that another has dropped, however each came by its entries. */
export function checkIndexIsTidy(run) {
  const { world, oracle, db, faults } = run;
  if (faults.disaster) return;
  db.placement.forEach((nodes, range) => {
    const counts = nodes.map((name) => {
      const node = world.nodes.get(name);
      const { slot } = oracle.copyOn(node, db, range);
      const under = (kind) =>
        [...node.disk].flatMap(([key, value]) => (key.startsWith(`${slot}.${kind}`) ? [value] : []));
      return `${under("e").length} entries, ${under("n").reduce((sum, block) => sum + block.length - block.indexOf(":") - 1, 0)} marks`;
    });
    if (new Set(counts).size > 1) throw new Violation("copies keep different entries or marks", counts.join(" / "));
  });
}

/** A branch is only ever opened for a fault, or for the first write. */
export function checkFailoverLogs(run) {
  run.db.placement.forEach((_, range) => {
    const branches = Object.keys(copiesOf(run, range)[0].applied).length;
    run.peak("branches in a range", branches);
    if (branches > 1 + 3 * run.faults.count + run.db.version)
      throw new Violation("a failover log is too long", `${branches} branches`);
  });
}

export function checkDropped({ world, dropped, faults }) {
  // With every disk and the coordinator's memory gone back in time, nothing knows of the deletion.
  if (faults.disaster) return;
  const members = world.catalog.membership.members.filter(({ state }) => state !== "removed");
  for (const { name, disk } of members.map((member) => world.nodes.get(member.name))) {
    if (dropped.some(({ uuid }) => disk.has(NODE_KEYS.database + uuid)))
      throw new Violation("a deleted database is still there", name);
  }
}
