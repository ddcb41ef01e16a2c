/**
 * Rule 10, Rebuild: a copy that is older than the last trim starts again from nothing, and a copy that started from
 * nothing neither owns nor serves its range until it has caught up.
 *
 * An old copy can no longer get the trimmed tombstones, so it would keep deleted documents and bring them back. An
 * empty copy that served at once would tell clients that their documents do not exist.
 */
import { type Clock, highestSeq, includes } from "../log/clock.js";
import { awaitsEntries } from "./skipping.js";
import type { ReplicaState } from "./state.js";
import { isTooOld } from "./trimming.js";

/**
 * What a copy does with a batch that it has pulled. `peer.held` is all that the peer holds, unfolded. A copy that is
 * too old must wait until the peer has taken whatever only this copy has, or those writes would be lost with it.
 */
export function checkBatchAge(
  { log, applied, trimmed }: ReplicaState,
  peer: { readonly trimmed: Clock; readonly held: Clock },
): "apply" | "wait" | "rebuild" {
  if (!isTooOld(log, applied, trimmed, peer.trimmed)) return "apply";
  return includes(peer.held, log.unfold(applied)) ? "rebuild" : "wait";
}

/**
 * Whether a copy may answer a pull from `asker`, whose clocks are unfolded. An asker that is catching up will never get
 * the tombstones that it knows to be trimmed, so it must not get documents from a copy that has not seen them deleted.
 */
export function mayAnswerPull(
  { log, synced }: ReplicaState,
  asker: { readonly clock: Clock; readonly trimmed: Clock },
): boolean {
  return includes(asker.clock, asker.trimmed) || log.includes(synced, asker.trimmed);
}

/** How far a copy and the peer that it pulls from have got. */
export interface PullProgress {
  readonly applied: Clock;
  readonly held: Clock;
}

/**
 * Whether a copy that is catching up may slow down for the sake of clients. It must have at least `lagMin` seqs to go,
 * and have pulled twice as many as were written since it `began`, so that it does catch up in the end.
 */
export function mayPullSlowly(began: PullProgress, now: PullProgress, lagMin: number): boolean {
  const gain = (clock: keyof PullProgress): number => highestSeq(now[clock]) - highestSeq(began[clock]);
  return highestSeq(now.held) - highestSeq(now.applied) >= lagMin && gain("applied") >= 2 * gain("held");
}

/** A new entry must imply every trimmed tombstone, since none is left to be merged with it. */
export function mayAppend({ log, applied, trimmed }: ReplicaState): boolean {
  return log.includes(applied, trimmed);
}

/** Whether a rebuilding copy has caught up with a peer that is not rebuilding, or else with all of its peers. */
export function isRebuilt(
  state: ReplicaState,
  reports: Iterable<{ readonly clock: Clock; readonly rebuilding: boolean }>,
  peerCount: number,
): boolean {
  const matched = [...reports].filter(({ clock }) => state.log.includes(state.applied, clock));
  return !awaitsEntries(state) && (matched.some(({ rebuilding }) => !rebuilding) || matched.length === peerCount);
}
