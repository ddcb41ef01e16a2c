/**
 * What must hold for each kind of key in a copy. A change to an entry and its indexes is made with no `await` in it, so
 * a check that has none between its look-ups sees them agree, whatever is being written.
 */
import { createHash } from "node:crypto";
import { checkedSeqOf, decodeRow, excerpt, type Finding, idOf, type Position, type Row } from "@shardfeed/core";
import type { Copy } from "../copy/copy.js";
import { type DocumentRecord, decodeRecord } from "../copy/documents.js";
import { BLOCK_SEQS, forEachPosting, keyName } from "../storage/channel-index.js";
import { splitNumbered } from "../storage/keys.js";
import { BLOCK_SEQS as BITMAP_SEQS } from "../storage/position-set.js";
import { LOOK_UP_BYTES, type Pacer, readStored } from "./reading.js";

export type CheckedParts = Pick<Copy, "replica" | "storage" | "entries" | "documents" | "channels" | "blobs">;

const quote = (text: string): string => JSON.stringify(excerpt(text));
const describe = ([branch, seq]: Position): string => `entry ${branch}:${seq}`;

/** Each method takes what follows the key's prefix. The key may have been deleted since it was listed. */
export class KeyChecks {
  constructor(
    private readonly copy: CheckedParts,
    private readonly pacer: Pacer,
    private readonly report: (kind: Finding["kind"], detail: string) => void,
  ) {}

  entry(name: string): void {
    const { replica, entries, channels, blobs } = this.copy;
    const { branch, number } = splitNumbered(name);
    const position: Position = [branch, number];
    const text = readStored(this.copy, position, this.pacer);
    if (text === undefined) return;
    if (checkedSeqOf(text) !== number) {
      this.report("entry", `${describe(position)} is malformed or incomplete`);
      return;
    }
    const row = decodeRow(text);
    const fail = (kind: Finding["kind"], what: string): void =>
      this.report(kind, `${describe(position)} of ${quote(idOf(row))} ${what}`);
    if (!replica.log.covers(replica.applied, ...position)) fail("entry", "lies beyond the copy's clock");
    if (entries.heads.has(...position) && !this.#isRecordedHead(idOf(row), position))
      fail("record", "is a head that the document's record lacks");
    for (const channel of row.extras.channels ?? []) {
      this.pacer.charge(LOOK_UP_BYTES);
      if (!channels.has(channel, position, false)) fail("channel", `is missing from channel ${quote(channel)}`);
      else if (!replica.log.covers(channels.clocks(channel).clock, ...position))
        fail("channel", `lies beyond the clock of channel ${quote(channel)}`);
    }
    for (const blob of row.extras.blobs ?? []) {
      this.pacer.charge(0);
      if (!blobs.isReferenced(blob)) fail("attachment", `names attachment ${blob}, which is not kept for it`);
    }
  }

  async bitmap(name: string): Promise<void> {
    const { storage, entries } = this.copy;
    const { branch, number } = splitNumbered(name);
    for (let seq = number * BITMAP_SEQS; seq < (number + 1) * BITMAP_SEQS; seq++) {
      if (this.pacer.isTurnOver) await this.pacer.nextTurn();
      if (!entries.heads.has(branch, seq)) continue;
      const text = storage.get(storage.keys.entry(branch, seq));
      this.pacer.charge(text?.length ?? 0);
      if (text === undefined) this.report("entry", `${describe([branch, seq])} is marked as a head, and is missing`);
    }
  }

  /** Returns the record, for the counts. */
  record(id: string): DocumentRecord | undefined {
    const { replica, storage, entries, documents, channels } = this.copy;
    const record = this.#record(id);
    if (!record) return undefined;
    const fail = (kind: Finding["kind"], what: string): void => this.report(kind, `the record of ${quote(id)} ${what}`);
    let isReadable = true;
    for (const head of record.heads) {
      const text = readStored(this.copy, head, this.pacer) ?? "";
      const row = decodeRow(text);
      if (text.length <= row.length || idOf(row) !== id) {
        isReadable = false;
        fail("record", `names ${describe(head)}, which is missing, incomplete or another document's`);
      } else if (!entries.heads.has(...head)) fail("heads", `names ${describe(head)}, which is not marked as a head`);
    }
    // The index stops the node if it has to load an entry that is not there.
    if (isReadable && !documents.isSummaryRight(record)) fail("record", "disagrees with the document's entries");
    if (record.needsMerge && storage.get(storage.keys.needsMerge(id)) === undefined)
      fail("record", "needs a merge that is not scheduled");
    for (const [branch, seq, channel, replacedBy] of record.removals) {
      if (replacedBy || replica.log.covers(replica.trimmed, branch, seq)) continue;
      this.pacer.charge(0);
      if (!channels.has(channel, [branch, seq], true))
        fail("channel", `has a removal that is missing from channel ${quote(channel)}`);
    }
    return record;
  }

  async postings(name: string): Promise<void> {
    const { storage } = this.copy;
    const { prefix: channel, branch, number } = splitNumbered(name);
    const read = (): [seq: number, removal: boolean][] => {
      const block = storage.get(storage.keys.channelBlock(channel, branch, number)) ?? "";
      const found: [number, boolean][] = [];
      const postings = block.slice(block.indexOf(":") + 1);
      if (block !== "" && Number.parseInt(block, 10) !== number * BLOCK_SEQS) throw new Error("a misplaced block");
      forEachPosting({ base: number * BLOCK_SEQS, postings }, (seq, removal) => found.push([seq, removal]));
      return found;
    };
    this.pacer.charge(0);
    for (const [seq, removal] of read()) {
      if (this.pacer.isTurnOver) await this.pacer.nextTurn();
      const extras = this.#row([branch, seq])?.extras;
      if ((removal ? extras?.removed : extras?.channels)?.some((each) => keyName(each) === channel)) continue;
      // The entry may have been swept since the block was read.
      if (!read().some((posting) => posting[0] === seq && posting[1] === removal)) continue;
      this.report("channel", `channel ${excerpt(channel)} lists ${describe([branch, seq])}, which does not name it`);
    }
  }

  async blob(blob: string): Promise<void> {
    const { blobs } = this.copy;
    this.pacer.charge(0);
    // Between two chunks, a blob can lose its last reference, be deleted and be stored again. So a failure is repeated.
    for (let tries = 0; tries < 2; tries++) {
      if (!blobs.isReferenced(blob)) return;
      const sum = createHash("sha256");
      for (let index = 0; index < blobs.chunks(blob); index++) {
        const bytes = await blobs.read(blob, index);
        if (!bytes) break;
        this.pacer.charge(bytes.length);
        sum.update(bytes);
      }
      if (sum.digest("hex") === blob) return;
    }
    if (blobs.isReferenced(blob)) this.report("attachment", `the bytes of attachment ${blob} are not what was stored`);
  }

  #row(position: Position): Row | undefined {
    const entry = this.copy.entries.get(position);
    this.pacer.charge(entry?.text.length ?? 0);
    return entry?.row;
  }

  #record(id: string): DocumentRecord | undefined {
    const { storage } = this.copy;
    const text = storage.get(storage.keys.document(id));
    this.pacer.charge(text?.length ?? 0);
    return text === undefined ? undefined : decodeRecord(text);
  }

  #isRecordedHead(id: string, [branch, seq]: Position): boolean {
    return this.#record(id)?.heads.some((head) => head[0] === branch && head[1] === seq) ?? false;
  }
}
