import {
  attachedBytes,
  BEGINNING,
  type Clock,
  decodeLeaves,
  foldPlace,
  highestSeq,
  holdsPlace,
  idOf,
  isZero,
  mayServe,
  type Place,
  readerAt,
  rollBack,
  sinceTrimmedError,
  ZERO,
} from "@shardfeed/core";
import type { Params, Result } from "@shardfeed/wire";
import type { Copy } from "../copy/copy.js";
import { survey } from "../replication/survey.js";
import { ChannelSource } from "../scan/channel-source.js";
import { logSource, type ScanOptions } from "../scan/scan.js";
import { clockBefore } from "../scan/time-search.js";
import type { Stored } from "../storage/entry-log.js";
import { scanView, scanViewBackwards } from "./filter.js";
import { startOf, trimmedFor } from "./reader-age.js";
import { RowMaker } from "./rows.js";

type Batch = Result<"scan">;

/** Rule 3: how far a feed reaches. */
export function horizonOf(copy: Copy, durableOnly: boolean): Clock {
  return !durableOnly && copy.quorum.inMinority ? copy.clock : copy.log.meet(copy.durable, copy.clock);
}

/** The place of a reader that has caught up to `clock`. */
export function placeAfter(copy: Copy, clock: Clock): Place {
  return foldPlace(copy, { clock, end: ZERO, start: ZERO }, []);
}

/** One batch of a range's feed. */
export async function serveScan(copy: Copy, params: Params<"scan">): Promise<Batch> {
  const { route, from, view } = params;
  await copy.ownership.prepare(route);
  if (route.fresh) await copy.ownership.untilShown();
  const given = typeof from === "object" && !view.descending ? from : BEGINNING;
  const admitted = await admit(copy, given);
  if (view.descending) return readBackwards(copy, params);

  let place = admitted;
  if (from === "now") place = placeAfter(copy, horizonOf(copy, view.durableOnly));
  else if (typeof from === "number") place = await placeAtTime(copy, from, params);
  const batch = await readOn(copy, place, params);
  return admitted === given ? batch : { ...batch, rollback: highestSeq(admitted.clock) };
}

/** Rules 7 and 8: the place to serve, which is `place` itself unless it was rolled back. */
async function admit(copy: Copy, place: Place): Promise<Place> {
  if (mayServe(copy, place) && (holdsPlace(copy, place) || !copy.quorum.allConnected)) return place;
  const { complete } = await survey(copy, false);
  const current = await copy.ownership.untilCurrent();
  if (complete && current && !holdsPlace(copy, place)) return rollBack(copy, place);
  if (!mayServe(copy, place)) throw copy.refusal("behind", "lacks writes that the reader must get");
  return place;
}

async function placeAtTime(copy: Copy, time: number, { view }: Params<"scan">): Promise<Place> {
  // A reader from before the database was created holds nothing, whatever has been trimmed.
  const clock =
    time <= copy.database.createdAt ? ZERO : await clockBefore(copy, horizonOf(copy, view.durableOnly), time);
  const { droppedAt, purged } = copy.state;
  // The search cannot see what has been trimmed, and may have passed over it.
  if (time <= droppedAt && !isZero(clock) && !view.acceptGap) throw sinceTrimmedError();
  return foldPlace(copy, { clock, end: ZERO, start: purged }, []);
}

async function readOn(copy: Copy, place: Place, params: Params<"scan">): Promise<Batch> {
  const { log } = copy;
  const { view } = params;
  const given = readerAt(log, place);
  copy.learnDurable(copy.log.join(given.end, given.start));
  const start = await startOf(copy, given, params);
  // What was trimmed of a channel has been purged, so a reader that is past all of that needs no look-up of each.
  const isPast = (clock: Clock): boolean => log.includes(log.join(given.clock, start), clock);
  const isPastAll = (): boolean => [copy.trimmed, copy.state.purged, copy.state.unseen].every(isPast);
  const checkUnchanged = (): void => {
    if (mayServe(copy, place) && (isPastAll() || isPast(trimmedFor(copy, view)))) return;
    throw copy.refusal("settling", "was trimmed, or fell behind, during the scan");
  };

  checkUnchanged();
  const horizon = horizonOf(copy, view.durableOnly);
  const options = scanOptions(copy, params);
  const { slices, reached, owed } = await scanView(copy, given.clock, horizon, options, view);
  checkUnchanged();

  const end = copy.log.join(given.end, owed);
  const placeAt = (clock: Clock): Place => foldPlace(copy, { clock, end, start }, place.folded);
  const maker = new RowMaker(copy, view, horizon);
  const rows = await maker.render(maker.select(slices, start), placeAt, params.bytesMax);
  const goal = copy.log.join(horizon, end);
  // A count can leave out an entry whose replacement is not yet durable, and a zero must mean the end.
  const pending = copy.log.includes(reached, goal) ? 0 : Math.max(1, await options.source.count(reached, horizon));
  const before = { from: placeAt(given.clock), passedBefore: log.count(given.clock) };
  return {
    ...before,
    ...rows,
    reached: placeAt(reached),
    passed: log.count(reached),
    pending,
    adrift: !holdsPlace(copy, place),
  };
}

/** For `descending`, a place is what remains to be read, and is never folded. */
async function readBackwards(copy: Copy, params: Params<"scan">): Promise<Batch> {
  const { log } = copy;
  const { from, view } = params;
  const rest =
    typeof from === "object" ? log.meet(log.frontier(from.clock), copy.clock) : horizonOf(copy, view.durableOnly);
  const options = scanOptions(copy, params);
  const { slices, reached } = await scanViewBackwards(copy, rest, options, view);
  const placeAt = (clock: Clock): Place => ({ ...BEGINNING, clock: log.unfold(clock) });
  const maker = new RowMaker(copy, view, horizonOf(copy, view.durableOnly));
  const rows = await maker.render(maker.select(slices, rest), placeAt, params.bytesMax);
  const pending = isZero(reached) ? 0 : Math.max(1, await options.source.count(ZERO, reached));
  return {
    from: placeAt(rest),
    passedBefore: log.count(rest),
    ...rows,
    reached: placeAt(reached),
    passed: log.count(reached),
    pending,
  };
}

function scanOptions(copy: Copy, { limit, bytesMax, view }: Params<"scan">): ScanOptions {
  const { channels, descending, includeDocs, attachments } = view;
  const weigh = ({ text, row }: Stored): number => {
    // A stub's row may be given the document as it is now.
    if (row.isRemovalMarker) return copy.documents.record(idOf(row))?.bytes ?? 0;
    return attachments && row.extras.blobs ? attachedBytes(decodeLeaves(text, row).slice(0, 1)) : 0;
  };
  return {
    source: channels ? new ChannelSource(copy, channels, descending) : logSource(copy, descending),
    entries: limit,
    bytes: bytesMax,
    whole: includeDocs,
    stubs: !!channels,
    untilPurged: !!channels,
    weigh: includeDocs && (attachments || channels) ? weigh : undefined,
  };
}
