import {
  ApiError,
  AS_STUB,
  BEGINNING,
  type Clock,
  foldPlace,
  highestSeq,
  holdsPlace,
  includes,
  isTooOld,
  isZero,
  join,
  mayServe,
  meet,
  type Place,
  type Reader,
  renderChange,
  renderWinner,
  rollBack,
  unfoldPlace,
  ZERO,
} from "@shardfeed/core";
import type { Params, Result, Run, View } from "@shardfeed/wire";
import type { Copy } from "../copy/copy.js";
import { countHeads, type ScanOptions, type Slice } from "../copy/scan.js";
import { survey } from "../copy/survey.js";
import { projectionOf, scanView, scanViewBackwards } from "../filter/filter.js";
import type { Passed } from "../filter/pass.js";
import type { Stored } from "../storage/entry-log.js";
import { attachmentsOf, withData } from "./blob.js";

type Batch = Result<"scan">;

/** Rule 3: how far a feed reaches. */
export function horizonOf(copy: Copy, durableOnly: boolean): Clock {
  return !durableOnly && copy.quorum.inMinority ? copy.clock : meet(copy.durable, copy.clock);
}

/** The place of a reader that has seen all that the feed shows. */
export function placeOfNow(copy: Copy, durableOnly: boolean): Place {
  return foldPlace(copy, { clock: horizonOf(copy, durableOnly), end: ZERO, start: ZERO }, []);
}

/** One batch of a range's feed. */
export async function serveScan(copy: Copy, params: Params<"scan">): Promise<Batch> {
  const { route, from, view } = params;
  await copy.ownership.prepare(route);
  if (route.fresh) await copy.ownership.untilShown();
  if (view.descending) return readBackwards(copy, params);

  const given = typeof from === "string" ? BEGINNING : from;
  const admitted = await admit(copy, given);
  const place = from === "now" ? placeOfNow(copy, view.durableOnly) : admitted;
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

async function readOn(copy: Copy, place: Place, params: Params<"scan">): Promise<Batch> {
  const { log } = copy;
  const { view } = params;
  const given = unfoldPlace(log, place);
  copy.learnDurable(join(given.end, given.start));
  const start = isZero(given.clock) ? copy.durable : given.start;
  const checkAge = (): void => {
    if (isZero(given.clock) ? includes(start, copy.trimmed) : !isTooOld(given.clock, start, copy.trimmed)) return;
    if (isZero(given.clock)) throw copy.refusal("settling", "was trimmed during the scan");
    throw new ApiError("since_trimmed", "Deletions after this token have been trimmed. Read again from since=0.");
  };

  checkAge();
  const horizon = horizonOf(copy, view.durableOnly);
  const { slices, reached, owed } = await scanView(copy, given.clock, horizon, scanOptions(params), view);
  checkAge();

  const end = join(given.end, owed);
  const placeAt = (clock: Clock): Place => foldPlace(copy, { clock, end, start } satisfies Reader, place.folded);
  const goal = join(horizon, end);
  return {
    from: placeAt(given.clock),
    passedBefore: log.count(given.clock),
    ...(await render(copy, withoutRepeats(copy, slices), view, placeAt)),
    reached: placeAt(reached),
    passed: log.count(reached),
    // The count leaves out an entry whose replacement is not yet durable, and a zero must mean the end.
    pending: includes(reached, goal) ? 0 : Math.max(1, countHeads(copy, reached, meet(goal, copy.clock))),
  };
}

/** A write that was retried on another copy is in the log twice, but is one change. */
function withoutRepeats({ documents }: Copy, slices: readonly Slice[]): Slice[] {
  return slices
    .map((slice) => ({
      ...slice,
      entries: slice.entries.filter(({ row }) => !documents.isRepeat(slice.branch, row, slice.from)),
    }))
    .filter(({ entries }) => entries.length > 0);
}

/** For `descending`, a place is what remains to be read. */
async function readBackwards(copy: Copy, params: Params<"scan">): Promise<Batch> {
  const { log } = copy;
  const { from, view } = params;
  await admit(copy, BEGINNING);
  const rest = typeof from === "string" ? horizonOf(copy, view.durableOnly) : meet(from.clock, copy.clock);
  const { slices, reached } = await scanViewBackwards(copy, rest, scanOptions(params), view);
  const placeAt = (clock: Clock): Place => ({ ...BEGINNING, clock });
  return {
    from: placeAt(rest),
    passedBefore: log.count(rest),
    ...(await render(copy, slices, view, placeAt)),
    reached: placeAt(reached),
    passed: log.count(reached),
    pending: isZero(reached) ? 0 : Math.max(1, countHeads(copy, ZERO, reached)),
  };
}

function scanOptions({ limit, bytesMax, view }: Params<"scan">): ScanOptions {
  const weigh = (entry: Stored): number => attachmentsOf([entry]).reduce((bytes, { length }) => bytes + length, 0);
  return {
    entries: limit,
    bytes: bytesMax,
    whole: view.includeDocs,
    weigh: view.includeDocs && view.attachments ? weigh : undefined,
  };
}

async function render(
  copy: Copy,
  slices: readonly Slice[],
  view: View,
  placeAt: (clock: Clock) => Place,
): Promise<Pick<Batch, "runs" | "rows">> {
  const inline = view.includeDocs && view.attachments;
  const form = inline ? await withData(copy, attachmentsOf(slices.flatMap(({ entries }) => entries))) : AS_STUB;
  const project = projectionOf(view);
  let rows = "";
  const runs = slices.map(({ branch, from, entries }): Run => {
    for (const { text, row, revs } of entries as Passed[]) {
      const doc = view.includeDocs ? `,"doc":${project(renderWinner(text, row, view.conflicts, form))}` : "";
      rows += `${renderChange(row, view.allLeaves, revs)}${doc}}\n`;
    }
    const clock = { ...from, [branch]: (entries[0] as Stored).row.seq };
    return { branch, seqs: entries.map(({ row }) => row.seq), place: placeAt(clock), passed: copy.log.count(clock) };
  });
  return { runs, rows };
}
