/**
 * What a restored database remembers of its original. It has the original's entries at the original's positions, so it
 * can take the original's tokens, and the usual rules decide between resuming exactly and a rollback.
 */
import { ancestorOf } from "../cluster/range.js";
import type { Clock } from "../log/clock.js";

/** Where one log of the backup ended. */
export interface RestoredLog {
  readonly clock: Clock;
  /** The original had trimmed its tombstones up to here, so the backup may lack them. */
  readonly trimmed: Clock;
  /** When the newest of those deletions was written, in milliseconds since 1970. */
  readonly trimmedAt: number;
}

export interface RestoreOrigin {
  /** The token identities of the original, and of the databases that it was itself restored from, newest first. */
  readonly identities: readonly string[];
  /** When the first of them was created. */
  readonly createdAt: number;
  /** By `logIndex`. Empty until the restore has finished. */
  readonly logs: readonly RestoredLog[];
}

/** Tokens from further back than this many restores are told of a rollback to zero. */
const IDENTITIES_MAX = 16;

export function logIndex(range: number, local: boolean): number {
  return 2 * range + Number(local);
}

/** Where the backup ended for one of `q` ranges. The database may have been split since it was restored. */
export function restoredLog(
  { logs }: RestoreOrigin,
  range: number,
  q: number,
  local: boolean,
): RestoredLog | undefined {
  return logs[logIndex(ancestorOf(range, q, logs.length / 2), local)];
}

/** The origin of a database that is restored from one with this identity, date of creation and origin. */
export function originOf(
  identity: string,
  createdAt: number,
  earlier: Omit<RestoreOrigin, "logs"> | undefined,
): RestoreOrigin {
  const identities = [identity, ...(earlier?.identities ?? [])].slice(0, IDENTITIES_MAX);
  return { identities, createdAt: earlier?.createdAt ?? createdAt, logs: [] };
}
