/**
 * The read gate for feeds. It turns the entries that a scan has found into what their reader may see and has yet to be
 * told, before any filter or row is made from them. A filter therefore cannot learn more than the rows would show.
 */
import type { Backfill, Channels, Clock, Position, Row } from "@shardfeed/core";
import {
  decodeLeaves,
  decodeRow,
  encodeEntry,
  idOf,
  isInAny,
  isOutstanding,
  revOf,
  shownRevision,
  stubOf,
} from "@shardfeed/core";
import type { View } from "@shardfeed/wire";
import type { Slice } from "../scan/scan.js";
import type { ScanParts } from "../scan/scan-filter.js";
import type { StoredEntry } from "../storage/entry-log.js";

export interface Shown extends StoredEntry {
  /** The reader has lost the channels through which it had this document. */
  readonly isRevoked?: boolean;
}

export class MemberView {
  /** Undefined for a reader of everything. */
  readonly #channels: Channels | undefined;

  constructor(
    private readonly copy: ScanParts,
    private readonly view: View,
    /** Must be how far the feed reaches, even if this scan stops earlier. */
    private readonly horizon: Clock,
    private readonly backfill: Backfill | undefined,
  ) {
    this.#channels = view.channels && new Set(view.channels);
  }

  /** `whole` says that the entries have their bodies. */
  show(slices: readonly Slice[], whole: boolean): Slice[] {
    return slices.map((slice) => ({
      ...slice,
      entries: slice.entries.flatMap((entry) => this.#show([slice.branch, entry.row.seq], entry, whole) ?? []),
    }));
  }

  #show(position: Position, entry: StoredEntry, whole: boolean): Shown | undefined {
    const { row } = entry;
    const channels = this.#channels;
    const verdict = this.backfill ? this.backfill.judge(position, row) : "row";
    if (!verdict) return undefined;
    if (!channels) return entry;
    if (isInAny(row.extras.channels, channels))
      return whole && this.view.restricted ? censored(entry, channels) : entry;
    const watched = verdict === "revoked" && this.backfill ? [channels, this.backfill.lost] : [channels];
    if (watched.some((set) => this.#isOvertaken(position, row, set))) return undefined;
    const removed = row.extras.removed?.filter((name) => channels.has(name)) ?? [];
    return verdict === "revoked" ? { ...stubEntry(row, []), isRevoked: true } : stubEntry(row, removed);
  }

  /**
   * Whether the reader is due a later row of the document, so that it need not hear of this removal as well. In a
   * backfill it may have had that row already, and the removal would then make it drop a document that it should keep.
   */
  #isOvertaken(position: Position, row: Row, channels: Channels): boolean {
    const { replica, documents, entries } = this.copy;
    const record = row.isRemovalMarker ? documents.record(idOf(row)) : undefined;
    if (!record) return false;
    const isDue = ([branch, seq]: readonly [string, number, ...unknown[]]): boolean =>
      replica.log.implies([branch, seq], position) &&
      replica.log.covers(this.horizon, branch, seq) &&
      replica.log.covers(replica.durable, branch, seq);
    // The feed shows an entry that is no longer a head for as long as its replacement is not durable.
    const isShown = (at: Position): boolean => {
      const later = isDue(at) ? entries.get(at)?.row : undefined;
      return !!later && (isInAny(later.extras.channels, channels) || !!this.backfill?.isHeld(at, later));
    };
    return (
      [...record.heads, ...record.replaced].some(isShown) ||
      record.removals.some((each) => channels.has(each[2]) && isDue(each) && isOutstanding(replica.state, each))
    );
  }
}

function withText(text: string): StoredEntry {
  return { text, row: decodeRow(text) };
}

/** The entry with stubs for the conflicting revisions that are in other channels. */
function censored(entry: StoredEntry, channels: Channels): StoredEntry {
  const { text, row } = entry;
  if (!row.extras.others) return entry;
  const leaves = decodeLeaves(text, row).map((leaf) => shownRevision(idOf(row), leaf, channels));
  return withText(encodeEntry({ ...row, ...row.extras }, idOf(row), leaves));
}

function stubEntry(row: Row, removed: readonly string[]): StoredEntry {
  const revisions = [[revOf(row), row.deleted] as const, ...(row.extras.others ?? [])];
  const leaves = revisions.map(([rev, deleted]) => stubOf({ rev, deleted, ancestors: [] }));
  return withText(encodeEntry({ ...row, removed }, idOf(row), leaves));
}
