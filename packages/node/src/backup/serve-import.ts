/**
 * Stores a backup's batches in a database that is being restored. The coordinator sends each batch to every copy. A
 * copy that has missed one pulls it from its peers.
 */
import { ApiError, type Branch, type Clock, checkedRowOf, yieldToEventLoop, ZERO } from "@shardfeed/core";
import { type DecodedBatch, decodeBackupBatch, malformedBatch, type Params, type Result } from "@shardfeed/wire";
import type { Copy } from "../copy/copy.js";
import type { Slices } from "../replication/replicator.js";
import { blobsOf, type StoredEntry } from "../storage/entry-log.js";

type Parts = Pick<Copy, "host" | "replica" | "storage" | "blobs" | "replicator">;

/** A full batch takes this many turns of the event loop, because a node that is silent for long is taken for dead. */
const STEPS_PER_BATCH = 2;

/** Batches take turns, so that only one is decoded at a time. */
export async function serveImport(copy: Parts, { batch }: Params<"import">): Promise<Result<"import">> {
  await copy.host.throttle.untilRoom();
  return copy.host.imports(async () => {
    await yieldToEventLoop(copy.host.env);
    await storeBatch(copy, batch);
    return {};
  });
}

async function storeBatch(copy: Parts, bytes: Uint8Array): Promise<void> {
  const { replica, storage, host } = copy;
  const { disk } = storage;
  // A batch waits as bytes, since its decoded entries would burden the garbage collector meanwhile.
  if (disk.busy) await disk.synced();
  checkRestoring(copy);
  const batch = decodeBackupBatch(bytes);
  if (replica.hasApplied(batch.reached)) return;
  if (!replica.hasApplied(batch.from)) throw refuseAsBehind(copy, "an earlier batch");
  checkBranches(copy, batch);
  // This adds only the branches, without which the batch's end cannot be unfolded.
  advance(copy, batch, ZERO, []);
  checkOrder(copy, batch);
  const stepEntries = Math.ceil(host.tuning.pullEntries / STEPS_PER_BATCH);
  const inline = new Map(batch.blobs);
  const end = replica.log.unfold(batch.reached);
  for (const { branch, entries: texts } of batch.slices) {
    const check = entryCheck(replica.log.branch(branch).first, end[branch] ?? 0);
    for (let at = 0; at < texts.length; at += stepEntries) {
      const entries = texts.slice(at, at + stepEntries).map(check);
      const reached = replica.log.upTo(end, [branch, (entries.at(-1) as StoredEntry).row.seq]);
      // A step that replaces large entries can take several commits.
      while (!replica.hasApplied(reached)) {
        // What waits for a commit is copied by each collection of the young heap, so little is left waiting.
        await (disk.busy ? disk.synced() : yieldToEventLoop(host.env));
        storeBlobs(copy, entries, inline);
        advance(copy, batch, reached, [{ branch, entries }]);
      }
    }
  }
  advance(copy, batch, end, []);
}

/** Stores the attachments that the entries name and the batch holds. Any other must have been sent before. */
function storeBlobs(copy: Parts, entries: readonly StoredEntry[], inline: ReadonlyMap<string, string>): void {
  const { storage, blobs } = copy;
  checkRestoring(copy);
  for (const blob of blobsOf(entries)) {
    if (blobs.has(blob)) continue;
    const base64 = inline.get(blob);
    if (base64 === undefined) throw refuseAsBehind(copy, "an attachment of this batch");
    storage.atomically(() => blobs.put(blob, Buffer.from(base64, "base64")));
  }
}

function advance({ storage, replicator }: Parts, { branches }: DecodedBatch, reached: Clock, slices: Slices): void {
  const batch = { branches, reached, durable: ZERO, trimmed: ZERO, droppedAt: 0 };
  storage.atomically(() => replicator.applyBatch(batch, slices));
}

function refuseAsBehind({ replica, replicator }: Parts, missing: string): Error {
  replicator.hurry();
  return replica.refusal("behind", `lacks ${missing}`);
}

export async function serveImportBlob(
  copy: Parts,
  { blob, index, bytes }: Params<"importBlob">,
): Promise<Result<"importBlob">> {
  const { storage, blobs } = copy;
  if (storage.disk.busy) await storage.disk.synced();
  checkRestoring(copy);
  storage.atomically(() => blobs.append(blob, index, bytes));
  return {};
}

export function serveCatchUp({ replicator }: Parts): Result<"catchUp"> {
  replicator.hurry();
  return {};
}

function checkRestoring({ replica }: Parts): void {
  if (!replica.database.settings.restoring) throw new ApiError("conflict", "The database is not being restored.");
}

/** The state machine asserts these things, and a file must not be able to stop a node. */
function checkBranches({ replica: { log } }: Parts, { branches, reached }: DecodedBatch): void {
  const added = new Map<string, Branch>();
  const find = (uuid: string): Branch | undefined => (log.has(uuid) ? log.branch(uuid) : added.get(uuid));
  const isOnBranch = ([uuid, seq]: [string, number]): boolean => seq >= (find(uuid)?.first ?? Number.POSITIVE_INFINITY);
  for (const branch of branches) {
    if (!Object.entries(branch.base).every(isOnBranch)) throw malformedBatch("a branch comes before its base");
    added.set(branch.uuid, branch);
  }
  if (!Object.entries(reached).every(isOnBranch)) throw malformedBatch("it ends on a branch that it does not describe");
}

/** Makes the function that reads a slice's entries in turn. Their seqs must rise, and lie from `first` to `last`. */
function entryCheck(first: number, last: number): (text: string) => StoredEntry {
  let previous = 0;
  return (text) => {
    const row = checkedRowOf(text);
    if (!row || row.seq <= previous) throw malformedBatch("an entry is damaged or out of order");
    if (row.seq < first || row.seq > last) throw malformedBatch("an entry lies outside it");
    previous = row.seq;
    return { text, row };
  };
}

/** A step counts all that comes before it in scan order as stored, so an earlier slice that came later would be lost. */
function checkOrder({ replica: { log } }: Parts, { slices }: DecodedBatch): void {
  let previous: string | undefined;
  for (const { branch } of slices) {
    const isInOrder = log.has(branch) && (previous === undefined || log.compare([previous, 0], [branch, 0]) < 0);
    if (!isInOrder) throw malformedBatch("its branches are out of order");
    previous = branch;
  }
}
