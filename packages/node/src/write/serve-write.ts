/**
 * Rule 1, Write: the range's owner checks and appends a write, pushes it to the other copies at once, and answers when
 * any `w` copies have synced it. The owner's disk is only one of those, so one slow disk does not slow the write.
 *
 * `quorum: true` becomes a 201. It is a 202 if too few copies can be reached, or have synced in time.
 */
import { type Clock, mayAppend } from "@shardfeed/core";
import { isForced, type Params, type Result } from "@shardfeed/wire";
import type { Copy } from "../copy/copy.js";
import { SYNC_TIMEOUT_MS } from "../storage/group-commit.js";
import { applyEdits, type EditParts } from "./edits.js";

type Parts = EditParts & Pick<Copy, "quorum" | "ownership" | "admission">;
/** How many copies a write needs. A reshard may add or remove one while the write waits. */
type Needed = () => number;

const QUORUM_TIMEOUT_MS = 5000;
/** For a quorum that needs a copy that is being rebuilt. That may take minutes, and every write would wait in vain. */
const REBUILDING_TIMEOUT_MS = 1000;

export async function serveWrite(copy: Parts, params: Params<"write">): Promise<Result<"write">> {
  const { route } = params;
  const { replica, ownership, admission, quorum } = copy;
  const { disk } = quorum;
  for (const { id } of params.edits) replica.checkHolds(id);
  if (disk.congested) await disk.untilUncongested();
  await admission.admit(route, "change");
  if (disk.congested && disk.stalled) throw quorum.stalledRefusal();
  if (!mayAppend(replica.state)) throw replica.refusal("behind", "is older than the last trim");
  if (!ownership.isOwner) throw replica.refusal("settling", "is taking over");

  copy.host.throttle.noteWrite();
  const { results, dependsOn } = applyEdits(copy, params);
  copy.writer.push();
  const w: Needed = () => (params.majority ? quorum.majority : Math.min(params.w, quorum.placement.length));
  await untilStored(copy, w);
  const hasQuorum = await untilOnQuorum(copy, dependsOn, w);
  admission.noteAcknowledged(dependsOn);
  // This copy was cut off during the wait. After a 202 the client would go on with the majority, which lacks the write.
  if (!hasQuorum && !isForced(route) && quorum.inMinority && route.live.length >= quorum.majority)
    throw replica.refusal("isolated", "cannot reach its peers");
  return { results, quorum: hasQuorum };
}

function isOnQuorum({ replica, quorum }: Parts, clock: Clock, w: number): boolean {
  return (w <= quorum.majority && replica.log.includes(replica.durable, clock)) || quorum.countHolders(clock) >= w;
}

/**
 * Waits until all that the copy has applied is on its own disk or on `w` others, since even a 409 reveals such entries.
 *
 * A copy that loses the range while its disk is stalled refuses instead. Its successor did not wait for these entries,
 * and may have taken a racing update. The coordinator then asks the successor, which recognises the write if it has it.
 */
async function untilStored(copy: Parts, w: Needed): Promise<void> {
  const { replica, ownership, quorum } = copy;
  const { epoch } = ownership;
  const { applied } = replica;
  const isDeposed = (): boolean => quorum.disk.stalled && ownership.epoch !== epoch;
  const isStored = (): boolean => replica.hasSynced(applied) || isOnQuorum(copy, applied, w());
  await replica.until(() => isDeposed() || isStored(), SYNC_TIMEOUT_MS);
  if (isDeposed() || !isStored()) throw quorum.stalledRefusal();
}

/** Waits until `w` copies have synced `clock`, or all those that can be expected to. Tells whether they were `w`. */
async function untilOnQuorum(copy: Parts, clock: Clock, w: Needed): Promise<boolean> {
  const { replica, quorum } = copy;
  if (isOnQuorum(copy, clock, w())) return true;
  const rebuilding = quorum.placement.filter((voter) => quorum.reports.get(voter)?.rebuilding).length;
  const timeoutMs = quorum.reachableVoters - rebuilding < w() ? REBUILDING_TIMEOUT_MS : QUORUM_TIMEOUT_MS;
  // A stalled disk is waited for only if there is no majority without it.
  const expected = (): number =>
    Math.max(quorum.reachableVoters - quorum.stalledVoters, Math.min(quorum.reachableVoters, quorum.majority));
  const isOver = (): boolean => isOnQuorum(copy, clock, w()) || quorum.countHolders(clock) >= expected();
  // The peers' disks may be as slow as this one, and a whole commit behind it.
  await replica.until(isOver, timeoutMs + quorum.disk.lastSyncMs);
  return isOnQuorum(copy, clock, w());
}
