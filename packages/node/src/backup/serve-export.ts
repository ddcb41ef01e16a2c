/**
 * Answers a backup's request for its next batch. A backup is a reader of the feed that gets whole entries, so the same
 * rules choose its copy, and tell it of a rollback or a trim.
 */
import { decodeLeaves, isPurged } from "@shardfeed/core";
import { type BackupBatch, encodeBackupBatch, type Params, type Result, type View } from "@shardfeed/wire";
import { checkPlace, type FeedParts, scanForwards } from "../feed/serve-scan.js";
import { serveBlob } from "../read/serve-blob.js";
import { survey } from "../replication/survey.js";
import { logSource } from "../scan/scan.js";
import type { StoredEntry } from "../storage/entry-log.js";

const DURABLE_TIMEOUT_MS = 2000;
const BATCH_BYTES = 1024 * 1024;
const INLINE_BLOB_BYTES_MAX = 64 * 1024;
/** Once a batch holds this much of attachments, as one entry with thousands can, the rest count as large. */
const INLINE_BYTES_MAX = 8 * BATCH_BYTES;

/** With `paging`, a trim ends the chain only if it deleted a document that the backup may hold. */
const VIEW: View = {
  includeDocs: true,
  attachments: false,
  conflicts: false,
  allLeaves: false,
  descending: false,
  durableOnly: true,
  activeOnly: false,
  acceptGap: false,
  paging: true,
};

export async function serveExport(copy: FeedParts, { route, from }: Params<"export">): Promise<Result<"export">> {
  const { replica, admission } = copy;
  const { log } = replica;
  await admission.admit(route);
  await admission.untilVisible();
  await untilAcknowledgedIsDurable(copy);
  if ((await checkPlace(copy, from)) !== from) return { rolledBack: true };

  const budget = { entries: copy.host.tuning.pullEntries, bytes: BATCH_BYTES, extraBytes: inlineBytes };
  const options = { ...budget, source: logSource(copy), whole: true, removalMarkers: true };
  const scanned = await scanForwards(copy, from, { route, from, view: VIEW }, options);
  const { reached } = scanned;
  const { trimmed, newestPurgedAt } = replica.state;
  const entries = scanned.slices.flatMap((slice) => slice.entries);
  const batch: BackupBatch = {
    from: scanned.from,
    reached,
    branches: log.ordered(log.unfold(reached)).filter(({ uuid }) => !log.reaches(scanned.from, uuid)),
    slices: scanned.slices.map((slice) => ({ branch: slice.branch, entries: slice.entries.map(({ text }) => text) })),
    ...(await readBlobs(copy, entries)),
  };
  return {
    rolledBack: false,
    batch: log.includes(scanned.from, reached) ? new Uint8Array() : encodeBackupBatch(batch),
    entries: entries.length,
    reached: scanned.placeAt(reached),
    pending: scanned.pending,
    trimmed,
    // Until the purge has ended, the newest trimmed deletion could be of any time up to now.
    trimmedAt: isPurged(replica.state) ? newestPurgedAt : replica.env.date(),
  };
}

/**
 * A feed may answer from a copy that is cut off, since its reader comes back for the rest. A backup that did so would
 * end well and yet lack acknowledged writes. So it asks enough copies to meet every majority, and waits for all they hold.
 */
async function untilAcknowledgedIsDurable(copy: FeedParts): Promise<void> {
  const { replica, quorum } = copy;
  const { answered, exists } = await survey(copy, "look");
  // A copy that is rebuilding may have acknowledged writes that it no longer has.
  const isWitness = (node: string): boolean =>
    node === replica.node || (answered.includes(node) && quorum.reports.get(node)?.rebuilding === false);
  if (quorum.placement.filter((node) => !isWitness(node)).length >= quorum.majority)
    throw replica.refusal("isolated", "reaches too few copies to know that it has every write");
  const isDurable = (): boolean => replica.log.includes(replica.durable, exists) && replica.hasSynced(exists);
  if (!(await replica.until(isDurable, DURABLE_TIMEOUT_MS)))
    throw replica.refusal("behind", "has writes that are not yet known to be on a majority");
}

/** The length of each attachment of each of an entry's leaves, by its SHA-256. */
function blobLengths({ text, row }: StoredEntry): [string, number][] {
  if (!row.extras.blobs) return [];
  return decodeLeaves(text, row).flatMap(({ attachments }) =>
    attachments.map(({ blob, length }): [string, number] => [blob, length]),
  );
}

/** A large attachment counts a little too, since it must be fetched before it expires. */
function inlineBytes(entry: StoredEntry): number {
  return blobLengths(entry).reduce((sum, [, length]) => sum + Math.min(length, INLINE_BLOB_BYTES_MAX), 0);
}

async function readBlobs(
  copy: FeedParts,
  entries: readonly StoredEntry[],
): Promise<Pick<BackupBatch, "blobs" | "large">> {
  const blobs: [string, string][] = [];
  const large: [string, number][] = [];
  let room = INLINE_BYTES_MAX;
  for (const [blob, length] of new Map(entries.flatMap(blobLengths))) {
    if (length > Math.min(INLINE_BLOB_BYTES_MAX, room)) large.push([blob, length]);
    else {
      room -= length;
      const { bytes } = await serveBlob(copy, { copy: copy.replica.name, blob, index: 0 });
      blobs.push([blob, Buffer.from(bytes).toString("base64")]);
    }
  }
  return { blobs, large };
}
