/** Answers questions about a copy as a whole: its counts, its clocks, and how far one of its channels reaches. */
import { ALL_CHANNELS, isCurrent, passedAt } from "@shardfeed/core";
import type { Params, Result } from "@shardfeed/wire";
import type { Copy } from "../copy/copy.js";
import { placeAfter } from "../feed/serve-scan.js";
import { horizonOf } from "../scan/scan.js";

type Parts = Pick<Copy, "replica" | "storage" | "documents" | "channels" | "quorum" | "admission" | "syncedVersion">;

export async function serveSummary(copy: Parts, { route }: Params<"summary">): Promise<Result<"summary">> {
  const { replica, storage, admission } = copy;
  await admission.admit(route);
  await admission.untilVisible();
  const { live, deleted, bodyBytes } = copy.documents.counts;
  const horizon = horizonOf(copy, false);
  const now = { place: placeAfter(replica, horizon), passed: passedAt(replica, horizon) };
  return { documents: live, deleted, bodyBytes, ...now, diskBytes: await storage.store.size(storage.keys.all) };
}

/** Answers once all that the copy has applied is synced, which a move relies on, or at once if its disk is stalled. */
export async function serveInspect(copy: Parts): Promise<Result<"inspect">> {
  const { replica, quorum } = copy;
  const { log, database } = replica;
  if (replica.synced !== replica.applied) await quorum.disk.syncedOrStalled();
  const clock = log.unfold(replica.synced);
  return {
    clock,
    durable: log.unfold(replica.durable),
    stable: log.unfold(quorum.stable),
    trimmed: log.unfold(log.meet(replica.trimmed, replica.synced)),
    branches: log.ordered(clock),
    peers: [...quorum.lastHeld].map(([peer, held]) => [peer, log.unfold(held)]),
    version: quorum.disk.stalled ? copy.syncedVersion : database.version,
    current: isCurrent(replica),
    rebuilding: replica.state.rebuilding,
  };
}

export async function serveChannel(copy: Parts, { route, channel }: Params<"channel">): Promise<Result<"channel">> {
  const { replica, admission } = copy;
  await admission.admit(route);
  await admission.untilVisible();
  const horizon = horizonOf(copy, false);
  if (channel === ALL_CHANNELS) return { clock: horizon, trimmed: replica.trimmed };
  const { clock, trimmed } = copy.channels.clocks(channel);
  return { clock: replica.log.meet(replica.log.frontier(clock), horizon), trimmed };
}
