/**
 * Decides when a node's disk is stalled, and when it has recovered. A disk is compared with the other nodes' disks, so
 * that a cluster whose disks are all slow is merely slow, and no node hands its ranges to another that is no better.
 */

export interface DiskHealth {
  readonly stalled: boolean;
  /** While stalled, when a commit was last seen to be late. Otherwise, when the disk last recovered. */
  readonly since: number;
  /** How long the disk must keep up before it is trusted again. */
  readonly probationMs: number;
}

export interface DiskObservation {
  readonly now: number;
  /** How long the commit in progress has taken so far, or 0 if there is none. */
  readonly commitMs: number;
  /** The fastest sync that a peer has made on request during this commit, or infinity if none has answered. */
  readonly peerSyncMs: number;
}

/** Once a commit has taken this long, the peers are asked to make a sync for comparison. */
export const LATE_COMMIT_MS = 1000;
const STALLED_COMMIT_MS = 1500;
/** How many times slower than a peer's sync a commit must be. Healthy disks under the same load differ by less. */
const STALLED_RATIO = 8;
const PROBATION_MS_MIN = 5000;
const PROBATION_MS_MAX = 60_000;

export const HEALTHY_DISK: DiskHealth = { stalled: false, since: Number.NEGATIVE_INFINITY, probationMs: 0 };

export function nextDiskHealth(health: DiskHealth, { now, commitMs, peerSyncMs }: DiskObservation): DiskHealth {
  if (health.stalled) {
    if (commitMs >= Math.max(LATE_COMMIT_MS, STALLED_RATIO * peerSyncMs)) return { ...health, since: now };
    return now - health.since < health.probationMs ? health : { ...health, stalled: false, since: now };
  }
  if (commitMs < Math.max(STALLED_COMMIT_MS, STALLED_RATIO * peerSyncMs)) return health;
  // A disk that stalls again soon after it recovered waits twice as long, so that its ranges do not go back and forth.
  const relapsed = now - health.since < PROBATION_MS_MAX;
  const probationMs = relapsed ? Math.min(2 * health.probationMs, PROBATION_MS_MAX) : PROBATION_MS_MIN;
  return { stalled: true, since: now, probationMs };
}
