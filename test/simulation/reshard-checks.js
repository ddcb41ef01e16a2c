// The checks of what a reshard could break and no other check would see.
import { covers, holdersOf, isOnPath, join, majorityOf, rangeOf, ZERO } from "@shardfeed/core";
import { NODE_KEYS } from "../../packages/node/dist/storage/keys.js";
import { required, Violation } from "./errors.js";
import { overlaps, placesOf } from "./lineage.js";
import { parseBody, parseCopyState } from "./oracle.js";

/** @import { Edit, Rejection, Token } from "@shardfeed/core" */
/** @import { AcknowledgedWrite, Context } from "./context.js" */
/** @import { Interest } from "./interest.js" */
/** @import { Entry } from "./oracle.js" */

const CLEARED_MS_MAX = 5000;

/**
 * N counts each write once. A write from before a split is passed in each child separately, so it must count once all
 * of them have passed it, and cannot before any has.
 * @param {Context} run
 * @param {Token} token
 * @param {Interest} interest
 */
export function checkPassed({ oracle }, token, interest) {
  const places = placesOf(token).map((at) => ({
    ...at,
    clock: interest.hasRange(at) ? oracle.log.unfold(at.place.clock) : ZERO,
  }));
  let [least, most] = [0, 0];
  for (const uuid in places.reduce((all, { clock }) => join(all, clock), ZERO)) {
    const { first } = oracle.log.branch(uuid);
    const heirs = places.filter((at) => overlaps(at, oracle.rangeOfBranch(uuid)));
    const counts = heirs.map(({ clock }) => (clock[uuid] ?? first - 1) - first + 1);
    least += Math.min(...counts);
    most += Math.max(...counts);
  }
  if (token.passed < least || token.passed > most)
    throw new Violation("N is not the number of writes passed", `${token.passed}, not from ${least} to ${most}`);
}

/**
 * On a calm cluster an edit is stored at most once, and is answered with its revision if it was.
 * @param {Context} run
 * @param {Edit} edit
 * @param {string | Rejection} result
 */
export function checkAppliedOnce(run, { id, body }, result) {
  const { oracle } = run;
  const { n } = parseBody(body);
  /** @param {Entry} entry */
  const revIn = ({ leaves }) => leaves.find((leaf) => parseBody(leaf.body).n === n)?.rev;
  const entries = oracle.entries.get(id)?.filter(revIn) ?? [];
  if (typeof result !== "string" && entries.length > 0)
    run.report("a write that was stored was refused", `${id}: ${result.error}`);
  const firsts = entries.filter(
    (entry) => !entries.some((other) => oracle.log.implies(entry.position, other.position)),
  );
  if (firsts.length > 1 || new Set(entries.map(revIn)).size > 1) run.report("a write was applied twice", id);
}

/**
 * Each write that got 201 must be on a majority of the `n` that the catalog has at this moment, unless a disk has been
 * lost since it was sent.
 * @param {Context} run
 * @param {readonly AcknowledgedWrite[]} writes
 */
export function checkOnMajority(run, writes) {
  const { world, oracle, faults, db } = run;
  if (faults.disaster || run.recreating || !world.catalog.serverUuid) return;
  for (const { id, rev, disksLost } of writes) {
    if (disksLost !== faults.disksLost) continue;
    const sources = oracle.entries.get(id)?.filter(({ leaves }) => leaves.some((leaf) => isOnPath(leaf, rev))) ?? [];
    const holders = holdersOf(db, rangeOf(id, db.q)).filter((name) =>
      oracle
        .copiesFor(world.node(name), db, id)
        .some(({ applied }) => sources.some(({ position }) => covers(applied, ...position))),
    );
    if (holders.length < majorityOf(db.n))
      run.report("a 201 is on fewer than a majority", `${id} ${rev} is on [${holders}] with n=${db.n}`);
  }
}

/** @param {Context} run */
export async function checkLocalDocuments(run) {
  const { writers, faults } = run;
  const { localIds } = writers;
  // A repair does not wait for the local logs, so two lost disks in a row may take a `_local` document with them.
  if (faults.disaster || faults.disksLost > 1 || localIds.length === 0) return;
  const trees = await run.requestUntilAnswered("read", ({ documents }) => documents.read(run.db, localIds));
  const lost = localIds.find((_, index) => trees[index].length === 0);
  if (lost) run.report("a _local document was lost", lost);
}

/**
 * No member may keep a parent, a dormant child or a removed copy, or the keys of any copy that it has deleted.
 * @param {Context} run
 */
export async function checkNothingLeft(run) {
  const { scheduler } = run.world;
  const deadline = scheduler.now + CLEARED_MS_MAX;
  while (findLeftover(run) && scheduler.now < deadline) await scheduler.sleep(500);
  const leftover = findLeftover(run);
  if (leftover) run.report("a reshard left something on a disk", leftover);
}

/** @param {Context} run */
function findLeftover({ world, oracle, db }) {
  for (const { name } of world.catalog.membership.members.filter(({ state }) => state !== "removed")) {
    const { disk } = world.node(name);
    const copies = [...disk.keys()].filter((key) => key.startsWith(NODE_KEYS.copy));
    /** @param {string} key */
    const isNeeded = (key) => {
      const { uuid, range, q } = oracle.parseCopyKey(key);
      return uuid !== db.uuid || (q === db.q && db.placement[range].includes(name));
    };
    const slots = copies.map((key) => parseCopyState(required(disk.get(key))).slot);
    const leftover =
      copies.find((key) => !isNeeded(key)) ??
      [...disk.keys()].find((key) => /^\w/.test(key) && !slots.includes(key.slice(0, key.indexOf("."))));
    if (leftover) return `${name} has ${leftover}`;
  }
  return undefined;
}
