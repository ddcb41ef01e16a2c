/**
 * Starts a trim (rule 9) on the range's owner, and waits until every copy has purged.
 *
 * The owner first waits until all that it holds is merged and on every copy. If it is still the owner then, any later
 * entry of a deleted document implies the tombstone, so no later merge can need a tombstone that is gone.
 */
import { ApiError, type Clock, reshardPhase } from "@shardfeed/core";
import type { Params, Result } from "@shardfeed/wire";
import type { Copy } from "../copy/copy.js";
import { survey } from "../replication/survey.js";
import { horizonOf } from "../scan/scan.js";
import { clockOlderThan } from "../scan/time-search.js";

type Parts = Pick<Copy, "replica" | "entries" | "documents" | "quorum" | "replicator" | "ownership" | "admission">;

const STABLE_TIMEOUT_MS = 5000;
const PURGE_TIMEOUT_MS = 20_000;
/** Each timeout is extended by the time of this many syncs, so that slow disks make a trim slow but do not fail it. */
const SLOW_SYNCS_MAX = 3;

export async function serveTrim(copy: Parts, params: Params<"trim">): Promise<Result<"trim">> {
  const { route, through, holds = [], dryRun } = params;
  const { replica, documents, quorum, ownership, admission } = copy;
  const unavailable = new ApiError("service_unavailable", "A trim needs every copy, and one is away or behind.");
  await admission.admit(route, "change");
  await admission.untilVisible();
  const wanted = await clockOf(copy, through);
  const holdClocks = holds.map(({ clock }) => replica.log.frontier(clock));
  // Writes that the trim names and the copy lacks, as after a rollback, are not the consumer's to hold.
  const existing = replica.log.meet(wanted, replica.applied);
  const heldBy = holdClocks.flatMap((clock, index) => (replica.log.includes(clock, existing) ? [] : [index]));
  if (dryRun) return { heldBy };
  const asked = holdClocks.reduce((clock, hold) => replica.log.meet(clock, hold), wanted);
  if (quorum.peers.length >= quorum.placement.length)
    throw new ApiError("service_unavailable", "A copy of this range is being moved.");
  // Children that are being filled would be older than the trim, and would have to begin again.
  if (reshardPhase(replica.database) === "preparing")
    throw new ApiError("service_unavailable", "This range is being split. Trim once that is done.");
  if (quorum.stalledVoters > 0 || !(await survey(copy, "look")).complete) throw unavailable;
  await admission.untilVisible();
  const held = replica.applied;
  if (documents.counts.needingMerge > 0 || !ownership.isOwner) throw replica.refusal("settling", "is merging");

  const waitFor = async (isDone: () => boolean, timeoutMs: number): Promise<void> => {
    await replica.until(() => !quorum.allConnected || isDone(), timeoutMs + SLOW_SYNCS_MAX * quorum.disk.lastSyncMs);
    if (!isDone()) throw unavailable;
  };
  await waitFor(() => quorum.countHolders(held) === quorum.placement.length, STABLE_TIMEOUT_MS);
  if (!ownership.isOwner) throw replica.refusal("settling", "has lost the range to another copy");

  const trimmed = replica.log.meet(asked, held);
  replica.learn(undefined, trimmed);
  await waitFor(() => quorum.haveAllPurged(trimmed), PURGE_TIMEOUT_MS);
  return { heldBy };
}

async function clockOf(copy: Parts, through: Params<"trim">["through"]): Promise<Clock> {
  if (typeof through === "object") return copy.replica.log.frontier(through.clock);
  const horizon = horizonOf(copy, true);
  return through === "now" ? horizon : clockOlderThan(copy, horizon, through);
}
