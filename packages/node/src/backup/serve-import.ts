/**
 * Stores a backup's batches in a database that is being restored. The coordinator sends each batch to every copy. A
 * copy that has missed one pulls it from its peers.
 */
import { ApiError, type Branch, type Clock, checkedRowOf, yieldToEventLoop, ZERO } from "@shardfeed/core";
import {
  copyToReusedMemory,
  type DecodedBatch,
  decodeBackupBatch,
  type Lines,
  malformedBatch,
  type Params,
  type Result,
  release,
} from "@shardfeed/wire";
import type { Copy } from "../copy/copy.js";
import type { Slices } from "../replication/replicator.js";
import { blobsOf, type StoredEntry } from "../storage/entry-log.js";

type Parts = Pick<Copy, "host" | "replica" | "storage" | "blobs" | "replicator">;

/** A full batch takes this many turns of the event loop, because a node that is silent for long is taken for dead. */
const STEPS_PER_BATCH = 2;
const DAMAGED_ENTRY = "an entry is damaged or out of order";

/** Batches take turns, so that only one is decoded at a time. */
export async function serveImport(copy: Parts, params: Params<"import">): Promise<Result<"import">> {
  // The callers hold on to `params`, and through it they would keep the message's own memory for the whole wait.
  const reused = copyToReusedMemory(params.batch);
  if (reused) params.batch = reused;
  try {
    await copy.host.throttle.untilRoom();
    await copy.host.imports(async () => {
      await yieldToEventLoop(copy.host.env);
      await storeBatch(copy, params.batch);
    });
    return {};
  } finally {
    if (reused) release(reused);
  }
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
  const end = replica.log.unfold(batch.reached);
  checkOrder(copy, batch, end);
  const stepEntries = Math.ceil(host.tuning.pullEntries / STEPS_PER_BATCH);
  const inline = new Map(batch.blobs);
  for (const { branch, entries: texts } of batch.slices) {
    for (let at = 0; at < texts.length; at += stepEntries) {
      const entries = texts.slice(at, at + stepEntries).map(checkedEntry);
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

function checkedEntry(text: string): StoredEntry {
  const row = checkedRowOf(text);
  if (!row) throw malformedBatch(DAMAGED_ENTRY);
  return { text, row };
}

/**
 * A step counts all that comes before it in scan order as stored, and an earlier entry that came later would be lost. So
 * the order of the whole batch is checked before its first step, and a batch that is refused later can be sent again.
 */
function checkOrder({ replica: { log } }: Parts, { slices }: DecodedBatch, end: Clock): void {
  let previous: string | undefined;
  for (const { branch, entries } of slices) {
    const isInOrder = log.has(branch) && (previous === undefined || log.compare([previous, 0], [branch, 0]) < 0);
    if (!isInOrder) throw malformedBatch("its branches are out of order");
    checkSeqs(entries, log.branch(branch).first, end[branch] ?? 0);
    previous = branch;
  }
}

function checkSeqs(entries: Lines, first: number, last: number): void {
  for (let [index, previous] = [0, 0]; index < entries.length; index++) {
    const seq = entries.leadingNumber(index);
    if (seq <= previous) throw malformedBatch(DAMAGED_ENTRY);
    if (seq < first || seq > last) throw malformedBatch("an entry lies outside it");
    previous = seq;
  }
}
