/**
 * Holds a coordinator's `watch` request until the range's feed has more, so that live feeds need no polling. The answer
 * can bring the new rows with it, and name the channels that they are in, so that only those channels' listeners wake.
 */
import { ApiError, type Clock } from "@shardfeed/core";
import { isForced, type Params, Refusal, type Result, type Route, type ScanRequest, WATCH_MS } from "@shardfeed/wire";
import { horizonOf, logSource, scan } from "../scan/scan.js";
import { type FeedParts, placeAfter, readBatch } from "./serve-scan.js";

type Answer = Result<"watch">;

const BATCH = { entries: 2000, bytes: 1024 * 1024, whole: false, removalMarkers: true, untilPurged: true };
const BATCHES_MAX = 10;
const CHANNELS_MAX = 20_000;

export async function serveWatch(copy: FeedParts, params: Params<"watch">): Promise<Answer> {
  const { route, seen, nameChannels, order: request } = params;
  const { replica, quorum } = copy;
  const { log } = replica;
  await copy.admission.admit(route);
  if (seen) {
    const { inMinority } = quorum;
    const hasMore = (): boolean =>
      !log.includes(seen.shown, horizonOf(copy, false)) || !log.includes(seen.durable, horizonOf(copy, true));
    const isUnfit = (): boolean => !isForced(route) && quorum.shouldStepAside(route.live);
    // A copy that is cut off from its peers may be the wrong one to follow, so the coordinator must choose again.
    await replica.until(() => quorum.inMinority !== inMinority || isUnfit() || hasMore(), WATCH_MS);
    if (isUnfit()) throw quorum.stalledRefusal();
  }
  const horizon = { shown: horizonOf(copy, false), durable: horizonOf(copy, true) };
  if (!seen) return { horizon };
  const scanned =
    request && (await scanAhead(copy, route, request, request.view.durableOnly ? seen.durable : seen.shown));
  if (!nameChannels) return { horizon, scanned };
  // Entries that have been shown already are news again, to readers with `durable=true`, when they become durable.
  const from = log.includes(seen.durable, horizon.durable) ? seen.shown : seen.durable;
  return { horizon, scanned, channels: await channelsBetween(copy, from, horizon.shown) };
}

/** The batch for a reader that has caught up to `clock`. If that fails, the reader asks for itself and hears why. */
async function scanAhead(
  copy: FeedParts,
  route: Route,
  request: ScanRequest,
  clock: Clock,
): Promise<Answer["scanned"]> {
  const from = placeAfter(copy.replica, clock);
  try {
    copy.admission.checkRoute(route);
    return { from, batch: await readBatch(copy, { copy: copy.replica.name, route, from, ...request }) };
  } catch (error) {
    if (error instanceof Refusal || error instanceof ApiError) return undefined;
    throw error;
  }
}

/** The channels that have entries between two clocks, or undefined if every listener should wake. */
async function channelsBetween(copy: FeedParts, from: Clock, horizon: Clock): Promise<string[] | undefined> {
  const { replica } = copy;
  const channels = new Set<string>();
  for (let [clock, batches] = [from, 0]; batches < BATCHES_MAX && channels.size <= CHANNELS_MAX; batches++) {
    const { slices, reached } = await scan(copy, clock, horizon, { ...BATCH, source: logSource(copy) });
    for (const { row } of slices.flatMap(({ entries }) => entries)) {
      for (const channel of [...(row.extras.channels ?? []), ...(row.extras.removed ?? [])]) channels.add(channel);
    }
    // A trim may have deleted a removal between the clocks, and that channel's readers must find it out.
    if (replica.log.includes(reached, horizon))
      return replica.log.includes(from, replica.trimmed) ? [...channels] : undefined;
    clock = reached;
  }
  return undefined;
}
