/** Leaves replaced entries (rule 4) and trimmed tombstones (rule 9) out of a scan, and keeps it within its budget. */
import { type BranchId, type Clock, idOf, type Position, removalMarkerOf, removalsToTell } from "@shardfeed/core";
import type { Copy } from "../copy/copy.js";
import type { Budget, StoredEntry } from "../storage/entry-log.js";

export type ScanParts = Pick<Copy, "replica" | "entries" | "documents">;

export interface FilterOptions extends Budget {
  /** Whether whole entries are needed, or their rows will do. */
  readonly whole: boolean;
  /** Whether a replaced entry is shown as a removal marker, while some channel's readers must still be told of it. */
  readonly removalMarkers: boolean;
  /** Shows what has been trimmed and not yet purged. A channel's reader is refused only for what has been purged. */
  readonly untilPurged?: boolean;
  /** What an entry will cost beyond its text. */
  readonly extraBytes?: ((entry: StoredEntry) => number) | undefined;
}

export class ScanFilter {
  readonly budget: { entries: number; bytes: number };

  /** `skippedFor` covers the replacements of the entries that are skipped before they even get here. */
  constructor(
    private readonly copy: ScanParts,
    private readonly options: FilterOptions,
    private skippedFor = copy.replica.durable,
  ) {
    this.budget = { entries: options.entries, bytes: options.bytes };
  }

  get full(): boolean {
    return this.budget.entries <= 0 || this.budget.bytes <= 0;
  }

  /** See `Scanned`. An entry that was swept during the scan has been skipped too, without passing through here. */
  get snapshotEnd(): Clock {
    const { log, state } = this.copy.replica;
    return log.join(this.skippedFor, state.sweptFor);
  }

  /** Adds the entries to show to `shown`. If the budget runs out before the last, returns the seq that it got to. */
  select(branch: BranchId, found: readonly StoredEntry[], shown: StoredEntry[]): number | undefined {
    const { replica, entries } = this.copy;
    const { whole, extraBytes, untilPurged } = this.options;
    const trimmedSeq = untilPurged ? 0 : replica.log.seqOn(replica.trimmed, branch);
    for (const stored of found) {
      const { seq, deleted } = stored.row;
      let entry: StoredEntry | undefined;
      if (!deleted || seq > trimmedSeq)
        entry = entries.heads.has(branch, seq) ? stored : this.#replaced([branch, seq], seq <= trimmedSeq);
      if (entry) {
        if (whole) entry = entries.loadRest(branch, entry);
        shown.push(entry);
        this.budget.entries--;
        if (extraBytes) this.budget.bytes -= extraBytes(entry);
      }
      this.budget.bytes -= (entry ?? stored).text.length;
      if (this.full && stored !== found.at(-1)) return seq;
    }
    return undefined;
  }

  /** What to show of an entry that is not a head. It is read again, because it may have been swept meanwhile. */
  #replaced(position: Position, isTrimmed: boolean): StoredEntry | undefined {
    const { replica, documents, entries } = this.copy;
    const entry = entries.get(position);
    const record = entry && documents.record(idOf(entry.row));
    if (!record) return undefined;
    if (!entry.row.isRemovalMarker && !documents.isDurablyReplaced(position, record)) return entry;
    this.skippedFor = replica.log.join(this.skippedFor, replica.durable);
    const removed = this.options.removalMarkers && !isTrimmed ? removalsToTell(replica.state, position, record) : [];
    return removed.length > 0 ? removalMarkerOf(entry.row, removed) : undefined;
  }
}
