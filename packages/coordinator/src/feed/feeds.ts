/** Opens feeds: works out where each range starts, fetches the first batches, and tracks the feeds that are open. */
import type { Catalog } from "@shardfeed/catalog";
import type { DatabaseRecord, Env, RangeToken, Token } from "@shardfeed/core";
import {
  ApiError,
  ancestorOf,
  BEGINNING,
  copyName,
  decodeToken,
  descendantsOf,
  isFromLaterSplit,
  isZero,
  LIMITS,
  rangeName,
  rangeOf,
  TokenWriter,
  tokenFor,
  tokenIdentity,
  tokenText,
} from "@shardfeed/core";
import type { View } from "@shardfeed/wire";
import { internalAccount } from "../routing/read-budget.js";
import type { ReadQueue } from "../routing/read-queue.js";
import type { Router } from "../routing/router.js";
import type { Feed, FeedCounts, FeedOptions, FeedService } from "../service.js";
import { type FirstBatches, withBareBeginnings } from "./batch.js";
import { MergedFeed } from "./merged-feed.js";
import { syncsInOrder } from "./page-share.js";
import { FeedPosition } from "./position.js";
import { RangeReader } from "./range-reader.js";
import { ReadAhead } from "./read-ahead.js";
import { Tail, type TailListener } from "./tail.js";

interface OpenFeed {
  readonly uuid: string;
  /** Moves the feed on to the ranges of this later record. */
  split(db: DatabaseRecord): void;
}

export class Feeds implements FeedService {
  rollbacks = 0;
  readonly #open = new Map<MergedFeed, OpenFeed>();
  readonly #tails = new Map<string, Tail>();
  readonly #readAhead: ReadAhead;
  #opening = 0;

  constructor(
    private readonly router: Router,
    private readonly reads: ReadQueue,
    private readonly catalog: Catalog,
    private readonly env: Env,
  ) {
    this.#readAhead = new ReadAhead(router, env);
    catalog.onDatabase((before, after) => {
      if (!before || (before.uuid === after?.uuid && before.q === after.q)) return;
      for (const [feed, { uuid, split }] of this.#open) {
        if (uuid !== before.uuid) continue;
        if (uuid !== after?.uuid) feed.end("deleted");
        else if (!feed.ended) split(after);
      }
    });
  }

  async open(db: DatabaseRecord, options: FeedOptions): Promise<MergedFeed> {
    if (options.live && this.#open.size + this.#opening >= LIMITS.feedsMax) {
      throw new ApiError("too_many_requests", `At most ${LIMITS.feedsMax} feeds may be open at once.`);
    }
    this.#opening++;
    try {
      return await this.router.acrossSplits(db, (latest) => this.#start(db, latest, options));
    } finally {
      this.#opening--;
    }
  }

  counts(): FeedCounts {
    const sizes = [...this.#tails.values()].map((tail) => tail.listenerCount).filter((size) => size > 0);
    const listeners = sizes.reduce((sum, size) => sum + size, 0);
    return { open: this.#open.size + this.#opening, listeners, ranges: sizes.length };
  }

  /** `options.ranges` are of the record `asked`. */
  async #start(asked: DatabaseRecord, db: DatabaseRecord, options: FeedOptions): Promise<MergedFeed> {
    const { router, reads, env } = this;
    const since = options.descending ? "zero" : options.since;
    // Such a token would otherwise be rolled back to zero, which is right only if the database has been put back.
    if (isFromLaterSplit(since, db)) await router.confirmUnsplit(db);
    const token = tokenFor(since, db);
    const view = toView(options, token ? isPaging(token) : since !== "now");
    const isForeign = !token && (since === "foreign" || typeof since === "object");
    const start = since === "now" || typeof since === "number" ? since : "zero";
    // Rows that were read ahead are found by the token and the view, neither of which has the earlier layers.
    const paging = view.paging && !view.descending && Number.isFinite(options.limit) && !options.change;
    const { account = internalAccount(env) } = options;

    let feed: MergedFeed | undefined;
    const unsubscribes: (() => void)[] = [];
    const unsubscribe = (): void => {
      for (const cancel of unsubscribes.splice(0)) cancel();
    };
    const openReaders = (record: DatabaseRecord, from: Token | undefined): Map<number, RangeReader> => {
      const readers = new Map<number, RangeReader>();
      const views = rangeViews(view, record.q).map((each, range) => withChange(each, options, range, record.q));
      const chosen = options.ranges?.flatMap((range) => descendantsOf(range, asked.q, record.q));
      for (const range of chosen ?? record.placement.keys()) {
        // The feed listens before its first scan, so no write can fall between the two.
        const listener = (node: string): void => {
          readers.get(range)?.wake(node);
          feed?.notify();
        };
        const subscription =
          options.live && !view.descending ? this.#subscribe(record, range, listener, view.channels) : undefined;
        if (subscription) unsubscribes.push(subscription.cancel);
        const tail = subscription?.tail;
        const source = { router, reads, account, env, db: record, range, view: views[range] as View, tail };
        const given = from?.ranges[range];
        readers.set(range, new RangeReader(source, given?.place ?? start, given && record.nodes[given.node]));
      }
      return readers;
    };
    const { limit, seqInterval } = options;
    const page = { db, view, account, limit, seqInterval, readers: openReaders(db, token) };
    const opening = await this.#readAhead.begin(paging && token ? tokenText(token) : undefined, page).catch((error) => {
      unsubscribe();
      throw error;
    });
    const rollback = describeRollback(db, opening.batches, isForeign);
    if (rollback) this.rollbacks++;
    const first = opening.inherited?.position ?? positionAt(db, token, options);
    // A bare range has no `start` or `end` in the token until it sends a row.
    // `active_only` needs each range's `start` from the first request, and a backfill with no `end` counts as finished.
    const isBare = syncsInOrder(limit, page.readers.size, view.includeDocs) && !view.activeOnly && !options.change;
    for (const [range, batch] of isBare ? withBareBeginnings(opening.batches) : opening.batches)
      first.begin(range, batch);
    if (!token || rollback) first.recount();
    let position = first;
    const release = (): void => {
      unsubscribe();
      if (feed && this.#open.delete(feed) && paging && feed.ended === "limit" && position === first)
        this.#readAhead.keep(page, opening, position);
    };
    const split = (record: DatabaseRecord): void => {
      unsubscribe();
      position = position.afterSplit(record, view.descending);
      feed?.split({ readers: openReaders(record, decodeToken(position.token)), position });
    };
    feed = new MergedFeed({ env, reads, account, options, rollback, release }, { readers: page.readers, position });
    this.#open.set(feed, { uuid: db.uuid, split });
    if (this.catalog.databases.get(db.name)?.uuid !== db.uuid) feed.end("deleted");
    else if (!feed.ended && router.latest(db) !== db) split(router.latest(db));
    return feed;
  }

  close(): void {
    for (const feed of this.#open.keys()) feed.close();
  }

  /** Calls `listener` whenever the range may have new rows in `channels`, until the returned function is called. */
  listen(db: DatabaseRecord, range: number, channels: View["channels"], listener: TailListener): () => void {
    return this.#subscribe(db, range, listener, channels).cancel;
  }

  #subscribe(
    db: DatabaseRecord,
    range: number,
    listener: TailListener,
    channels: View["channels"],
  ): { tail: Tail; cancel(): void } {
    const key = copyName(db, range, false);
    const existing = this.#tails.get(key);
    const tail = existing ?? new Tail(this.env);
    const cancel = tail.listen(listener, channels);
    if (!existing) {
      this.#tails.set(key, tail);
      void tail.follow(this.router, db, range, () => this.#tails.delete(key));
    }
    return { tail, cancel };
  }
}

/** Whether the token was given out in the middle of a snapshot, so that the reader has more pages to come. */
function isPaging({ ranges }: Token): boolean {
  return ranges.some(({ place }) => !isZero(place.start) || !isZero(place.end));
}

function toView(options: FeedOptions, paging: boolean): View {
  return {
    descending: options.descending,
    includeDocs: options.includeDocs,
    attachments: options.attachments,
    gaps: options.attachments && options.account ? true : undefined,
    conflicts: options.conflicts,
    allLeaves: options.allLeaves,
    durableOnly: options.durableOnly,
    channels: options.channels,
    restricted: options.restricted,
    filter: options.filter,
    activeOnly: options.activeOnly ?? false,
    acceptGap: options.acceptGap ?? false,
    paging,
  };
}

/** The view to ask each range for. A filter on ids is narrowed to the ids that the range can hold. */
function rangeViews(view: View, q: number): View[] {
  if (view.filter?.kind !== "ids") return new Array<View>(q).fill(view);
  const idsByRange = Array.from({ length: q }, (): string[] => []);
  for (const id of new Set(view.filter.ids)) idsByRange[rangeOf(id, q)]?.push(id);
  return idsByRange.map((ids) => ({ ...view, filter: { kind: "ids", ids } }));
}

/** Adds what the earlier layers of the reader's token say of one range. They may be from before a split. */
function withChange(view: View, { change }: FeedOptions, range: number, q: number): View {
  if (!change) return view;
  const held = change.held.map(({ channels, token: { ranges } }) => {
    const { place } = ranges[ancestorOf(range, q, ranges.length)] as RangeToken;
    return { channels, place };
  });
  return { ...view, change: { ...change, held } };
}

/** A range that the feed does not read keeps the place that it had in the token. */
function positionAt(db: DatabaseRecord, token: Token | undefined, { seqInterval, limit }: FeedOptions): FeedPosition {
  const ranges = db.placement.map(
    (nodes, range) => token?.ranges[range] ?? { node: db.nodes.indexOf(nodes[0] ?? ""), place: BEGINNING },
  );
  return new FeedPosition(new TokenWriter(tokenIdentity(db.uuid), ranges), token?.passed ?? 0, seqInterval, limit);
}

/** Lists the ranges that were rolled back. A token from another database rolls every range back to zero. */
function describeRollback(db: DatabaseRecord, batches: FirstBatches, isForeign: boolean): Feed["rollback"] {
  const seqs = batches.flatMap(([range, { rollback }]) =>
    isForeign || rollback !== undefined ? [[rangeName(range, db.q), rollback ?? 0]] : [],
  );
  return seqs.length > 0 ? Object.fromEntries(seqs) : undefined;
}
