/** Answers a peer's pull with one batch of the entries that it lacks, found by the scan of rule 3. */
import { attachedBytes, type Clock, decodeLeaves, isPurged, join, mayAnswerPull, postingCount } from "@shardfeed/core";
import type { Params, Result } from "@shardfeed/wire";
import type { Copy } from "../copy/copy.js";
import { logSource, type Slice, scan } from "../scan/scan.js";
import type { StoredEntry } from "../storage/entry-log.js";

type Parts = Pick<Copy, "replica" | "entries" | "documents" | "host">;

export type PulledBatch = Omit<Result<"pull">, "slices"> & { readonly slices: readonly Slice[] };

const PULL_BYTES = 1024 * 1024;
/** Indexing an entry in one channel costs the asker about as much as storing this much text. */
const POSTING_BYTES = 256;

/** What an entry costs the asker beyond its text. It fetches a batch's attachments before it stores any entry. */
function extraBytes({ text, row }: StoredEntry): number {
  return (row.extras.blobs ? attachedBytes(decodeLeaves(text, row)) : 0) + postingCount(row) * POSTING_BYTES;
}

export async function servePull(copy: Parts, asker: Params<"pull">): Promise<Result<"pull">> {
  const { replica } = copy;
  if (!mayAnswerPull(replica.state, asker)) throw replica.refusal("behind", "is older than the last trim");
  replica.learn(undefined, replica.log.frontier(asker.trimmed));
  const batch = await readForPull(copy, asker.clock, copy.host.tuning.pullEntries);
  const slices = batch.slices.map(({ branch, entries }) => ({ branch, entries: entries.map(({ text }) => text) }));
  return { ...batch, slices };
}

/** The next batch for a copy that holds the unfolded `clock`. */
export async function readForPull(copy: Parts, clock: Clock, entries: number): Promise<PulledBatch> {
  const { replica } = copy;
  const { log } = replica;
  const held = replica.synced;
  const budget = { entries, bytes: PULL_BYTES, extraBytes };
  const options = { ...budget, source: logSource(copy), whole: true, removalMarkers: true };
  const { slices, reached, snapshotEnd } = await scan(copy, log.frontier(clock), held, options);
  // The asker may not know the latest branches, so it is sent unfolded clocks.
  const unfolded = join(clock, log.unfold(reached));
  return {
    slices,
    branches: log.ordered(unfolded).filter(({ uuid }) => !(uuid in clock)),
    reached: unfolded,
    held: log.unfold(held),
    // Until the purge has ended, the newest trimmed deletion could be of any time up to now.
    droppedAt: isPurged(replica.state) ? replica.state.newestPurgedAt : replica.env.date(),
    durable: log.unfold(snapshotEnd),
    trimmed: log.unfold(replica.trimmed),
  };
}
