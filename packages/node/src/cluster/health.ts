/** Compares a node's copies with their peers: for its readiness probe, for its metrics, and before it stops. */
import { type Clock, highestSeq, rangeName, ZERO } from "@shardfeed/core";
import type { Lag } from "@shardfeed/wire";
import type { Copy } from "../copy/copy.js";

type Parts = Pick<Copy, "replica" | "quorum">;

/** Under steady writes a copy is always a little behind, so it gets this long to fetch what its peers have now. */
const CATCH_UP_MS = 500;

export function hasHeardAllPeers({ quorum }: Parts): boolean {
  return quorum.peers.every((peer) => quorum.reports.has(peer));
}

/** Counts the copies that are behind a connected peer. A peer that is away cannot be waited for. */
export function countBehind(copies: readonly Parts[]): Promise<number> {
  return countLate(copies, CATCH_UP_MS, ({ replica, quorum }) => {
    const sources = [...quorum.reports.values()].filter(({ rebuilding }) => !rebuilding);
    if (!quorum.isVoter || sources.length === 0) return () => true;
    const goal = sources.reduce((held, { clock }) => replica.log.join(held, clock), ZERO);
    // Unsynced entries count, so that readiness does not come and go with every commit of a slow disk.
    return () => !replica.state.rebuilding && replica.hasApplied(goal) && replica.hasApplied(replica.durable);
  });
}

/** Waits until every connected peer has synced what each copy holds now. Counts the copies for which time ran out. */
export function handOver(copies: readonly Parts[], timeoutMs: number): Promise<number> {
  return countLate(copies, timeoutMs, ({ replica: { log, applied }, quorum }) => {
    return () => [...quorum.reports.values()].every(({ clock }) => log.includes(clock, applied));
  });
}

/** The copy's own lag, and that of each peer which is away and so cannot report its own. */
export function lagsOf({ replica, quorum }: Parts): Lag[] {
  const { database, range, log, synced } = replica;
  const all = [...quorum.reports.values()].reduce((held, report) => log.join(held, report.clock), synced);
  const lagOf = (node: string, held: Clock): Lag => {
    const lacked = log.beyond(all, held);
    let writes = log.count(log.join(held, lacked)) - log.count(held);
    // Where a branch that has not arrived yet begins is unknown, so it is taken to follow what this copy holds.
    for (const [branch, seq] of Object.entries(lacked))
      if (!log.has(branch)) writes += Math.max(1, seq - highestSeq(held));
    return { node, database: database.name, uuid: database.uuid, range: rangeName(range, database.q), writes };
  };
  const away = [...quorum.lastHeld].filter(([peer]) => !quorum.reports.has(peer));
  return [lagOf(replica.node, synced), ...away.map(([peer, held]) => lagOf(peer, held))];
}

/** Counts the copies whose conditions do not come true in time. A copy that closes meanwhile is not late. */
async function countLate(
  copies: readonly Parts[],
  timeoutMs: number,
  conditionOf: (copy: Parts) => () => boolean,
): Promise<number> {
  const waits = copies.map((copy) => copy.replica.until(conditionOf(copy), timeoutMs).catch(() => true));
  return (await Promise.all(waits)).filter((isDone) => !isDone).length;
}
