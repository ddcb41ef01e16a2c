/** Answers a peer's pull with one batch of the entries that it lacks, found by the scan of rule 3. */
import { attachedBytes, decodeLeaves, isPurged, join, mayAnswerPull, postingCount } from "@shardfeed/core";
import type { Params, Result } from "@shardfeed/wire";
import type { Copy } from "../copy/copy.js";
import { logSource, scan } from "../scan/scan.js";
import type { StoredEntry } from "../storage/entry-log.js";

type Parts = Pick<Copy, "replica" | "entries" | "documents" | "host">;

const PULL_BYTES = 1024 * 1024;
/** Indexing an entry in one channel costs the asker about as much as storing this much text. */
const POSTING_BYTES = 256;

/** What an entry costs the asker beyond its text. It fetches a batch's attachments before it stores any entry. */
function extraBytes({ text, row }: StoredEntry): number {
  return (row.extras.blobs ? attachedBytes(decodeLeaves(text, row)) : 0) + postingCount(row) * POSTING_BYTES;
}

export async function servePull(copy: Parts, asker: Params<"pull">): Promise<Result<"pull">> {
  const { replica } = copy;
  const { log } = replica;
  if (!mayAnswerPull(replica.state, asker)) throw replica.refusal("behind", "is older than the last trim");
  replica.learn(undefined, log.frontier(asker.trimmed));
  const held = replica.synced;
  const budget = { entries: copy.host.tuning.pullEntries, bytes: PULL_BYTES, extraBytes };
  const options = { ...budget, source: logSource(copy), whole: true, removalMarkers: true };
  const { slices, reached, snapshotEnd } = await scan(copy, log.frontier(asker.clock), held, options);
  // The asker may not know the latest branches, so it is sent unfolded clocks.
  const unfolded = join(asker.clock, log.unfold(reached));
  return {
    slices: slices.map(({ branch, entries }) => ({ branch, entries: entries.map(({ text }) => text) })),
    branches: log.ordered(unfolded).filter(({ uuid }) => !(uuid in asker.clock)),
    reached: unfolded,
    held: log.unfold(held),
    // Until the purge has ended, the newest trimmed deletion could be of any time up to now.
    droppedAt: isPurged(replica.state) ? replica.state.newestPurgedAt : replica.env.date(),
    durable: log.unfold(snapshotEnd),
    trimmed: log.unfold(replica.trimmed),
  };
}
