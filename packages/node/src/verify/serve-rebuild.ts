/**
 * Rebuilds a damaged copy (rule 10) without taking a vote away from any acknowledged write. The copy first stops voting
 * and serving. It is discarded only once every peer has synced all that it had voted for, and all that it wrote itself.
 */
import { ApiError, moveOf } from "@shardfeed/core";
import type { Params, Result } from "@shardfeed/wire";
import type { Copy } from "../copy/copy.js";
import { survey } from "../replication/survey.js";

type Parts = Pick<Copy, "host" | "replica" | "storage" | "quorum" | "ownership" | "replicator">;

const HAND_OVER_TIMEOUT_MS = 10_000;

export async function serveRebuild(copy: Parts, { version }: Params<"rebuild">): Promise<Result<"rebuild">> {
  const { host, replica, storage, quorum, ownership } = copy;
  const { log, node, range } = replica;
  const isSettled = (): boolean => replica.database.version >= version && !moveOf(replica.database, range);
  if (!isSettled()) throw new ApiError("conflict", "its range is being moved");
  if (quorum.peers.length === 0) throw new ApiError("conflict", "it is the only copy");
  if (!quorum.isVoter || replica.state.rebuilding) throw new ApiError("conflict", "it is already being rebuilt");

  const votedFor = replica.applied;
  const isHandedOver = (): boolean => {
    // A write that was admitted earlier may still be appended.
    const own = Object.entries(log.unfold(replica.applied)).filter(([uuid]) => log.branch(uuid).node === node);
    const needed = log.join(votedFor, Object.fromEntries(own));
    return quorum.peers.every((peer) => {
      const report = quorum.reports.get(peer);
      return report?.voter && !report.rebuilding && log.includes(report.clock, needed);
    });
  };
  quorum.setAbstaining(true);
  ownership.revoke();
  try {
    // Each peer reports as it answers, so two copies that are told to rebuild at once cannot both go on.
    const { allAnswered } = await survey(copy, "look");
    if (allAnswered) await replica.until(isHandedOver, HAND_OVER_TIMEOUT_MS);
    if (!allAnswered || !isSettled() || !isHandedOver())
      throw new ApiError("conflict", "the other copies do not all hold what it has");
    storage.atomically(() => host.rebuild(replica, "a copy was found damaged"));
  } finally {
    if (!storage.closed) {
      quorum.setAbstaining(false);
      // After a commit the copy looks for work, such as a merge that it had to leave.
      storage.markDirty();
    }
  }
  return {};
}
