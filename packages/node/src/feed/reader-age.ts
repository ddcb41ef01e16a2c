/** Rule 9: whether a reader may have missed a deletion that has been trimmed. */
import { type Clock, isTooOld, isZero, mayHaveMissed, type Reader, sinceTrimmedError } from "@shardfeed/core";
import type { Params, View } from "@shardfeed/wire";
import type { Copy } from "../copy/copy.js";

const PURGE_TIMEOUT_MS = 8000;

/** What has been trimmed that this view would have shown. Only a channel's own removals concern its readers. */
export function trimmedFor(copy: Copy, { channels }: View): Clock {
  if (!channels) return copy.trimmed;
  return channels.reduce(
    (clock, channel) => copy.log.join(clock, copy.channels.clocks(channel).trimmed),
    copy.state.unseen,
  );
}

/** The reader's `start` from here on: it is known to need no deletion that this covers. */
export async function startOf(copy: Copy, reader: Reader, { from, view, route }: Params<"scan">): Promise<Clock> {
  const { clock, start, end } = reader;
  const { state } = copy;
  // A reader that has been given nothing could begin anew, but `active_only` has promised it every later deletion.
  if (isZero(clock)) return view.activeOnly && from !== "zero" ? copy.log.join(start, copy.trimmed) : copy.durable;
  if (!isTooOld(copy.log, clock, start, trimmedFor(copy, view))) return start;
  if (view.acceptGap) return copy.log.join(start, copy.trimmed);

  const paging = view.paging || !isZero(start) || !isZero(end);
  if (isTooOld(copy.log, clock, start, state.unseen)) {
    // This copy was rebuilt after the trim and cannot tell what it dropped. Another may know better.
    if ((paging || view.channels) && !route.force)
      throw copy.refusal("behind", "was rebuilt after the last trim", true);
  } else if (paging) {
    const purged = (): boolean => copy.log.includes(state.purged, copy.trimmed);
    if (!(await copy.changes.until(purged, PURGE_TIMEOUT_MS)) || !purged())
      throw copy.refusal("settling", "is trimming");
    if (!mayHaveMissed(copy.log, state.drops, clock, start)) return copy.log.join(start, copy.trimmed);
  }
  throw sinceTrimmedError();
}
