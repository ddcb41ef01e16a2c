import {
  type Branch,
  type Clock,
  channelsLeft,
  channelsOf,
  decodeRow,
  encodeEntry,
  highestSeq,
  isCurrent,
  type Leaf,
  NO_CHANNELS,
  SKEW_MS_MAX,
  type Stamp,
} from "@shardfeed/core";
import { BackgroundTask } from "../copy/background-task.js";
import type { Copy } from "../copy/copy.js";
import type { DocumentRecord } from "../copy/documents.js";
import { withPrefix } from "../storage/store.js";

interface OpenBranch {
  readonly branch: Branch;
  readonly openedAt: number;
  /** The copy's clock after its last append, while the branch implies all of that. */
  alone: Clock | undefined;
}

interface Shipment {
  readonly branch: Branch;
  readonly after: number;
  readonly entries: string[];
}

const BRANCH_INTERVAL_MS = 1000;
const MERGES_MAX = 200;
/** A copy that is not owning merges only after those before it in the placement have had their turn. */
const MERGE_TURN_MS = 300;

/** Appends this copy's own entries: rules 1, 2 and 5. */
export class Writer {
  readonly #copy: Copy;
  readonly #merging: BackgroundTask;
  /** Never stored, so that a copy restored from a backup cannot use a position twice. */
  #open: OpenBranch | undefined;
  #shipments: Shipment[] = [];
  #attached = false;
  #time = 0;

  constructor(copy: Copy) {
    this.#copy = copy;
    this.#merging = new BackgroundTask(copy, () => this.#merge());
  }

  /** Gives a document its next state. */
  append(id: string, leaves: readonly Leaf[], record: DocumentRecord | undefined): void {
    this.#copy.disk.atomically(() => this.#append(id, leaves, record));
  }

  #append(id: string, leaves: readonly Leaf[], record: DocumentRecord | undefined): void {
    const copy = this.#copy;
    const { state } = copy;
    const date = Math.floor(copy.env.date());
    // Times never fall along a branch, so a clock that was ahead would otherwise go on stamping every later entry.
    if (date < this.#time - SKEW_MS_MAX) [this.#open, this.#time] = [undefined, date];
    const open = this.#branchFor(record);
    const { branch } = open;
    const after = copy.log.seqOn(state.applied, branch.uuid) || branch.first - 1;
    this.#time = Math.max(this.#time, date);
    const seq = after + 1;
    const replaced = record?.heads.map((head) => copy.entries.row(head)) ?? [];
    const channels = copy.local ? NO_CHANNELS : channelsOf(leaves[0] as Leaf);
    const stamp: Stamp = {
      seq,
      time: this.#time,
      previous: Math.max(0, ...replaced.map((row) => row.seq)),
      born: Math.min(seq, ...replaced.map((row) => row.born)),
      channels,
      removed: record ? channelsLeft(replaced, channels) : NO_CHANNELS,
    };
    const text = encodeEntry(stamp, id, leaves);
    copy.documents.add(branch.uuid, { text, row: decodeRow(text) }, id, record);

    const alone = open.alone === state.applied;
    state.applied = copy.log.join(state.applied, { [branch.uuid]: seq });
    open.alone = alone ? state.applied : undefined;
    if (this.#shipments.at(-1)?.branch !== branch) this.#shipments.push({ branch, after, entries: [] });
    this.#shipments.at(-1)?.entries.push(text);
    this.#attached ||= leaves.some(({ attachments }) => attachments.length > 0);
    copy.touch();
  }

  /**
   * Sends the new entries to the other copies. That does not wait for a commit, so that they can make a quorum whatever
   * this node's disk does. A copy that misses them pulls them later.
   */
  ship(): void {
    const shipments = this.#shipments.splice(0);
    for (const connection of this.#copy.quorum.connections) {
      if (connection.congested) continue;
      for (const shipment of shipments) connection.notify("push", { copy: this.#copy.name, ...shipment });
    }
  }

  /** Whether an entry since the last call names attachments, for which the others may have to pull. */
  takeAttached(): boolean {
    const attached = this.#attached;
    this.#attached = false;
    return attached;
  }

  review(): void {
    const { state, ownership, quorum, host } = this.#copy;
    if (state.splits === 0 || !quorum.isVoter || ownership.standsAside()) return;
    this.#merging.within(ownership.owning ? 0 : (quorum.placement.indexOf(host.node) + 0.1) * MERGE_TURN_MS);
  }

  stop(): void {
    this.#merging.stop();
  }

  #branchFor(record: DocumentRecord | undefined): OpenBranch {
    const copy = this.#copy;
    const { log, state, env } = copy;
    const open = this.#open;
    if (open?.alone === state.applied) return open as OpenBranch;
    if (open && env.now() - open.openedAt < BRANCH_INTERVAL_MS) {
      const implied = { [open.branch.uuid]: log.seqOn(state.applied, open.branch.uuid) };
      if (log.includes(implied, copy.trimmed) && log.includes(implied, Object.fromEntries(record?.heads ?? [])))
        return open;
    }
    const base = log.frontier(state.applied);
    const branch = { uuid: env.randomHex(8), node: copy.host.node, first: highestSeq(base) + 1, base };
    copy.addBranch(branch);
    this.#open = { branch, openedAt: env.now(), alone: state.applied };
    return this.#open;
  }

  async #merge(): Promise<void> {
    const copy = this.#copy;
    const { state, disk, keys, documents, ownership } = copy;
    // A copy that is not current is woken again by the commit that makes it so.
    if (state.splits === 0 || state.rebuilding || !isCurrent(copy) || !copy.quorum.isVoter) return;
    if (ownership.standsAside()) return;
    const prefix = keys.split("");
    const found = await disk.store.entries({ ...withPrefix(prefix), limit: MERGES_MAX, bytesMax: 1024 * 1024 });
    if (!(await ownership.takeOver(false)) || disk.congested || !copy.quorum.isVoter)
      throw copy.refusal("behind", "cannot merge yet");
    copy.checkOpen();
    for (const [key] of found) {
      const id = key.slice(prefix.length);
      const record = documents.record(id);
      if (record?.split && !disk.congested) this.append(id, documents.leaves(record), record);
    }
    this.ship();
    ownership.promise(state.applied);
    await disk.synced();
    this.review();
  }
}
