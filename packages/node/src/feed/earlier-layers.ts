/** Applies rules 7, 8 and 9 to the earlier layers of a token whose channels are changing. See core's backfill.ts. */
import { ALL_CHANNELS, Backfill, type Clock, channelsBeyond, isZero, type Place, readerAt } from "@shardfeed/core";
import type { Params, View } from "@shardfeed/wire";
import type { Copy } from "../copy/copy.js";
import { checkAge } from "./reader-age.js";

type Parts = Pick<Copy, "replica" | "channels">;
type Request = Pick<Params<"scan">, "route" | "view">;

const DURABLE_TIMEOUT_MS = 2000;

export function layerPlaces({ change }: View): Place[] {
  return change?.held.map(({ place }) => place) ?? [];
}

/**
 * The layers' places must have passed `checkPlace`. Once they are durable, the `end` of every place that this copy gives
 * out lies beyond them, so a reader that has reached its `end` can drop them.
 */
export async function beginBackfill({ replica }: Parts, { change, channels }: View): Promise<Backfill | undefined> {
  if (!change) return undefined;
  const { log } = replica;
  // A layer has passed entries that it was not given, for others up to its `end`. The present layer must get that far.
  for (const { place } of change.held) replica.learn(log.frontier(place.end));
  const isDurable = ({ place: { clock } }: (typeof change.held)[number]): boolean =>
    log.includes(replica.durable, clock) && replica.hasSynced(clock);
  if (!(await replica.until(() => change.held.every(isDurable), DURABLE_TIMEOUT_MS)))
    throw replica.refusal("behind", "does not know the reader's place to be on a majority");
  const held = change.held.map((layer) => ({ channels: layer.channels, ...readerAt(log, layer.place) }));
  return new Backfill(log, { ...change, held, channels: channels ?? [ALL_CHANNELS] });
}

/**
 * Fails if a deletion was trimmed that the reader needs for the documents that an earlier layer gave it. `reached` is
 * where the present layer was before a scan. Call this after the scan, so that it also sees a trim that came meanwhile.
 */
export async function checkAgeOfLayers(copy: Parts, reached: Clock, { route, view }: Request): Promise<void> {
  const { log } = copy.replica;
  const now = new Set(view.channels ?? [ALL_CHANNELS]);
  let clock = reached;
  for (const { channels: had, place } of view.change?.held.toReversed() ?? []) {
    const reader = readerAt(log, place);
    clock = log.join(clock, reader.clock);
    const ignored = new Set(view.change?.revocations ? [] : channelsBeyond(had, now));
    const channels = had.includes(ALL_CHANNELS) ? view.channels : channelsBeyond(had, ignored);
    // A layer that has passed nothing has given nothing, whatever the later ones have passed.
    if (isZero(reader.clock)) continue;
    await checkAge(copy, { ...reader, clock }, { route, from: place, view: { ...view, channels } });
  }
}
