/**
 * Stores a backup's batches in a database that is being restored. The coordinator sends each batch to every copy. A
 * copy that has missed one pulls it from its peers.
 */
import { ApiError, type Branch, decodeRow, yieldToEventLoop, ZERO } from "@shardfeed/core";
import { type BackupBatch, decodeBackupBatch, malformedBatch, type Params, type Result } from "@shardfeed/wire";
import type { Copy } from "../copy/copy.js";

type Parts = Pick<Copy, "host" | "replica" | "storage" | "blobs" | "replicator">;

/** Batches take turns. Several in one turn of the event loop would keep the node silent until it is taken for dead. */
export function serveImport(copy: Parts, { batch }: Params<"import">): Promise<Result<"import">> {
  return copy.host.imports(async () => {
    await yieldToEventLoop(copy.host.env);
    await storeBatch(copy, batch);
    return {};
  });
}

async function storeBatch(copy: Parts, bytes: Uint8Array): Promise<void> {
  const { replica, storage, blobs, replicator } = copy;
  const { disk } = storage;
  // A batch waits as bytes, since its decoded entries would burden the garbage collector meanwhile.
  if (disk.busy) await disk.synced();
  checkRestoring(copy);
  const batch = decodeBackupBatch(bytes);
  const slices = batch.slices.map(({ branch, entries }) => ({
    branch,
    entries: entries.map((text) => ({ text, row: decodeRow(text) })),
  }));
  const inline = new Map(batch.blobs);
  const named = slices.flatMap(({ entries }) => entries.flatMap(({ row }) => row.extras.blobs ?? []));
  // A batch that replaces large entries can take several commits.
  while (!replica.hasApplied(batch.reached)) {
    if (disk.congested) await disk.synced();
    checkRestoring(copy);
    if (!replica.hasApplied(batch.from) || named.some((blob) => !inline.has(blob) && !blobs.has(blob))) {
      replicator.hurry();
      throw replica.refusal("behind", "lacks an earlier batch, or an attachment of this one");
    }
    checkBranches(copy, batch, slices);
    storage.atomically(() => {
      for (const branch of batch.branches) replica.addBranch(branch);
      for (const [blob, base64] of inline) blobs.put(blob, Buffer.from(base64, "base64"));
      const reached = replica.log.unfold(batch.reached);
      replicator.applyBatch({ branches: batch.branches, reached, durable: ZERO, trimmed: ZERO, droppedAt: 0 }, slices);
    });
  }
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
function checkBranches(
  { replica: { log } }: Parts,
  { branches, reached }: BackupBatch,
  slices: readonly { branch: string; entries: readonly { row: { seq: number } }[] }[],
): void {
  const added = new Map<string, Branch>();
  const find = (uuid: string): Branch | undefined => (log.has(uuid) ? log.branch(uuid) : added.get(uuid));
  /** The highest seq that `reached` stands for on each branch. */
  const lasts = new Map(Object.entries(reached));
  const isOnBranch = ([uuid, seq]: [string, number]): boolean => seq >= (find(uuid)?.first ?? Number.POSITIVE_INFINITY);
  for (const branch of branches) {
    if (!Object.entries(branch.base).every(isOnBranch)) throw malformedBatch("a branch comes before its base");
    added.set(branch.uuid, branch);
  }
  if (![...lasts].every(isOnBranch)) throw malformedBatch("it ends on a branch that it does not describe");
  for (const uuid of lasts.keys()) {
    for (const [parent, seq] of Object.entries(find(uuid)?.base ?? ZERO)) {
      lasts.set(parent, Math.max(seq, lasts.get(parent) ?? 0));
    }
  }
  for (const { branch, entries } of slices) {
    const isWithin = (seq: number): boolean => isOnBranch([branch, seq]) && seq <= (lasts.get(branch) ?? 0);
    if (!entries.every(({ row }) => isWithin(row.seq))) throw malformedBatch("an entry lies outside it");
  }
}
