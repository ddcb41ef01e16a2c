import { attachedBytes, decodeLeaves, includes, join, postingCount } from "@shardfeed/core";
import type { Params, Result } from "@shardfeed/wire";
import type { Copy } from "../copy/copy.js";
import { logSource, scan } from "../scan/scan.js";
import type { Stored } from "../storage/entry-log.js";

const PULL_BYTES = 1024 * 1024;
/** Indexing an entry in one channel costs the asker about as much as storing this much text. */
const MARK_BYTES = 256;

/** Rule 3, for a peer: one batch of what it lacks. */
export async function servePull(copy: Copy, params: Params<"pull">): Promise<Result<"pull">> {
  const { log } = copy;
  const [clock, trimmed] = [log.frontier(params.clock), log.frontier(params.trimmed)];
  // The asker will never get those tombstones, so it must not get what they deleted.
  if (!includes(params.clock, params.trimmed) && !log.includes(copy.clock, trimmed))
    throw copy.refusal("behind", "is older than the last trim");
  copy.learnTrimmed(trimmed);
  const held = copy.clock;
  const budget = {
    entries: copy.host.tuning.pullEntries,
    bytes: PULL_BYTES,
    whole: true,
    stubs: true,
    source: logSource(copy),
    // The asker fetches them all before it stores any entry.
    weigh: ({ text, row }: Stored): number =>
      (row.extras.blobs ? attachedBytes(decodeLeaves(text, row)) : 0) + postingCount(row) * MARK_BYTES,
  };
  const { slices, reached, owed } = await scan(copy, clock, held, budget);
  // The asker may not know the latest branches, so it is sent unfolded clocks.
  const unfolded = join(params.clock, log.unfold(reached));
  return {
    slices: slices.map(({ branch, entries }) => ({ branch, entries: entries.map(({ text }) => text) })),
    branches: log.ordered(unfolded).filter(({ uuid }) => !(uuid in params.clock)),
    reached: unfolded,
    held: log.unfold(held),
    droppedAt: log.includes(copy.state.purged, copy.trimmed) ? copy.state.droppedAt : copy.env.date(),
    durable: log.unfold(owed),
    trimmed: log.unfold(copy.trimmed),
  };
}
