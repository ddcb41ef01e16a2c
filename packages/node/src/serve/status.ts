import { isCurrent, meet } from "@shardfeed/core";
import type { Params, Result } from "@shardfeed/wire";
import type { Copy } from "../copy/copy.js";
import { horizonOf, placeOfNow } from "./feed.js";

export async function serveSummary(copy: Copy, { route }: Params<"summary">): Promise<Result<"summary">> {
  await copy.ownership.prepare(route);
  await copy.ownership.untilShown();
  const { documents, deleted, bodyBytes } = copy.state;
  const now = { place: placeOfNow(copy, false), passed: copy.log.count(horizonOf(copy, false)) };
  return { documents, deleted, bodyBytes, ...now, diskBytes: await copy.disk.store.size(copy.keys.all) };
}

export function serveInspect(copy: Copy): Result<"inspect"> {
  const { clock, durable, trimmed, quorum, state } = copy;
  return {
    clock,
    durable,
    stable: quorum.stable,
    trimmed: meet(trimmed, clock),
    branches: copy.log.ordered(clock),
    peers: [...quorum.lastHeld],
    current: isCurrent(copy),
    rebuilding: state.rebuilding,
  };
}
