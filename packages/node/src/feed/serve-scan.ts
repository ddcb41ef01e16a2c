/**
 * Answers a coordinator's request for one batch of a range's feed. It checks that this copy can serve the reader (rules
 * 7, 8 and 9), scans from the reader's place (rule 3), and renders the rows with the places from which to go on (rule
 * 6).
 */
import {
  ALL_CHANNELS,
  attachedBytes,
  BEGINNING,
  type Clock,
  decodeLeaves,
  foldPlace,
  type Holdings,
  highestSeq,
  holdsPlace,
  idOf,
  isPlaceLost,
  isTimeTooOld,
  isZero,
  mayServe,
  type Place,
  passedAt,
  readerAt,
  rollBack,
  sinceTrimmedError,
  ZERO,
} from "@shardfeed/core";
import { type Params, type Result, roleOf } from "@shardfeed/wire";
import type { Copy } from "../copy/copy.js";
import { survey } from "../replication/survey.js";
import { ChannelSource } from "../scan/channel-source.js";
import { horizonOf, logSource, type Scanned, type ScanOptions, type Source } from "../scan/scan.js";
import { clockBefore } from "../scan/time-search.js";
import type { StoredEntry } from "../storage/entry-log.js";
import { scanByContent } from "./content-filter.js";
import { beginBackfill, checkAgeOfLayers, layerPlaces } from "./earlier-layers.js";
import { type FilterParts, scanCandidates, scanUnfiltered, type ViewScan } from "./filter-scan.js";
import { scanDesign, scanIds } from "./id-filter.js";
import { MemberView } from "./member-view.js";
import { checkAge, relevantTrim } from "./reader-age.js";
import { RowMaker } from "./rows.js";

export type FeedParts = FilterParts &
  Pick<Copy, "blobs" | "channels" | "sweeps" | "quorum" | "replicator" | "admission">;
type Request = Params<"scan">;
type Batch = Result<"scan">;

/** The place of a reader that has caught up to `clock`. */
export function placeAfter(copy: Holdings, clock: Clock): Place {
  return foldPlace(copy, { clock, end: ZERO, start: ZERO }, []);
}

export async function serveScan(copy: FeedParts, request: Request): Promise<Batch> {
  await copy.admission.admit(request.route);
  if (roleOf(request.route) !== "continuing") await copy.admission.untilVisible();
  return readBatch(copy, request);
}

/** For a request that has been admitted. */
export async function readBatch(copy: FeedParts, request: Request): Promise<Batch> {
  const { from, view } = request;
  const given = typeof from === "object" && !view.descending ? from : BEGINNING;
  const checked = await checkPlace(copy, given);
  if (view.descending) return readBackwards(copy, request);
  for (const layer of layerPlaces(view)) {
    if ((await checkPlace(copy, layer)) === layer) continue;
    const nothing = { ...request, limit: 0, view: { ...view, change: undefined } };
    return { ...(await readForwards(copy, BEGINNING, nothing)), rollback: 0 };
  }

  let place = checked;
  if (from === "now") place = placeAfter(copy.replica, horizonOf(copy, view.durableOnly));
  else if (typeof from === "number") place = await placeAtTime(copy, from, request);
  const batch = await readForwards(copy, place, request);
  return checked === given ? batch : { ...batch, rollback: highestSeq(checked.clock) };
}

/** Returns `place` itself, or where it was rolled back to if it is lost. Refuses if another copy may do better. */
export async function checkPlace(copy: FeedParts, place: Place): Promise<Place> {
  const { replica } = copy;
  // While a copy is away, a position that is not here cannot be known to be lost, so there is no point in a survey.
  if (mayServe(replica, place) && (holdsPlace(replica, place) || !copy.quorum.allConnected)) return place;
  const { complete } = await survey(copy, "look");
  await copy.admission.untilCurrent();
  if (isPlaceLost(replica, place, complete)) return rollBack(replica, place);
  if (!mayServe(replica, place)) throw replica.refusal("behind", "lacks writes that the reader must get");
  return place;
}

async function placeAtTime(copy: FeedParts, time: number, { view }: Request): Promise<Place> {
  const { replica } = copy;
  // A reader from before the database was created holds nothing, whatever has been trimmed.
  const isNew = time <= (replica.database.settings.origin ?? replica.database).createdAt;
  const clock = isNew ? ZERO : await clockBefore(copy, horizonOf(copy, view.durableOnly), time);
  if (isTimeTooOld(replica.state, time, clock) && !view.acceptGap) throw sinceTrimmedError();
  return foldPlace(replica, { clock, end: ZERO, start: replica.state.purged }, []);
}

/** What a scan from a reader's place has found. The clocks are frontiers. */
interface Forwards extends Pick<Scanned, "slices" | "reached"> {
  readonly from: Clock;
  readonly start: Clock;
  readonly horizon: Clock;
  /** About how many rows lie beyond `reached`. Zero exactly when the reader has caught up. */
  readonly pending: number;
  placeAt(clock: Clock): Place;
}

async function readForwards(copy: FeedParts, place: Place, request: Request): Promise<Batch> {
  const { replica } = copy;
  const scanned = await scanForwards(copy, place, request, scanOptions(copy, request));
  const { from, reached, placeAt, pending } = scanned;
  const maker = new RowMaker(copy, request.view, scanned.horizon);
  // A reader whose channels are changing began with its first layer, and needs every deletion since.
  const [firstLayer] = layerPlaces(request.view);
  const selected = maker.select(scanned.slices, firstLayer ? replica.log.frontier(firstLayer.start) : scanned.start);
  const { runs, rows } = await maker.render(selected, placeAt, request.bytesMax);
  return {
    from: placeAt(from),
    passedBefore: passedAt(replica, from),
    runs,
    rows,
    reached: placeAt(reached),
    passed: passedAt(replica, reached),
    pending,
    firstAt: selected[0]?.entries[0]?.row.time,
    adrift: !holdsPlace(replica, place),
  };
}

/** Scans on from a place that `checkPlace` has passed, for a feed or a backup. */
export async function scanForwards(
  copy: FeedParts,
  place: Place,
  request: Pick<Request, "route" | "from" | "view">,
  asked: ScanOptions,
): Promise<Forwards> {
  const { replica } = copy;
  const { log } = replica;
  const { view } = request;
  const reader = readerAt(log, place);
  replica.learn(log.join(reader.end, reader.start));
  const backfill = view.change && (await beginBackfill(copy, view));
  const start = await checkAge(copy, reader, request);
  const isPast = (clock: Clock): boolean => log.includes(log.join(reader.clock, start), clock);
  const checkStillServable = (): void => {
    const { trimmed, purged, inheritedTrim } = replica.state;
    // A reader that is past every trim of the whole range is spared a look-up for each of its channels.
    const isPastTrims = (): boolean =>
      [trimmed, purged, inheritedTrim].every(isPast) || isPast(relevantTrim(copy, view));
    if (mayServe(replica, place) && isPastTrims()) return;
    throw replica.refusal("settling", "was trimmed, or fell behind, during the scan");
  };

  checkStillServable();
  const horizon = horizonOf(copy, view.durableOnly);
  const options = backfill ? { ...asked, source: sourceOf(copy, backfill.channelsToRead(reader.clock)) } : asked;
  const member = view.restricted || backfill ? new MemberView(copy, view, horizon, backfill) : undefined;
  const until = backfill && !log.includes(reader.clock, backfill.passed) ? backfill.passed : horizon;
  const viewScan = { copy, from: reader.clock, horizon: until, options, view, member };
  const { slices, reached, snapshotEnd } = await scanView(viewScan);
  if (backfill) await checkAgeOfLayers(copy, reader.clock, request);
  checkStillServable();

  const end = log.join(reader.end, snapshotEnd);
  const placeAt = (clock: Clock): Place => foldPlace(replica, { clock, end, start }, place.folded);
  // The count can miss an entry whose replacement is not yet durable, and only the very end may be reported as zero.
  const isAtEnd = log.includes(reached, log.join(horizon, end));
  const pending = isAtEnd ? 0 : Math.max(1, await options.source.count(reached, horizon));
  return { slices, reached, from: reader.clock, start, horizon, pending, placeAt };
}

/** For `descending`, a place is the clock that remains to be read, and is never folded. */
async function readBackwards(copy: FeedParts, request: Request): Promise<Batch> {
  const { log, synced } = copy.replica;
  const { from, view } = request;
  const rest =
    typeof from === "object" ? log.meet(log.frontier(from.clock), synced) : horizonOf(copy, view.durableOnly);
  const options = scanOptions(copy, request);
  // Going backwards, the reader has already had any later row of a document.
  const member = view.restricted ? new MemberView(copy, view, horizonOf(copy, view.durableOnly), undefined) : undefined;
  const { slices, reached } = await scanView({ copy, from: ZERO, horizon: rest, options, view, member });
  const placeAt = (clock: Clock): Place => ({ ...BEGINNING, clock: log.unfold(clock) });
  const maker = new RowMaker(copy, view, horizonOf(copy, view.durableOnly));
  const rows = await maker.render(maker.select(slices, rest), placeAt, request.bytesMax);
  const pending = isZero(reached) ? 0 : Math.max(1, await options.source.count(ZERO, reached));
  const before = { from: placeAt(rest), passedBefore: passedAt(copy.replica, rest) };
  return { ...before, ...rows, reached: placeAt(reached), passed: passedAt(copy.replica, reached), pending };
}

/** With a filter, the entries may be none although more are pending, or more than were asked for. */
function scanView(viewScan: ViewScan): Promise<Scanned> {
  const { filter, change } = viewScan.view;
  if (!(filter || change) || viewScan.options.entries === 0) return scanUnfiltered(viewScan, viewScan.options);
  if (!filter) return scanCandidates(viewScan, viewScan.options.whole);
  if (filter.kind === "ids") return scanIds(viewScan, filter.ids);
  return filter.kind === "design" ? scanDesign(viewScan) : scanByContent(viewScan, filter);
}

function sourceOf(copy: FeedParts, channels: readonly string[] | undefined, descending = false): Source {
  const isWholeLog = !channels || channels.includes(ALL_CHANNELS);
  return isWholeLog ? logSource(copy, descending) : new ChannelSource(copy, channels, descending);
}

function scanOptions(copy: FeedParts, { limit, bytesMax, readBytesMax, view }: Request): ScanOptions {
  const { channels, descending, includeDocs, attachments } = view;
  const extraBytes = ({ text, row }: StoredEntry): number => {
    // A removal marker has no body, but its row may be given the document as it is now.
    if (row.isRemovalMarker) return copy.documents.record(idOf(row))?.bytes ?? 0;
    return attachments && row.extras.blobs ? attachedBytes(decodeLeaves(text, row).slice(0, 1)) : 0;
  };
  const options: ScanOptions = {
    source: sourceOf(copy, channels, descending),
    entries: limit,
    bytes: bytesMax,
    whole: includeDocs,
    removalMarkers: !!channels,
    // An earlier layer may be of channels, and then gets its 410 only once a deletion has been purged.
    untilPurged: !!channels || !!view.change,
    extraBytes: includeDocs && (attachments || channels) ? extraBytes : undefined,
  };
  if (readBytesMax === undefined || includeDocs) return options;
  // One budget keeps both limits: an entry costs its own length, or its row's share of `bytesMax` if that is more.
  const scale = readBytesMax / Math.max(bytesMax, 1);
  return {
    ...options,
    bytes: readBytesMax,
    extraBytes: ({ text, row }) => Math.max(0, scale * row.length - text.length),
  };
}
