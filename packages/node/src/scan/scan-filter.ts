import {
  type BranchId,
  type Clock,
  idOf,
  isCurrent,
  isOutstanding,
  type Position,
  removalMarkerOf,
} from "@shardfeed/core";
import type { Copy } from "../copy/copy.js";
import type { Budget, Stored } from "../storage/entry-log.js";

export interface SieveOptions extends Budget {
  /** Whether whole entries are needed, or rows will do. */
  readonly whole: boolean;
  /** Whether a replaced entry is shown as a stub while it has removals to tell. */
  readonly stubs: boolean;
  /** Shows what has been trimmed but not yet deleted, for a reader whose age was checked against what has. */
  readonly untilPurged?: boolean;
  /** Bytes that an entry will cost beyond its text. */
  readonly weigh?: ((entry: Stored) => number) | undefined;
}

/** Decides which stored entries a scan shows (rules 4 and 9), and keeps its budget. */
export class ScanFilter {
  /** A durable clock that covers every entry for whose sake another was passed over. */
  owed: Clock;
  readonly budget: { entries: number; bytes: number };
  readonly #copy: Copy;
  readonly #options: SieveOptions;

  constructor(copy: Copy, options: SieveOptions) {
    this.owed = copy.durable;
    this.budget = { entries: options.entries, bytes: options.bytes };
    this.#copy = copy;
    this.#options = options;
  }

  get full(): boolean {
    return this.budget.entries <= 0 || this.budget.bytes <= 0;
  }

  /** Adds the entries to show to `shown`. If the budget runs out before the last, returns the seq that it got to. */
  sift(branch: BranchId, entries: readonly Stored[], shown: Stored[]): number | undefined {
    const copy = this.#copy;
    const { whole, weigh, untilPurged } = this.#options;
    copy.checkOpen();
    const trimmedSeq = untilPurged ? 0 : copy.log.seqOn(copy.trimmed, branch);
    for (const found of entries) {
      const { seq, deleted } = found.row;
      let entry: Stored | undefined;
      if (!deleted || seq > trimmedSeq)
        entry = copy.entries.heads.has(branch, seq) ? found : this.#replaced([branch, seq], seq <= trimmedSeq);
      if (entry) {
        if (whole) entry = copy.entries.whole(branch, entry);
        shown.push(entry);
        this.budget.entries--;
        if (weigh) this.budget.bytes -= weigh(entry);
      }
      this.budget.bytes -= (entry ?? found).text.length;
      if (this.full && found !== entries.at(-1)) return seq;
    }
    return undefined;
  }

  /** What to show of an entry that is no head. It is read again, because it may have been swept meanwhile. */
  #replaced(position: Position, trimmed: boolean): Stored | undefined {
    const { documents, entries, log, durable } = this.#copy;
    const entry = entries.get(position);
    const record = entry && documents.record(idOf(entry.row));
    if (!record) return undefined;
    if (!entry.row.isRemovalMarker && !documents.replacementOf(position, record)) return entry;
    this.owed = this.#copy.log.join(this.owed, durable);
    if (!this.#options.stubs || trimmed) return undefined;
    // If no later entry is here, and none is still to come, they were lost, and the removal is void with them.
    if (!record.heads.some((head) => log.implies(head, position)) && isCurrent(this.#copy)) return undefined;
    const removed = record.removals
      .filter(
        (removal) =>
          removal[0] === position[0] && removal[1] === position[1] && isOutstanding(this.#copy.log, removal, durable),
      )
      .map(([, , channel]) => channel);
    return removed.length > 0 ? removalMarkerOf(entry.row, removed) : undefined;
  }
}
