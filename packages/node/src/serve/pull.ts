import { attachedBytes, decodeLeaves, includes } from "@shardfeed/core";
import type { Params, Result } from "@shardfeed/wire";
import type { Copy } from "../copy/copy.js";
import { logSource, scan } from "../copy/scan.js";
import type { Stored } from "../storage/entry-log.js";

const PULL_BYTES = 1024 * 1024;

/** Rule 3, for a peer: one batch of what it lacks. */
export async function servePull(copy: Copy, { clock, trimmed }: Params<"pull">): Promise<Result<"pull">> {
  // The asker will never get those tombstones, so it must not get what they deleted.
  if (!includes(clock, trimmed) && !includes(copy.clock, trimmed))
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
    weigh: (entry: Stored): number => (entry.row.extras.blobs ? attachedBytes(decodeLeaves(entry.text, entry.row)) : 0),
  };
  const { slices, reached, owed } = await scan(copy, clock, held, budget);
  return {
    slices: slices.map(({ branch, entries }) => ({ branch, entries: entries.map(({ text }) => text) })),
    branches: copy.log.ordered(reached).filter(({ uuid }) => !(uuid in clock)),
    reached,
    held,
    droppedAt: includes(copy.state.purged, copy.trimmed) ? copy.state.droppedAt : copy.env.date(),
    durable: owed,
    trimmed: copy.trimmed,
  };
}
