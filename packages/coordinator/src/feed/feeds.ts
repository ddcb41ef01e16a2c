import type { Catalog } from "@shardfeed/catalog";
import {
  ApiError,
  BEGINNING,
  type DatabaseRecord,
  type Env,
  encodeToken,
  isZero,
  LIMITS,
  rangeName,
  type Token,
} from "@shardfeed/core";
import type { View } from "@shardfeed/wire";
import { allOf } from "../all-of.js";
import { ownAccount } from "../routing/read-budget.js";
import type { ReadQueue } from "../routing/read-queue.js";
import type { Router } from "../routing/router.js";
import type { Feed, FeedCounts, FeedOptions, FeedService } from "../service.js";
import type { Batch } from "./batch.js";
import { MergedFeed } from "./merged-feed.js";
import { FeedPosition } from "./position.js";
import { RangeReader } from "./range-reader.js";
import { rangeViews } from "./range-views.js";
import { ReadAhead } from "./read-ahead.js";
import { Tail, type TailListener } from "./tail.js";
import { belongsTo } from "./tokens.js";

/** Opens feeds, and keeps track of those that are open. */
export class Feeds implements FeedService {
  rollbacks = 0;
  readonly #router: Router;
  readonly #reads: ReadQueue;
  readonly #catalog: Catalog;
  readonly #env: Env;
  readonly #open = new Map<MergedFeed, DatabaseRecord>();
  readonly #tails = new Map<string, Tail>();
  readonly #readAhead: ReadAhead;
  #opening = 0;

  constructor(router: Router, reads: ReadQueue, catalog: Catalog, env: Env) {
    this.#reads = reads;
    this.#router = router;
    this.#catalog = catalog;
    this.#env = env;
    this.#readAhead = new ReadAhead(router, env);
    catalog.onDatabase((before, after) => {
      if (!before || before.uuid === after?.uuid) return;
      for (const [feed, db] of this.#open) if (db.uuid === before.uuid) feed.end("deleted");
    });
  }

  async open(db: DatabaseRecord, options: FeedOptions): Promise<Feed> {
    if (options.live && this.#open.size + this.#opening >= LIMITS.feedsMax) {
      throw new ApiError("too_many_requests", `At most ${LIMITS.feedsMax} feeds may be open at once.`);
    }
    this.#opening++;
    try {
      return await this.#start(db, options);
    } finally {
      this.#opening--;
    }
  }

  counts(): FeedCounts {
    const sizes = [...this.#tails.values()].map(({ size }) => size).filter((size) => size > 0);
    const listeners = sizes.reduce((sum, size) => sum + size, 0);
    return { open: this.#open.size + this.#opening, listeners, ranges: sizes.length };
  }

  async #start(db: DatabaseRecord, options: FeedOptions): Promise<Feed> {
    const since = options.descending ? "zero" : options.since;
    const token = belongsTo(since, db) ? since : undefined;
    const view = viewOf(options, token ? isPaging(token) : since !== "now");
    const views = rangeViews(view, db.q);
    const foreign = !token && (since === "foreign" || typeof since === "object");
    const start = since === "now" || typeof since === "number" ? since : "zero";

    const paging = !!token && view.paging && Number.isFinite(options.limit);

    const { account = ownAccount(this.#env) } = options;
    let feed: MergedFeed | undefined;
    const leaving: (() => void)[] = [];
    const readers = new Map<number, RangeReader>();
    for (const range of options.ranges ?? db.placement.keys()) {
      const given = token?.ranges[range];
      // The feed listens before its first scan, so no write can fall between the two.
      const listener = (node: string): void => {
        readers.get(range)?.wake(node);
        feed?.nudge();
      };
      const followed = options.live && !view.descending ? this.#listen(db, range, listener, view) : undefined;
      if (followed) leaving.push(followed.leave);
      const source = {
        router: this.#router,
        reads: this.#reads,
        account,
        env: this.#env,
        db,
        range,
        view: views[range] as View,
        tail: followed?.tail,
      };
      readers.set(range, new RangeReader(source, given?.place ?? start, given && db.nodes[given.node]));
    }
    const page = { view, limit: options.limit, readers };
    const release = (): void => {
      for (const leave of leaving.splice(0)) leave();
      if (feed && this.#open.delete(feed) && paging && feed.ended === "limit")
        this.#readAhead.keep(position.token, page, position.leftovers());
    };

    const rows = Math.ceil(options.limit / readers.size);
    const fetches = paging
      ? this.#readAhead.begin(encodeToken(token), page)
      : [...readers].map(
          async ([range, reader]) => [range, reader.keep(await reader.begin(rows), 0, "ahead")] as const,
        );
    const batches = await allOf(fetches).catch((error) => {
      release();
      throw error;
    });
    const rollback = rollbackOf(db, batches, foreign);
    if (rollback) this.rollbacks++;
    const position = positionOf(db, token, batches, !!rollback, options.seqInterval);
    feed = new MergedFeed({
      env: this.#env,
      reads: this.#reads,
      account,
      options,
      readers,
      position,
      rollback,
      release,
    });
    this.#open.set(feed, db);
    if (this.#catalog.databases.get(db.name)?.uuid !== db.uuid) feed.end("deleted");
    return feed;
  }

  close(): void {
    for (const feed of this.#open.keys()) feed.close();
  }

  #listen(db: DatabaseRecord, range: number, listener: TailListener, view: View): { tail: Tail; leave(): void } {
    const key = `${db.uuid}/${range}`;
    const followed = this.#tails.get(key);
    const tail = followed ?? new Tail(this.#env);
    const leave = tail.listen(listener, view.channels);
    if (!followed) {
      this.#tails.set(key, tail);
      void tail.follow(this.#router, this.#env, db, range, () => this.#tails.delete(key));
    }
    return { tail, leave };
  }
}

type FirstBatches = readonly (readonly [range: number, batch: Batch])[];

function isPaging({ ranges }: Token): boolean {
  return ranges.some(({ place }) => !isZero(place.start) || !isZero(place.end));
}

function viewOf(options: FeedOptions, paging: boolean): View {
  const { descending, includeDocs, attachments, conflicts, allLeaves, durableOnly, channels, filter } = options;
  const { activeOnly = false, acceptGap = false } = options;
  return {
    descending,
    includeDocs,
    attachments,
    gaps: attachments && options.account ? true : undefined,
    conflicts,
    allLeaves,
    durableOnly,
    channels,
    filter,
    activeOnly,
    acceptGap,
    paging,
  };
}

/** The ranges that are not read stay where the token had them. */
function positionOf(
  db: DatabaseRecord,
  token: Token | undefined,
  batches: FirstBatches,
  rolledBack: boolean,
  seqInterval: number,
): FeedPosition {
  const ranges = db.placement.map(
    (nodes, range) => token?.ranges[range] ?? { node: db.nodes.indexOf(nodes[0] ?? ""), place: BEGINNING },
  );
  const passed = token && !rolledBack ? token.passed : batches.reduce((sum, [, batch]) => sum + batch.passedBefore, 0);
  const position = new FeedPosition(db, ranges, passed, seqInterval);
  for (const [range, batch] of batches) position.begin(range, batch);
  return position;
}

/** A token from another database is a rollback of every range to zero. */
function rollbackOf(db: DatabaseRecord, batches: FirstBatches, foreign: boolean): Feed["rollback"] {
  const seqs = batches.flatMap(([range, { rollback }]) =>
    foreign || rollback !== undefined ? [[rangeName(range, db.q), rollback ?? 0]] : [],
  );
  return seqs.length > 0 ? Object.fromEntries(seqs) : undefined;
}
