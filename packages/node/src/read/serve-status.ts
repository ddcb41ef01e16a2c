import { ALL_CHANNELS, isCurrent } from "@shardfeed/core";
import type { Params, Result } from "@shardfeed/wire";
import type { Copy } from "../copy/copy.js";
import { horizonOf, placeAfter } from "../feed/serve-scan.js";

export async function serveSummary(copy: Copy, { route }: Params<"summary">): Promise<Result<"summary">> {
  await copy.ownership.prepare(route);
  await copy.ownership.untilShown();
  const { documents, deleted, bodyBytes } = copy.state;
  const horizon = horizonOf(copy, false);
  const now = { place: placeAfter(copy, horizon), passed: copy.log.count(horizon) };
  return { documents, deleted, bodyBytes, ...now, diskBytes: await copy.disk.store.size(copy.keys.all) };
}

/** Answers once all that the copy has taken is synced, which a move relies on, or at once if its disk is stalled. */
export async function serveInspect(copy: Copy): Promise<Result<"inspect">> {
  const { version } = copy.database;
  if (copy.clock !== copy.state.applied) await copy.disk.syncedOrStalled();
  copy.checkOpen();
  const { log, quorum, state } = copy;
  const clock = log.unfold(copy.clock);
  return {
    clock,
    durable: log.unfold(copy.durable),
    stable: log.unfold(quorum.stable),
    trimmed: log.unfold(log.meet(copy.trimmed, copy.clock)),
    branches: copy.log.ordered(clock),
    peers: [...quorum.lastHeld].map(([peer, held]) => [peer, log.unfold(held)]),
    version: copy.disk.stalled ? copy.storedVersion : version,
    current: isCurrent(copy),
    rebuilding: state.rebuilding,
  };
}

export async function serveChannel(copy: Copy, { route, channel }: Params<"channel">): Promise<Result<"channel">> {
  await copy.ownership.prepare(route);
  await copy.ownership.untilShown();
  const { log } = copy;
  const horizon = horizonOf(copy, false);
  if (channel === ALL_CHANNELS) return { clock: horizon, trimmed: copy.trimmed };
  const { clock, trimmed } = copy.channels.clocks(channel);
  return { clock: log.meet(log.frontier(clock), horizon), trimmed };
}
