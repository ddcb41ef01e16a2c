import { includes } from "@shardfeed/core";
import { type Params, type Result, WATCH_MS } from "@shardfeed/wire";
import type { Copy } from "../copy/copy.js";
import { horizonOf } from "./feed.js";

/** Holds a coordinator's request until the feed has more, so that nothing polls. */
export async function serveWatch(copy: Copy, { route, seen }: Params<"watch">): Promise<Result<"watch">> {
  const { log, quorum } = copy;
  await copy.ownership.prepare(route);
  if (seen) {
    const [shown, durable] = [log.unfold(seen.shown), log.unfold(seen.durable)];
    const { inMinority } = quorum;
    const moved = (): boolean => !includes(shown, horizonOf(copy, false)) || !includes(durable, horizonOf(copy, true));
    // Cut off from its peers, this copy may be the wrong one to follow.
    await copy.changes.until(() => copy.closed || quorum.inMinority !== inMinority || moved(), WATCH_MS);
    copy.checkOpen();
  }
  return { shown: log.frontier(horizonOf(copy, false)), durable: log.frontier(horizonOf(copy, true)) };
}
