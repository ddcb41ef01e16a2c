/** What the children of a split take from their parent besides its entries. */
import { decodeRow, idOf, isZero, revOf, sameClock, yieldToEventLoop } from "@shardfeed/core";
import type { Copy } from "../copy/copy.js";

/** Tells whether the child then has them all. An attachment that no entry names may expire on either side. */
export async function copyBlobs(parent: Copy, { storage, blobs }: Copy, names: readonly string[]): Promise<boolean> {
  for (const blob of names) {
    while (!blobs.has(blob)) {
      if (storage.disk.congested) await storage.disk.synced();
      const index = blobs.chunks(blob);
      const bytes = await parent.blobs.read(blob, index);
      if (!bytes) return false;
      storage.atomically(() => blobs.append(blob, index, bytes));
    }
  }
  return names.every((blob) => blobs.has(blob));
}

/** Whether the child would answer 410 to readers that the parent knows to have missed nothing (rule 9). */
export function lacksTrimNotes({ replica }: Copy, child: Copy): boolean {
  return !replica.log.includes(replica.state.inheritedTrim, child.replica.state.inheritedTrim);
}

/**
 * A scan leaves out what has been trimmed, so the children cannot make their own notes of it. Each gets all of the
 * parent's, which do not say to which child they belong. The parent must have purged all that is trimmed.
 */
export async function copyTrimNotes(parent: Copy, children: readonly Copy[]): Promise<void> {
  const { replica, storage } = parent;
  const { trimmed, inheritedTrim, trimHistory, newestPurgedAt } = replica.state;
  await storage.disk.synced();
  for await (const page of parent.channels.readTrims()) {
    for (const child of page.length > 0 ? children : []) {
      await (storage.disk.busy ? storage.disk.synced() : yieldToEventLoop(replica.env));
      child.storage.atomically(() => child.channels.addTrims(page));
    }
  }
  // A trim that came meanwhile has notes of its own, and the caller tries again.
  if (!sameClock(trimmed, replica.trimmed)) return;
  for (const child of children) {
    child.storage.hasRetiredChannels ||= storage.hasRetiredChannels;
    const notes = { inheritedTrim: replica.log.unfold(inheritedTrim), trimHistory, newestPurgedAt };
    child.storage.atomically(() => child.replica.apply({ kind: "adoptTrims", ...notes }));
  }
}

/** A replicator may be about to ask for a revision that was replaced before the children got to it. */
export async function copyOldRevisions(parent: Copy, childFor: (id: string) => Copy | undefined): Promise<void> {
  const { disk } = parent.storage;
  if (isZero(parent.replica.applied)) return;
  for await (const page of parent.oldRevisions.readKept()) {
    if (disk.busy) await disk.synced();
    for (const text of page) {
      const row = decodeRow(text);
      const child = childFor(idOf(row));
      if (!child || (row.extras.blobs && !(await copyBlobs(parent, child, row.extras.blobs)))) continue;
      child.storage.atomically(() => child.oldRevisions.keepEntry(idOf(row), revOf(row), text));
      child.storage.markDirty();
    }
  }
}
