/**
 * Rule 5, Merge: when a document has several heads with different leaves, the owner appends an entry with all of them.
 *
 * That happens after two copies took writes without knowing of each other, as in a partition. Neither write is
 * discarded: they become conflicting revisions, as in CouchDB. And since the merged entry implies both heads, every
 * reader gets it last, whichever of the two it was given first.
 */
import { isCurrent } from "@shardfeed/core";
import { BackgroundTask } from "../copy/background-task.js";
import type { CopyStorage } from "../copy/copy-storage.js";
import type { DocumentIndex } from "../copy/documents.js";
import type { Replica } from "../copy/replica.js";
import type { Admission } from "../replication/admission.js";
import type { Ownership } from "../replication/ownership.js";
import type { Quorum } from "../replication/quorum.js";
import { withPrefix } from "../storage/store.js";
import type { Writer } from "./writer.js";

interface Parts {
  readonly replica: Replica;
  readonly storage: Pick<CopyStorage, "disk" | "keys" | "store">;
  readonly documents: Pick<DocumentIndex, "counts" | "record" | "loadHeads" | "leaves">;
  readonly quorum: Pick<Quorum, "isVoter" | "placement" | "shouldStepAside">;
  readonly ownership: Pick<Ownership, "isOwner" | "takeOver">;
  readonly admission: Pick<Admission, "noteAcknowledged">;
  readonly writer: Writer;
}

const MERGES_MAX = 200;
/** A copy that is not the owner waits this long for each copy before it in the placement, which may merge first. */
const MERGE_DELAY_MS = 300;

export class Merger {
  readonly #task: BackgroundTask;

  constructor(private readonly parts: Parts) {
    this.#task = new BackgroundTask(parts.replica, () => this.#merge());
  }

  review(): void {
    const { replica, quorum, ownership } = this.parts;
    if (!this.#hasWork()) return;
    this.#task.schedule(ownership.isOwner ? 0 : (quorum.placement.indexOf(replica.node) + 0.1) * MERGE_DELAY_MS);
  }

  close(): void {
    this.#task.close();
  }

  #hasWork(): boolean {
    const { documents, quorum } = this.parts;
    return documents.counts.needingMerge > 0 && quorum.isVoter && !quorum.shouldStepAside();
  }

  async #merge(): Promise<void> {
    const { replica, storage, documents, quorum, ownership, admission, writer } = this.parts;
    const { disk } = storage;
    // A copy that is not current is reviewed again after the commit that makes it so.
    if (!this.#hasWork() || replica.state.rebuilding || !isCurrent(replica)) return;
    const prefix = storage.keys.needsMerge("");
    const found = await storage.store.entries({ ...withPrefix(prefix), limit: MERGES_MAX, bytesMax: 1024 * 1024 });
    if (!(await ownership.takeOver(false)) || disk.congested || !quorum.isVoter)
      throw replica.refusal("behind", "cannot merge yet");
    for (const [key] of found) {
      const id = key.slice(prefix.length);
      const record = documents.record(id);
      if (!record?.needsMerge || disk.congested) continue;
      const heads = documents.loadHeads(record);
      writer.append(id, documents.leaves(record, heads), { record, heads }, replica.env.date());
    }
    writer.push();
    admission.noteAcknowledged(replica.applied);
    await disk.synced();
    this.review();
  }
}
