import { ApiError, type Clock } from "@shardfeed/core";
import type { Params, Result } from "@shardfeed/wire";
import type { Copy } from "../copy/copy.js";
import { horizonOf } from "../feed/serve-scan.js";
import { survey } from "../replication/survey.js";
import { clockOlderThan } from "../scan/time-search.js";

const STABLE_TIMEOUT_MS = 5000;
const PURGE_TIMEOUT_MS = 20_000;
/** Each wait is longer by this many syncs, so that slow disks only make a trim slow. */
const SLOW_SYNCS_MAX = 3;

/**
 * Rule 9. The owner waits until all that it holds is merged and on every copy. If it is still owning then, any later
 * entry implies its document's tombstone, so no merge can come to need one that is gone.
 */
export async function serveTrim(copy: Copy, { route, through }: Params<"trim">): Promise<Result<"trim">> {
  const { quorum, ownership, state, log } = copy;
  const away = new ApiError("service_unavailable", "A trim needs every copy, and one is away or behind.");
  await ownership.prepare(route, route.own);
  await ownership.untilShown();
  const asked = await clockOf(copy, through);
  if (quorum.peers.length >= quorum.placement.length)
    throw new ApiError("service_unavailable", "A copy of this range is being moved.");
  if (quorum.stalled > 0 || !(await survey(copy, false)).complete) throw away;
  await ownership.untilShown();
  const held = state.applied;
  if (state.splits > 0 || !ownership.owning) throw copy.refusal("settling", "is merging");

  const waitFor = async (done: () => boolean, timeoutMs: number): Promise<void> => {
    await copy.changes.until(
      () => copy.closed || !quorum.allConnected || done(),
      timeoutMs + SLOW_SYNCS_MAX * copy.disk.lastSyncMs,
    );
    copy.checkOpen();
    if (!done()) throw away;
  };
  await waitFor(() => quorum.holders(held) === quorum.placement.length, STABLE_TIMEOUT_MS);
  if (!ownership.owning) throw copy.refusal("settling", "has lost the range to another copy");

  const trimmed = log.meet(asked, held);
  copy.learnTrimmed(trimmed);
  const purges = (): boolean[] =>
    [copy.stored, ...quorum.reports.values()].map(({ purged }) => log.includes(purged, trimmed));
  await waitFor(() => purges().filter(Boolean).length > quorum.peers.length, PURGE_TIMEOUT_MS);
  return {};
}

async function clockOf(copy: Copy, through: Params<"trim">["through"]): Promise<Clock> {
  if (typeof through === "object") return copy.log.frontier(through.clock);
  const horizon = horizonOf(copy, true);
  return through === "now" ? horizon : clockOlderThan(copy, horizon, through);
}
