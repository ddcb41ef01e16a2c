/** Reads one range for a consumer, through the ordinary feed: the next rows, or parked documents as they are now. */

import type { BatchRow, Checkpoint, Consumer, DatabaseRecord, Env, RangeToken, Token } from "@shardfeed/core";
import {
  ApiError,
  BEGINNING,
  decodeToken,
  LIMITS,
  rangeName,
  stringOf,
  tokenIdentity,
  widenToken,
} from "@shardfeed/core";
import type { Filter } from "@shardfeed/wire";
import { PLAIN_FEED } from "../feed/plain-feed.js";
import { RangeSplit } from "../routing/range-split.js";
import type { ReadAccount } from "../routing/read-budget.js";
import type { FeedOptions, FeedService } from "../service.js";

/** A consumer as it is now, with its starting token decoded and given a place for each range. */
export interface Subject {
  readonly db: DatabaseRecord;
  readonly consumer: Consumer;
  readonly start: Token;
}

const ID_OPENS = ',"id":';
/** This cannot occur inside the id, where every quote is escaped. */
const ID_CLOSES = ',"changes":[';

/** A row of the feed. Only its id is read from every one, since a batch has thousands. */
export class Row implements BatchRow {
  readonly id: string;

  constructor(readonly json: string) {
    const from = json.indexOf(ID_OPENS) + ID_OPENS.length;
    this.id = stringOf(json.slice(from, json.indexOf(ID_CLOSES, from))) as string;
  }

  get rev(): string {
    return (JSON.parse(this.json) as { changes: { rev: string }[] }).changes[0]?.rev ?? "";
  }
}

export interface Found {
  readonly rows: readonly Row[];
  /** The checkpoint after the last row. */
  readonly to: Checkpoint;
}

/** Under a selector that few documents match, a batch that has some rows is not held back longer than this. */
const FILL_MS_MAX = 500;

export function subjectOf(db: DatabaseRecord, consumer: Consumer): Subject {
  return { db, consumer, start: widenToken(decodeToken(consumer.since), db.q) };
}

export function startOf({ start }: Subject, range: number): Checkpoint {
  return { ...(start.ranges[range] as RangeToken), passed: start.passed };
}

export function filterOf({ selector }: Consumer): Filter | undefined {
  return selector === undefined ? undefined : { kind: "selector", selector };
}

export function rolledBackError(db: DatabaseRecord, range: number): ApiError {
  const cause = `Range ${rangeName(range, db.q)} has lost writes that this consumer was given, so it was rolled back.`;
  return new ApiError("rolled_back", `${cause} Reset the consumer to 0, or to its own \`seq\` to go on regardless.`);
}

export function gapError(): ApiError {
  const cause = "Deletions that this consumer had not been given were trimmed.";
  return new ApiError(
    "since_trimmed",
    `${cause} Reset it to 0, or to its own \`seq\` with accept_gap to go on regardless.`,
  );
}

export class RangeSource {
  constructor(
    private readonly feeds: FeedService,
    private readonly env: Env,
    private readonly subject: Subject,
    private readonly range: number,
    private readonly account: ReadAccount | undefined,
  ) {}

  /** Fails with `rolled_back` or `since_trimmed` if rows would be missed. */
  next(from: Checkpoint, limit: number): Promise<Found> {
    return this.#read(from, { limit, filter: filterOf(this.subject.consumer) });
  }

  /**
   * The latest rows of parked documents. Those that have changed since `checkpoint` are left to the feed, so that their
   * rows stay in order. They, and any that the selector no longer matches, are returned as `obsolete`.
   */
  async again(checkpoint: Checkpoint, ids: readonly string[]): Promise<{ rows: Row[]; obsolete: string[] }> {
    const { selector } = this.subject.consumer;
    const byIds: Filter = { kind: "ids", ids };
    // With this `end`, only a copy that has all that the consumer has passed may answer.
    const zero = { ...checkpoint, place: { ...BEGINNING, end: checkpoint.place.clock } };
    const filter: Filter = selector === undefined ? byIds : { kind: "selector", selector, ids };
    const all = { limit: Number.POSITIVE_INFINITY };
    const { rows, isWhole } = await this.#read(zero, { ...all, filter });
    const later = await this.#read(checkpoint, { ...all, filter: byIds, includeDocs: false });
    const changed = new Set(later.rows.map(({ id }) => id));
    const latest = new Map(rows.map((row) => [row.id, row]));
    const absent = isWhole ? ids.filter((id) => !latest.has(id) && !changed.has(id)) : [];
    const kept = [...latest.values()].filter(({ id }) => !changed.has(id));
    if (selector !== undefined) return { rows: kept, obsolete: [...changed, ...absent] };
    return { rows: [...kept, ...absent.map((id) => this.#trimmedRow(id))], obsolete: [...changed] };
  }

  /** Stands for a parked deletion, or removal from a channel, that has been trimmed since. */
  #trimmedRow(id: string): Row {
    const { channels, includeDocs } = this.subject.consumer;
    const doc = includeDocs ? { _id: id, [channels ? "_removed" : "_deleted"]: true } : undefined;
    const row = { seq: null, id, changes: [], ...(channels ? { removed: channels } : { deleted: true }), doc };
    return new Row(JSON.stringify(row));
  }

  async #read(
    from: Checkpoint,
    options: Partial<FeedOptions> & Pick<FeedOptions, "limit">,
  ): Promise<Found & { isWhole: boolean }> {
    const { db, consumer, start } = this.subject;
    const { range, account, env } = this;
    const { includeDocs, channels } = consumer;
    const ranges = start.ranges.with(range, { node: from.node, place: from.place });
    const since: Token = { passed: from.passed, identity: tokenIdentity(db.uuid), ranges };
    const own = { since, ranges: [range], includeDocs, channels, durableOnly: true, live: false };
    const feed = await this.feeds
      .open(db, { ...PLAIN_FEED, ...own, ...(account && { account }), ...options })
      .catch(rename);
    try {
      const rows: Row[] = [];
      let length = 0;
      const add = (_seq: string | null, json: string): void => {
        rows.push(new Row(json));
        length += json.length;
      };
      const fillBy = Number.isFinite(options.limit) ? env.now() + FILL_MS_MAX : Number.POSITIVE_INFINITY;
      const isFull = (): boolean => length >= LIMITS.batchLengthMax || (rows.length > 0 && env.now() > fillBy);
      let more = !feed.rollback;
      while (more && !isFull()) more = await feed.read(add);
      const last = decodeToken(feed.lastSeq());
      // The feed has gone on into the children, and their several places make no checkpoint of this range.
      if (last.ranges.length !== db.q) throw new RangeSplit();
      if (feed.rollback || feed.ended === "rollback") throw rolledBackError(db, range);
      if (feed.ended === "trimmed") throw gapError();
      if (feed.ended === "deleted" || feed.ended === "closed") {
        throw new ApiError("service_unavailable", "The feed was closed before the batch was complete.");
      }
      return { rows, to: { ...(last.ranges[range] as RangeToken), passed: last.passed }, isWhole: !more };
    } finally {
      feed.close();
    }
  }
}

/** A feed's own advice for a gap does not apply to a consumer. */
function rename(error: unknown): never {
  throw error instanceof ApiError && error.code === "since_trimmed" ? gapError() : error;
}
