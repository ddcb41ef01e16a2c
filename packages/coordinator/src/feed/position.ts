/**
 * Tracks a feed's place in every range, and turns batches into rows with tokens. The position moves only as rows are
 * emitted, so a token never passes a row that was not sent.
 */
import type { DatabaseRecord, Place, RangeToken } from "@shardfeed/core";
import { advancePlace, decodeToken, isZero, TokenWriter, tokenIdentity, widenToken } from "@shardfeed/core";
import type { Run } from "@shardfeed/wire";
import type { RowSink } from "../service.js";
import { afterRows, type Batch } from "./batch.js";

/** How far the feed has got in a range's current batch. `run`, `index` and `offset` locate the next row. */
interface Cursor {
  readonly batch: Batch;
  left: number;
  run: number;
  index: number;
  offset: number;
  /** How many writes the reader has passed in this range, as counted by the copy that served the batch. */
  passed: number;
}

const COUCHDB_DEFAULT_LIMIT = 1e16;

export class FeedPosition {
  readonly #writer: TokenWriter;
  readonly #cursors: (Cursor | undefined)[] = [];
  #passed: number;
  /** How many more rows go without a token before one has it. */
  #untilToken: number;

  constructor(
    db: DatabaseRecord,
    ranges: readonly RangeToken[],
    passed: number,
    private readonly seqInterval: number,
    limit = Number.POSITIVE_INFINITY,
  ) {
    this.#writer = new TokenWriter(tokenIdentity(db.uuid), ranges);
    this.#passed = passed;
    // As in CouchDB, a row has a token when the rows that the limit still allows are a multiple of the interval.
    this.#untilToken = (Number.isFinite(limit) ? limit : COUCHDB_DEFAULT_LIMIT) % seqInterval;
  }

  get token(): string {
    return this.#writer.encode(this.#passed);
  }

  /** The token's N. */
  get passed(): number {
    return this.#passed;
  }

  /** The same position with a place for each child of the ranges. Rows that have not been emitted are left behind. */
  afterSplit(db: DatabaseRecord, descending: boolean): FeedPosition {
    const token = decodeToken(this.token);
    const parents = token.ranges.map((parent, range) => {
      const cursor = this.#cursors[range];
      return descending && cursor?.left ? { ...parent, place: unreadBackwards(cursor) } : parent;
    });
    const { ranges, passed } = widenToken({ ...token, ranges: parents }, db.q);
    const position = new FeedPosition(db, ranges, passed, this.seqInterval);
    position.#untilToken = this.#untilToken;
    return position;
  }

  /** After a split, a range has no batch until its first fetch ends. */
  hasBegun(range: number): boolean {
    return this.#cursors[range] !== undefined;
  }

  get pending(): number {
    return this.#cursors.reduce((sum, cursor) => sum + (cursor ? cursor.left + cursor.batch.pending : 0), 0);
  }

  /** How many rows of the range's current batch have not been emitted. */
  left(range: number): number {
    return this.#cursors[range]?.left ?? 0;
  }

  /** The length of the range's current batch, which stays in memory until its last row has been emitted. */
  heldBytes(range: number): number {
    return this.#cursors[range]?.batch.rows.length ?? 0;
  }

  isConsistent(range: number): boolean {
    const cursor = this.#cursors[range];
    return cursor?.left === 0 && isZero(cursor.batch.reached.end);
  }

  /** Goes on to a range's next batch. */
  begin(range: number, batch: Batch): void {
    const cursor = { batch, left: batch.count, run: 0, index: 0, offset: 0, passed: batch.passedBefore };
    this.#cursors[range] = cursor;
    if (batch.count > 0) this.#move(range, cursor, batch.from, batch.passedBefore);
    else this.#move(range, cursor, batch.reached, batch.passed);
  }

  /** The rows that have not been emitted, as one batch for each range that has any or has been read to its end. */
  unsent(): Map<number, Batch> {
    const unsent = new Map<number, Batch>();
    this.#cursors.forEach((cursor, range) => {
      if (cursor?.left) unsent.set(range, unsentPart(cursor));
      else if (cursor?.batch.pending === 0) unsent.set(range, afterRows(cursor.batch));
    });
    return unsent;
  }

  /** Emits the next `count` rows of a range, stopping early once past `lengthMax`. Returns the length of their text. */
  take(range: number, count: number, lengthMax: number, sink: RowSink): number {
    const cursor = this.#cursors[range] as Cursor;
    const { rows, runs, reached, passed } = cursor.batch;
    let length = 0;
    for (let taken = 0; taken < count && length < lengthMax; taken++) {
      const run = runs[cursor.run] as Run;
      if (--cursor.left === 0) this.#move(range, cursor, reached, passed);
      else if (cursor.index === 0) this.#move(range, cursor, run.place, run.passed, run.branch);
      else this.#step(range, cursor, run.seqs[cursor.index] as number, passedAfter(run, cursor.index));
      if (++cursor.index === run.seqs.length) {
        cursor.run++;
        cursor.index = 0;
      }
      const end = rows.indexOf("\n", cursor.offset);
      const seq = this.#untilToken === 0 ? this.token : null;
      this.#untilToken = (this.#untilToken || this.seqInterval) - 1;
      const row = `{"seq":${seq === null ? "null" : `"${seq}"`},${rows.slice(cursor.offset, end)}`;
      cursor.offset = end + 1;
      length += row.length;
      sink(seq, row);
    }
    // The text is released here, so that an idle feed does not keep its last batch in memory.
    if (cursor.left === 0) this.#cursors[range] = { ...cursor, batch: { ...cursor.batch, rows: "", runs: [] } };
    return length;
  }

  #move(range: number, cursor: Cursor, place: Place, passed: number, branch?: string): void {
    this.#writer.set(range, { node: cursor.batch.nodeIndex, place }, branch);
    this.#passed += passed - cursor.passed;
    cursor.passed = passed;
  }

  #step(range: number, cursor: Cursor, seq: number, passed: number): void {
    this.#writer.advance(range, seq);
    this.#passed += passed - cursor.passed;
    cursor.passed = passed;
  }
}

function passedAfter({ seqs, passed, passedAlong }: Run, index: number): number {
  return passedAlong?.[index] ?? passed + (seqs[index] as number) - (seqs[0] as number);
}

/** A descending row's token still includes that row, so a feed that must not repeat it goes on from the next. */
function unreadBackwards({ batch, run, index }: Cursor): Place {
  const { place, branch, seqs } = batch.runs[run] as Run;
  return { ...place, clock: { ...place.clock, [branch]: seqs[index] as number } };
}

function unsentPart(cursor: Cursor): Batch {
  const { batch, run, index, offset, left, passed } = cursor;
  if (left === batch.count && batch.rollback === undefined) return batch;
  const [current, ...later] = batch.runs.slice(run) as [Run, ...Run[]];
  const seqs = current.seqs.slice(index);
  const passedAlong = current.passedAlong?.slice(index);
  const place = advancePlace(current.place, current.branch, seqs[0] as number);
  const runs = [{ branch: current.branch, seqs, place, passed: passedAfter(current, index), passedAlong }, ...later];
  const last = index > 0 ? current : batch.runs[run - 1];
  const from = last ? advancePlace(last.place, last.branch, last.seqs.at(index - 1) as number) : batch.from;
  const rows = batch.rows.slice(offset);
  const { readAt } = batch.later && left <= batch.later.count ? batch.later : batch;
  return { ...batch, from, passedBefore: passed, rollback: undefined, runs, rows, count: left, readAt };
}
