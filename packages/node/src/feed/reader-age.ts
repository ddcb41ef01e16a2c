/** Asks rule 9 whether a reader may have missed a trimmed deletion, and acts on the verdict. */
import { type Clock, checkReaderAge, isPurged, type Reader, sinceTrimmedError } from "@shardfeed/core";
import { isForced, type Params, type View } from "@shardfeed/wire";
import type { Copy } from "../copy/copy.js";

type Parts = Pick<Copy, "replica" | "channels">;

const PURGE_TIMEOUT_MS = 8000;

/** What has been trimmed that this view would have shown. Only a channel's own removals concern its readers. */
export function relevantTrim({ replica, channels }: Parts, view: View): Clock {
  if (!view.channels) return replica.trimmed;
  const { log, state } = replica;
  return view.channels.reduce((clock, name) => log.join(clock, channels.clocks(name).trimmed), state.inheritedTrim);
}

/** Resolves to the reader's `start` from here on, or fails with a 410 or a refusal. */
export async function checkAge(
  copy: Parts,
  reader: Reader,
  { from, view, route }: Pick<Params<"scan">, "from" | "view" | "route">,
): Promise<Clock> {
  const { replica } = copy;
  const intent = {
    relevantTrim: () => relevantTrim(copy, view),
    readsChannels: !!view.channels,
    keepsStart: view.activeOnly && from !== "zero",
    acceptsGap: view.acceptGap,
    isPaging: view.paging,
  };
  let verdict = checkReaderAge(replica.state, reader, intent);
  if (verdict === "purging") {
    await replica.until(() => isPurged(replica.state), PURGE_TIMEOUT_MS);
    verdict = checkReaderAge(replica.state, reader, intent);
  }
  if (typeof verdict === "object") return verdict.start;
  if (verdict === "purging") throw replica.refusal("settling", "is trimming");
  if (verdict === "unknown" && !isForced(route))
    throw replica.refusal("behind", "was rebuilt after the last trim", true);
  throw sinceTrimmedError();
}
