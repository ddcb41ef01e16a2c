/** How a node's copies stand against their peers': for readiness, for metrics, and before it stops. */
import { type Clock, highestSeq, rangeName, ZERO } from "@shardfeed/core";
import type { Lag } from "@shardfeed/wire";
import type { Copy } from "../copy/copy.js";

/** Under steady writes a copy is always a little behind, so it gets this long to fetch what its peers have now. */
const CATCH_UP_MS = 500;

/** Whether each peer of the copy has said what it holds. */
export function hasHeardAll({ quorum }: Copy): boolean {
  return quorum.peers.every((peer) => quorum.reports.has(peer));
}

/** Counts the copies that are behind a connected peer. A peer that is away cannot be waited for. */
export async function countBehind(copies: readonly Copy[]): Promise<number> {
  const caughtUp = copies.map((copy) => {
    const sources = [...copy.quorum.reports.values()].filter(({ rebuilding }) => !rebuilding);
    if (!copy.quorum.isVoter || sources.length === 0) return true;
    const goal = sources.reduce((held, { clock }) => copy.log.join(held, clock), ZERO);
    const { state } = copy;
    // What has arrived counts, so that readiness does not come and go with every commit of a slow disk.
    const holds = (): boolean =>
      !state.rebuilding && [goal, state.durable].every((clock) => copy.log.includes(state.applied, clock));
    return copy.changes.until(() => copy.closed || holds(), CATCH_UP_MS);
  });
  return (await Promise.all(caughtUp)).filter((done) => !done).length;
}

/** Waits until every connected peer has synced what each copy holds now. Counts the copies of which that is not so. */
export async function handOver(copies: readonly Copy[], timeoutMs: number): Promise<number> {
  const handed = copies.map((copy) => {
    const { applied } = copy.state;
    const taken = (): boolean =>
      [...copy.quorum.reports.values()].every(({ clock }) => copy.log.includes(clock, applied));
    return copy.changes.until(() => copy.closed || taken(), timeoutMs);
  });
  return (await Promise.all(handed)).filter((done) => !done).length;
}

/** The copy's own lag, and that of each peer which is away and so cannot speak for itself. */
export function lagsOf(copy: Copy): Lag[] {
  const { database, quorum, host, log, clock } = copy;
  const all = [...quorum.reports.values()].reduce((held, report) => log.join(held, report.clock), clock);
  const lagOf = (node: string, held: Clock): Lag => {
    const lacked = log.beyond(all, held);
    let writes = log.count(log.join(held, lacked)) - log.count(held);
    // A branch that has not arrived yet follows what this copy holds, as far as can be told.
    for (const [branch, seq] of Object.entries(lacked))
      if (!log.has(branch)) writes += Math.max(1, seq - highestSeq(held));
    return { node, database: database.name, uuid: database.uuid, range: rangeName(copy.range, database.q), writes };
  };
  const away = [...quorum.lastHeld].filter(([peer]) => !quorum.reports.has(peer));
  return [lagOf(host.node, clock), ...away.map(([peer, held]) => lagOf(peer, held))];
}
