import type { Catalog } from "@shardfeed/catalog";
import { ApiError, type DatabaseRecord, type Env, LIMITS, rangeName } from "@shardfeed/core";
import type { View } from "@shardfeed/wire";
import { allOf, type Router } from "../router.js";
import type { Feed, FeedCounts, FeedOptions, FeedService } from "../service.js";
import { belongsTo } from "../tokens.js";
import { MergedFeed } from "./merged-feed.js";
import { FeedPosition } from "./position.js";
import { type Batch, RangeReader } from "./range-reader.js";
import { rangeViews } from "./range-views.js";
import { Tail } from "./tail.js";

/** Opens feeds, and keeps track of those that are open. */
export class Feeds implements FeedService {
  readonly #router: Router;
  readonly #catalog: Catalog;
  readonly #env: Env;
  readonly #open = new Map<MergedFeed, DatabaseRecord>();
  readonly #tails = new Map<string, Tail>();
  #opening = 0;

  constructor(router: Router, catalog: Catalog, env: Env) {
    this.#router = router;
    this.#catalog = catalog;
    this.#env = env;
    catalog.onDatabase((before, after) => {
      if (!before || before.uuid === after?.uuid) return;
      for (const [feed, db] of this.#open) if (db.uuid === before.uuid) feed.end("deleted");
    });
  }

  async open(db: DatabaseRecord, options: FeedOptions): Promise<Feed> {
    if (options.live && this.#open.size + this.#opening >= LIMITS.feedsMax) {
      throw new ApiError("service_unavailable", `At most ${LIMITS.feedsMax} feeds may be open at once.`);
    }
    this.#opening++;
    try {
      return await this.#start(db, options);
    } finally {
      this.#opening--;
    }
  }

  counts(): FeedCounts {
    const sizes = [...this.#tails.values()].map(({ listeners }) => listeners.size).filter((size) => size > 0);
    const listeners = sizes.reduce((sum, size) => sum + size, 0);
    return { open: this.#open.size + this.#opening, listeners, ranges: sizes.length };
  }

  async #start(db: DatabaseRecord, options: FeedOptions): Promise<Feed> {
    const { limit, descending, includeDocs, attachments, conflicts, allLeaves, durableOnly, filter } = options;
    const view: View = { descending, includeDocs, attachments, conflicts, allLeaves, durableOnly, filter };
    const views = rangeViews(view, db.q);
    const since = descending ? "zero" : options.since;
    const token = belongsTo(since, db) ? since : undefined;

    let feed: MergedFeed | undefined;
    const leaving: (() => void)[] = [];
    const readers = db.placement.map((_, range) => {
      const given = token?.ranges[range];
      // The feed listens before its first scan, so no write can fall between the two.
      const listener = (node: string): void => {
        reader.wake(node);
        feed?.nudge();
      };
      const tail = options.live && !descending ? this.#listen(db, range, listener) : undefined;
      leaving.push(() => tail?.listeners.delete(listener));
      const from = given?.place ?? (since === "now" ? "now" : "zero");
      const reader = new RangeReader(
        { router: this.#router, db, range, view: views[range] as View, tail },
        from,
        given && db.nodes[given.node],
      );
      return reader;
    });
    const release = (): void => {
      for (const leave of leaving) leave();
      if (feed) this.#open.delete(feed);
    };

    const batches = await allOf(readers.map((reader) => reader.fetch(Math.ceil(limit / db.q)))).catch((error) => {
      release();
      throw error;
    });
    const rollback = rollbackOf(db, batches, since !== "zero" && since !== "now" && !token);
    const passed = token && !rollback ? token.passed : batches.reduce((sum, batch) => sum + batch.passedBefore, 0);
    const ranges = batches.map(({ node, from }) => ({ node: db.nodes.indexOf(node), place: from }));
    const position = new FeedPosition(db, ranges, passed, options.seqInterval);
    for (const [range, batch] of batches.entries()) position.begin(range, batch);
    feed = new MergedFeed({
      env: this.#env,
      options,
      readers: new Map(readers.entries()),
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

  #listen(db: DatabaseRecord, range: number, listener: (node: string) => void): Tail {
    const key = `${db.uuid}/${range}`;
    const followed = this.#tails.get(key);
    const tail = followed ?? new Tail();
    tail.listeners.add(listener);
    if (!followed) {
      this.#tails.set(key, tail);
      void tail.follow(this.#router, this.#env, db, range, () => this.#tails.delete(key));
    }
    return tail;
  }
}

/** A token from another database is a rollback of every range to zero. */
function rollbackOf(db: DatabaseRecord, batches: readonly Batch[], foreign: boolean): Feed["rollback"] {
  const seqs = batches.flatMap(({ rollback }, range) =>
    foreign || rollback !== undefined ? [[rangeName(range, db.q), rollback ?? 0]] : [],
  );
  return seqs.length > 0 ? Object.fromEntries(seqs) : undefined;
}
