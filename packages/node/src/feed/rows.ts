/** Turns the entries that a scan found into the rows of a feed, as JSON text that the coordinator only passes on. */
import type { Attachment, AttachmentForm, Clock, Place, Row } from "@shardfeed/core";
import {
  AS_STUB,
  compileFields,
  DATA_GAP,
  encodeGap,
  idOf,
  passedAlong,
  passedAt,
  renderChange,
  renderWinner,
} from "@shardfeed/core";
import type { Result, Run, View } from "@shardfeed/wire";
import type { Copy } from "../copy/copy.js";
import { attachmentsOf, readData } from "../read/serve-blob.js";
import type { Slice } from "../scan/scan.js";
import type { StoredEntry } from "../storage/entry-log.js";
import type { Matched } from "./filter-scan.js";

export type Rows = Pick<Result<"scan">, "runs" | "rows">;

export class RowMaker {
  /** Cuts a document's JSON down to a selector's `fields`, if it has any. */
  readonly #project: (document: string) => string;
  readonly #channels: ReadonlySet<string> | undefined;

  constructor(
    private readonly copy: Pick<Copy, "replica" | "entries" | "documents" | "blobs">,
    private readonly view: View,
    private readonly horizon: Clock,
  ) {
    const { filter, channels } = view;
    this.#project =
      filter?.kind === "selector" && filter.fields ? compileFields(filter.fields) : (document) => document;
    this.#channels = channels && new Set(channels);
  }

  /** Leaves out the entries that the reader has no use for, and the slices that are then empty. */
  select(slices: readonly Slice[], start: Clock): Slice[] {
    const { documents } = this.copy;
    const wanted = ({ branch, from }: Slice, { row, isRevoked }: Matched): boolean => {
      if (isRevoked) return true;
      if (!this.#isPresent(row)) {
        if (this.#channels && this.#removed(row).length === 0) return false;
        if (this.view.activeOnly && this.copy.replica.log.covers(start, branch, row.seq)) return false;
      }
      // A write that was retried on another copy is in the log twice, but is one change.
      return this.view.descending || !documents.isRepeat(branch, row, from);
    };
    return slices
      .map((slice) => ({ ...slice, entries: slice.entries.filter((entry) => wanted(slice, entry)) }))
      .filter(({ entries }) => entries.length > 0);
  }

  async render(slices: readonly Slice[], placeAt: (clock: Clock) => Place, bytesMax: number): Promise<Rows> {
    const { includeDocs, attachments, gaps, allLeaves, restricted } = this.view;
    const docs = includeDocs ? slices.map(({ entries }) => entries.map((entry) => this.#documentOf(entry))) : [];
    const named = attachments ? attachmentsOf(docs.flat().filter((doc) => !!doc)) : [];
    const inlinedMax = gaps ? 2 * bytesMax : Number.POSITIVE_INFINITY;
    const data = named.length > 0 ? await readData(this.copy, named, inlinedMax) : undefined;
    let rows = "";
    const runs = slices.map(({ branch, from, entries }, slice): Run => {
      entries.forEach(({ row, revs, isRevoked }: Matched, index) => {
        rows += renderChange(row, allLeaves, revs);
        // A member did not name the channels, and so could not tell that the document is still in another of theirs.
        const removed = this.#channels && !(restricted && this.#isPresent(row)) ? this.#removed(row) : undefined;
        if (isRevoked) rows += ',"revoked":true';
        if (removed?.length) rows += `,"removed":${JSON.stringify(removed)}`;
        rows += includeDocs ? `,"doc":${this.#renderDocument(row, docs[slice]?.[index], data)}}\n` : "}\n";
      });
      const clock = { ...from, [branch]: (entries[0] as StoredEntry).row.seq };
      const { replica } = this.copy;
      const seqs = entries.map(({ row }) => row.seq);
      const run = { branch, seqs, place: placeAt(clock), passed: passedAt(replica, clock) };
      const along = passedAlong(replica, clock, branch, seqs);
      return along ? { ...run, passedAlong: along } : run;
    });
    return { runs, rows };
  }

  #renderDocument(row: Row, entry: StoredEntry | undefined, data: ReadonlyMap<string, string> | undefined): string {
    if (!entry) return `{"_id":${row.idJson},"_rev":${row.revJson},"_removed":true}`;
    const render = (form: AttachmentForm): string =>
      this.#project(renderWinner(entry.text, entry.row, this.view.conflicts, form));
    if (!data || !entry.row.extras.blobs) return render(AS_STUB);
    // A projection parses the document, and `DATA_GAP` is not valid in JSON. So a random mark stands in until that is
    // done.
    const mark = this.view.filter ? `<${this.copy.replica.env.randomHex(16)}>` : DATA_GAP;
    const gapOf = ({ blob, length }: Attachment): string => mark + encodeGap({ id: idOf(row), blob, length }) + mark;
    const json = render((attachment) => `"data":"${data.get(attachment.blob) ?? gapOf(attachment)}"`);
    return mark === DATA_GAP ? json : json.replaceAll(mark, DATA_GAP);
  }

  /** The entry whose winner goes with a row. There is none if the document has left all of the reader's channels. */
  #documentOf(entry: StoredEntry): StoredEntry | undefined {
    if (!this.#channels || this.#isPresent(entry.row)) return entry;
    if (!entry.row.isRemovalMarker) return undefined;
    // A removal marker has no body, but its document may still be in another of the channels.
    const { documents, entries } = this.copy;
    const head = documents
      .record(idOf(entry.row))
      ?.heads.findLast((position) => this.copy.replica.log.covers(this.horizon, ...position));
    const current = head && entries.load(head);
    return current && this.#isPresent(current.row) ? current : undefined;
  }

  /** Whether the row shows the document as existing, from this reader's point of view. */
  #isPresent(row: Row): boolean {
    const channels = this.#channels;
    return channels ? !!row.extras.channels?.some((channel) => channels.has(channel)) : !row.deleted;
  }

  #removed({ extras }: Row): string[] {
    return extras.removed?.filter((channel) => this.#channels?.has(channel)) ?? [];
  }
}
