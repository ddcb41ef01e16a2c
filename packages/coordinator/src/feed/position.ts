/**
 * Tracks a feed's place in every range, and turns batches into rows with tokens. The position moves only as rows are
 * emitted, so a token never passes a row that was not sent.
 */
import type { DatabaseRecord, Place } from "@shardfeed/core";
import { advancePlace, decodeToken, isZero, TokenWriter, tokenIdentity, widenToken } from "@shardfeed/core";
import type { Run } from "@shardfeed/wire";
import type { RowSink } from "../service.js";
import { type Batch, joinBatches, readAtOf } from "./batch.js";

/** How far the feed has got in a range's current batch. `run`, `index` and `offset` locate the next row. */
interface Cursor {
  batch: Batch;
  left: number;
  run: number;
  index: number;
  offset: number;
  /** How many writes the reader has passed in this range, as counted by the copy that served the batch. */
  passed: number;
}

export type Progress = Readonly<Pick<Cursor, "batch" | "left" | "offset">>;

const COUCHDB_DEFAULT_LIMIT = 1e16;

export class FeedPosition {
  readonly #writer: TokenWriter;
  #cursors: (Cursor | undefined)[] = [];
  #passed: number;
  /** How many more rows go without a token before one has it. */
  #untilToken: number;

  constructor(
    writer: TokenWriter,
    passed: number,
    private readonly seqInterval: number,
    limit = Number.POSITIVE_INFINITY,
  ) {
    this.#writer = writer;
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
    const position = new FeedPosition(new TokenWriter(tokenIdentity(db.uuid), ranges), passed, this.seqInterval);
    position.#untilToken = this.#untilToken;
    return position;
  }

  /** The same position, with its unsent rows, for the reader's next page. This one stays as it is. */
  continued(seqInterval: number, limit: number): FeedPosition {
    const position = new FeedPosition(this.#writer.copy(), this.#passed, seqInterval, limit);
    position.#cursors = this.#cursors.slice();
    return position;
  }

  /** After a split or a `drop`, a range has no batch until its next fetch ends. */
  progressIn(range: number): Progress | undefined {
    return this.#cursors[range];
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

  /** Whether the range has rows at hand from a first sync, which lasts until the reader has passed its `start`. */
  isSyncing(range: number): boolean {
    const cursor = this.#cursors[range];
    if (!cursor?.left) return false;
    const { from, runs } = cursor.batch;
    return isZero(from.clock) || !isZero((runs[cursor.run] as Run).place.start);
  }

  isConsistent(range: number): boolean {
    const cursor = this.#cursors[range];
    return cursor?.left === 0 && isZero(cursor.batch.reached.end);
  }

  /** Takes the token's N from the ranges' own counts, for a reader that is new or was rolled back. */
  recount(): void {
    this.#passed = this.#cursors.reduce((sum, cursor) => sum + (cursor?.passed ?? 0), 0);
  }

  /** Goes on to a range's next batch. */
  begin(range: number, batch: Batch): void {
    const cursor = { batch, left: batch.count, run: 0, index: 0, offset: 0, passed: batch.passedBefore };
    this.#cursors[range] = cursor;
    if (batch.count > 0) this.#move(range, cursor, batch.from, batch.passedBefore);
    else this.#move(range, cursor, batch.reached, batch.passed);
  }

  /** Adds the batch that follows the range's current one. If either has rows, N stays as it is, so `drop` is safe. */
  extend(range: number, batch: Batch): void {
    const cursor = this.#cursors[range] as Cursor;
    this.begin(range, cursor.left > 0 ? joinBatches(unsentPart(cursor), batch) : batch);
  }

  /** Discards a range's unsent rows. Its place stays before them. */
  drop(range: number): void {
    this.#cursors[range] = undefined;
  }

  /** Emits the next `count` rows of a range, stopping early once past `lengthMax`. Returns the length of their text. */
  take(range: number, count: number, lengthMax: number, sink: RowSink): number {
    // The cursor is replaced rather than changed, since an earlier page's position may share it.
    const cursor = copyOf(this.#cursors[range] as Cursor);
    this.#cursors[range] = cursor;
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
    if (cursor.left === 0) cursor.batch = { ...cursor.batch, rows: "", runs: [] };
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

/** A spread would give the copy another shape, which slows every read of a cursor in V8. */
function copyOf({ batch, left, run, index, offset, passed }: Cursor): Cursor {
  return { batch, left, run, index, offset, passed };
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
  const readAt = readAtOf(batch, left);
  return { ...batch, from, passedBefore: passed, rollback: undefined, runs, rows, count: left, readAt };
}
