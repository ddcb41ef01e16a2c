/** Appends entries to this copy's own branch, opening a new one where rule 2 says, and pushes them to the peers. */
import {
  type Branch,
  channelsLeft,
  channelsOf,
  decodeRow,
  encodeEntry,
  hasTimeSteppedBack,
  type Leaf,
  lastSeqOn,
  mayContinueBranch,
  NO_CHANNELS,
  newBranch,
  type OpenBranch,
  type Stamp,
} from "@shardfeed/core";
import type { CopyStorage } from "../copy/copy-storage.js";
import type { DocumentIndex, DocumentRecord } from "../copy/documents.js";
import type { Replica } from "../copy/replica.js";
import type { Quorum } from "../replication/quorum.js";
import type { StoredEntry } from "../storage/entry-log.js";

interface Parts {
  readonly replica: Replica;
  readonly storage: Pick<CopyStorage, "atomically">;
  readonly documents: Pick<DocumentIndex, "add">;
  readonly quorum: Pick<Quorum, "connections">;
}

/** A document as it is before a write. */
export interface Present {
  readonly record: DocumentRecord | undefined;
  readonly heads: readonly StoredEntry[];
}

export class Writer {
  /** Never stored, so that a copy restored from a backup cannot use a position twice. */
  #open: OpenBranch | undefined;
  /** The entries that have been appended and not yet pushed, by branch. */
  #unsent: { readonly branch: Branch; readonly after: number; readonly entries: string[] }[] = [];
  #hasAttachments = false;
  #lastEntryTime = 0;

  constructor(private readonly parts: Parts) {}

  /** Gives a document its next state. `date` is the cluster's time, which a caller with many edits reads only once. */
  append(id: string, leaves: readonly Leaf[], present: Present, date: number): void {
    this.parts.storage.atomically(() => this.#append(id, leaves, present, Math.floor(date)));
  }

  /**
   * Sends the new entries to the other copies. This does not wait for a commit, so that the peers can make a quorum
   * whatever this node's disk does. A copy that misses the entries pulls them later.
   */
  push(): void {
    const { replica, quorum } = this.parts;
    const unsent = this.#unsent.splice(0);
    for (const connection of quorum.connections) {
      if (!connection.congested) for (const run of unsent) connection.notify("push", { copy: replica.name, ...run });
    }
  }

  /** Whether an entry that was appended since the last call names attachments. */
  takeHasAttachments(): boolean {
    const hasAttachments = this.#hasAttachments;
    this.#hasAttachments = false;
    return hasAttachments;
  }

  #append(id: string, leaves: readonly Leaf[], { record, heads }: Present, date: number): void {
    const { replica, documents } = this.parts;
    if (hasTimeSteppedBack(this.#lastEntryTime, date)) [this.#open, this.#lastEntryTime] = [undefined, date];
    this.#lastEntryTime = Math.max(this.#lastEntryTime, date);
    const open = this.#branchFor(record);
    const { branch } = open;
    const seq = lastSeqOn(replica.state, branch) + 1;
    const replaced = heads.map(({ row }) => row);
    const channels = replica.local ? NO_CHANNELS : channelsOf(leaves[0] as Leaf);
    const stamp: Stamp = {
      seq,
      time: this.#lastEntryTime,
      previous: replaced.reduce((highest, row) => Math.max(highest, row.seq), 0),
      born: replaced.reduce((lowest, row) => Math.min(lowest, row.born), seq),
      channels,
      removed: record ? channelsLeft(replaced, channels) : NO_CHANNELS,
    };
    const text = encodeEntry(stamp, id, leaves);
    documents.add(branch.uuid, { text, row: decodeRow(text) }, id, record, heads);

    const coveredAll = open.coversAll === replica.applied;
    replica.apply({ kind: "append", branch, seq });
    open.coversAll = coveredAll ? replica.applied : undefined;
    if (this.#unsent.at(-1)?.branch !== branch) this.#unsent.push({ branch, after: seq - 1, entries: [] });
    this.#unsent.at(-1)?.entries.push(text);
    this.#hasAttachments ||= leaves.some(({ attachments }) => attachments.length > 0);
  }

  #branchFor(record: DocumentRecord | undefined): OpenBranch {
    const { replica } = this.parts;
    const { state, env } = replica;
    if (this.#open && mayContinueBranch(state, this.#open, record?.heads ?? [], env.now())) return this.#open;
    const branch = newBranch(state, env.randomHex(8), replica.node, replica.database.settings.earlierQs?.length);
    replica.addBranch(branch);
    this.#open = { branch, openedAt: env.now(), coversAll: state.applied };
    return this.#open;
  }
}
