import { ApiError, type Clock } from "@shardfeed/core";
import { type Params, Refusal, type Result, type Route, type ScanRequest, WATCH_MS } from "@shardfeed/wire";
import type { Copy } from "../copy/copy.js";
import { logSource, scan } from "../scan/scan.js";
import { horizonOf, placeAfter, serveScan } from "./serve-scan.js";

const BATCH = { entries: 2000, bytes: 1024 * 1024, whole: false, stubs: true, untilPurged: true };
const BATCHES_MAX = 10;
const CHANNELS_MAX = 20_000;

/** Holds a coordinator's request until the feed has more, so that nothing polls. */
export async function serveWatch(copy: Copy, params: Params<"watch">): Promise<Result<"watch">> {
  const { route, seen: before, nameChannels, order } = params;
  const { quorum } = copy;
  await copy.ownership.prepare(route);
  if (before) {
    const { inMinority } = quorum;
    const moved = (): boolean =>
      !copy.log.includes(before.shown, horizonOf(copy, false)) ||
      !copy.log.includes(before.durable, horizonOf(copy, true));
    // Cut off from its peers, this copy may be the wrong one to follow.
    const isUnfit = (): boolean => !route.force && copy.ownership.standsAside(route.live);
    await copy.changes.until(() => copy.closed || quorum.inMinority !== inMinority || isUnfit() || moved(), WATCH_MS);
    copy.checkOpen();
    if (isUnfit()) throw copy.ownership.stalledRefusal();
  }
  const shown = horizonOf(copy, false);
  const horizon = { shown, durable: horizonOf(copy, true) };
  if (!before) return { horizon };
  const scanned =
    order && (await scanAhead(copy, route, order, order.view.durableOnly ? before.durable : before.shown));
  if (!nameChannels) return { horizon, scanned };
  // What was shown already is news again only when it becomes durable.
  const from = copy.log.includes(before.durable, horizon.durable) ? before.shown : before.durable;
  return { horizon, scanned, channels: await channelsBetween(copy, from, shown) };
}

/** The batch for a reader that has caught up to `clock`, unless it must ask for itself to hear why there is none. */
async function scanAhead(
  copy: Copy,
  route: Route,
  order: ScanRequest,
  clock: Clock,
): Promise<Result<"watch">["scanned"]> {
  const from = placeAfter(copy, clock);
  try {
    return {
      from,
      batch: await serveScan(copy, {
        copy: copy.name,
        route: { ...route, fresh: false, renew: false },
        from,
        ...order,
      }),
    };
  } catch (error) {
    if (error instanceof Refusal || error instanceof ApiError) return undefined;
    throw error;
  }
}

/** The channels that have entries between two clocks, unless those are too many to say. */
async function channelsBetween(copy: Copy, from: Clock, horizon: Clock): Promise<string[] | undefined> {
  const channels = new Set<string>();
  for (let [clock, batches] = [from, 0]; batches < BATCHES_MAX && channels.size <= CHANNELS_MAX; batches++) {
    const { slices, reached } = await scan(copy, clock, horizon, { ...BATCH, source: logSource(copy) });
    for (const { row } of slices.flatMap(({ entries }) => entries)) {
      for (const channel of [...(row.extras.channels ?? []), ...(row.extras.removed ?? [])]) channels.add(channel);
    }
    // A trim may have taken a removal away, and its channel's readers must find that out.
    if (copy.log.includes(reached, horizon)) return copy.log.includes(from, copy.trimmed) ? [...channels] : undefined;
    clock = reached;
  }
  return undefined;
}
