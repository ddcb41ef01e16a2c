/** Rule 1: a write is appended by the range's owner, and answered once any `w` copies have synced it. */
import type { Clock } from "@shardfeed/core";
import type { Params, Result } from "@shardfeed/wire";
import type { Copy } from "../copy/copy.js";
import { SYNC_TIMEOUT_MS } from "../storage/group-commit.js";
import { applyEdits } from "./edits.js";

const QUORUM_TIMEOUT_MS = 5000;
/** A copy that is being rebuilt may need minutes, and every write would wait for it in vain. */
const REBUILDING_TIMEOUT_MS = 1000;

export async function serveWrite(copy: Copy, params: Params<"write">): Promise<Result<"write">> {
  const { route } = params;
  const { state, ownership, disk, quorum } = copy;
  if (disk.congested) await disk.untilClear();
  await ownership.prepare(route, route.own);
  if (disk.congested && disk.stalled) throw ownership.stalledRefusal();
  if (!copy.log.includes(state.applied, state.trimmed)) throw copy.refusal("behind", "is older than the last trim");
  if (!ownership.owning) throw copy.refusal("settling", "is taking over");

  const { results, taken } = applyEdits(copy, params);
  copy.writer.ship();
  const w = Math.min(params.w, quorum.placement.length);
  await untilStored(copy, w);
  const acknowledged = await untilHeld(copy, taken, w);
  copy.checkOpen();
  ownership.promise(taken);
  // Cut off during the wait. After a 202 the client would go on with the majority, which lacks the write.
  if (!acknowledged && !route.force && quorum.inMinority && route.live.length >= quorum.majority)
    throw copy.refusal("isolated", "cannot reach its peers");
  return { results, quorum: acknowledged };
}

function isHeld(copy: Copy, clock: Clock, w: number): boolean {
  return (w <= copy.quorum.majority && copy.log.includes(copy.durable, clock)) || copy.quorum.holders(clock) >= w;
}

/**
 * Waits until all that the answer rests on, even a conflict's, is on this disk or on `w` others. A copy that loses the
 * range while its disk is stalled refuses instead: its successor did not wait for these entries, and may have taken a
 * racing update. The coordinator then asks the successor, which recognises the write if it has it.
 */
async function untilStored(copy: Copy, w: number): Promise<void> {
  const { ownership, disk } = copy;
  const { epoch } = ownership;
  const { applied } = copy.state;
  const isDeposed = (): boolean => disk.stalled && ownership.epoch !== epoch;
  const isStored = (): boolean => copy.log.includes(copy.clock, applied) || isHeld(copy, applied, w);
  await copy.changes.until(() => copy.closed || isDeposed() || isStored(), SYNC_TIMEOUT_MS);
  copy.checkOpen();
  if (isDeposed() || !isStored()) throw ownership.stalledRefusal();
}

/** Waits until `w` copies have synced `clock`, or all that can be expected to have. */
async function untilHeld(copy: Copy, clock: Clock, w: number): Promise<boolean> {
  const { quorum, disk } = copy;
  if (isHeld(copy, clock, w)) return true;
  const rebuilding = quorum.placement.filter((voter) => quorum.reports.get(voter)?.rebuilding).length;
  // The peers may be as slow as this disk, and be a whole commit behind it.
  const timeoutMs = (quorum.reachable - rebuilding < w ? REBUILDING_TIMEOUT_MS : QUORUM_TIMEOUT_MS) + disk.lastSyncMs;
  // A stalled disk is waited for only if there is no majority without it.
  const expected = (): number =>
    Math.max(quorum.reachable - quorum.stalled, Math.min(quorum.reachable, quorum.majority));
  const isOver = (): boolean => copy.closed || isHeld(copy, clock, w) || quorum.holders(clock) >= expected();
  await copy.changes.until(isOver, timeoutMs);
  return isHeld(copy, clock, w);
}
