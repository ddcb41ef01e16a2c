import { type Clock, includes } from "@shardfeed/core";
import type { Params, Result } from "@shardfeed/wire";
import type { Copy } from "../copy/copy.js";
import { applyEdits } from "../copy/edits.js";

const QUORUM_TIMEOUT_MS = 5000;
/** A copy that is being rebuilt may need minutes, and every write would wait for it in vain. */
const REBUILDING_TIMEOUT_MS = 1000;

/** Rule 1. */
export async function serveWrite(copy: Copy, params: Params<"write">): Promise<Result<"write">> {
  const { route } = params;
  const { state, ownership, disk } = copy;
  if (disk.congested) await disk.untilClear();
  await ownership.prepare(route);
  if (!includes(state.applied, state.trimmed)) throw copy.refusal("behind", "is older than the last trim");
  if (!ownership.owning) throw copy.refusal("settling", "is taking over");

  const { results, taken } = applyEdits(copy, params);

  // Even a conflict is answered only from what is synced.
  if (copy.clock !== state.applied) await copy.disk.synced();
  const quorum = await untilHeld(copy, taken, Math.min(params.w, copy.quorum.placement.length));
  copy.checkOpen();
  ownership.promise(taken);
  // Cut off during the wait. After a 202 the client would go on with the majority, which lacks the write.
  if (!quorum && !route.force && copy.quorum.inMinority && route.live.length >= copy.quorum.majority)
    throw copy.refusal("isolated", "cannot reach its peers");
  return { results, quorum };
}

/** Waits until `w` copies have synced `clock`, or all that can be reached have. */
async function untilHeld(copy: Copy, clock: Clock, w: number): Promise<boolean> {
  const { quorum } = copy;
  const held = (): boolean => (w <= quorum.majority && includes(copy.durable, clock)) || quorum.holders(clock) >= w;
  if (held()) return true;
  const rebuilding = quorum.placement.filter((voter) => quorum.reports.get(voter)?.rebuilding).length;
  const timeoutMs = quorum.reachable - rebuilding < w ? REBUILDING_TIMEOUT_MS : QUORUM_TIMEOUT_MS;
  await copy.changes.until(() => copy.closed || held() || quorum.holders(clock) >= quorum.reachable, timeoutMs);
  return held();
}
