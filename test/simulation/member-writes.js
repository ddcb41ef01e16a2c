// The checks of edits that are sent with a member's channels. The rule is worked out here independently of the product.
import { majorityOf, mergeTrees } from "@shardfeed/core";
import { channelsIn, isIn } from "./membership.js";
import { parseBody } from "./oracle.js";

/** @import { Edit, Rejection } from "@shardfeed/core" */
/** @import { Context } from "./context.js" */
/** @import { Entry } from "./oracle.js" */

/**
 * The entries with which owners stored the edit. There may be several if it was tried again.
 * @param {Context} run
 * @param {Edit} edit
 */
function entriesOf({ oracle }, { id, body }) {
  const { n } = parseBody(body);
  const all = oracle.entries.get(id)?.filter(({ leaves }) => leaves.some((leaf) => parseBody(leaf.body).n === n)) ?? [];
  return all.filter((entry) => !all.some((other) => isAfter({ oracle }, entry, other)));
}

/** @type {(run: Pick<Context, "oracle">, later: Entry, earlier: Entry) => boolean} */
const isAfter = ({ oracle }, later, earlier) =>
  later !== earlier && oracle.log.implies(later.position, earlier.position);

/**
 * A member may change only a document of its channels, and may put it only into those or leave it where it is.
 * @param {Context} run
 * @param {Edit} edit
 * @param {readonly string[]} channels
 */
export function checkWasAllowed(run, edit, channels) {
  if (run.faults.disaster) return;
  for (const stored of entriesOf(run, edit)) {
    run.count("stored writes of members");
    const earlier = run.oracle.entries.get(edit.id)?.filter((entry) => isAfter(run, stored, entry)) ?? [];
    const heads = earlier.filter((entry) => !earlier.some((other) => isAfter(run, other, entry)));
    // A trim may have purged a tombstone, and with it the leaves that would decide the winner.
    if (run.writers.mayHaveTrimmed && heads.length > 1 && heads.some(({ row }) => row.deleted)) continue;
    const [winner] = mergeTrees(heads.map(({ leaves }) => leaves));
    const wasInNoChannel = earlier.every(({ leaves }) => channelsIn(leaves[0]).length === 0);
    const isNew = !winner || (winner.deleted && (run.writers.mayHaveTrimmed || wasInNoChannel));
    const isTheirs = winner?.deleted ? earlier.some(({ leaves }) => isIn(leaves[0], channels)) : isIn(winner, channels);
    const allowed = [...channels, ...channelsIn(winner)];
    if (!(isNew || isTheirs) || channelsIn(edit).some((name) => !allowed.includes(name)))
      run.report("a write was stored that its member may not make", `${edit.id} ${edit.body} by [${channels}]`);
  }
}

/**
 * An edit that takes a document out of its member's channels must not be refused when it is tried again. Only a copy
 * that had not heard of the first try may refuse it, which any may be that is left without a majority.
 * @param {Context} run
 * @param {Edit} edit
 * @param {string | Rejection} result
 */
export function checkNotRefused(run, edit, result) {
  if (typeof result === "string" || result.error !== "forbidden") return;
  run.count("forbidden writes of members");
  const { oracle, faults, db, world } = run;
  const entries = oracle.entries.get(edit.id) ?? [];
  /** @param {Entry} stored */
  const isKnownToAll = (stored) =>
    oracle.wasOnMajority({ [stored.position[0]]: stored.position[1] }, db.n) &&
    entries.every((other) => other === stored || isAfter(run, other, stored) || isAfter(run, stored, other));
  const hasMajority = db.n - (world.nodes.size - world.upNodes.length) >= majorityOf(db.n);
  if (!faults.disaster && hasMajority && entriesOf(run, edit).some(isKnownToAll))
    run.report("a member's write that was stored was refused", `${edit.id} ${edit.body}`);
}
