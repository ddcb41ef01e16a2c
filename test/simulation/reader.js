// A consumer of the feed, which checks each answer that it is given against the guarantees.
import { covers, decodeToken, includes, isOnPath, isZero, rangeOf } from "@shardfeed/core";
import { hasCode, required, Violation } from "./errors.js";
import { Interest } from "./interest.js";
import { Mirror } from "./mirror.js";

/** @import { Feed } from "@shardfeed/coordinator" */
/** @import { DatabaseRecord, Token } from "@shardfeed/core" */
/** @import { Context, Trim } from "./context.js" */
/** @import { Life } from "./machines.js" */
/** @import { FeedRow } from "./mirror.js" */
/** @import { Entry } from "./oracle.js" */

/** @typedef {{ db: DatabaseRecord, life: Life, begunAt: number }} FeedRequest */

export class Reader {
  /** Where the reader resumes. Unset until it has been given a token. @type {Token | undefined} */
  token;
  busy = false;
  /** @type {Mirror | undefined} */
  #mirror;
  interest = new Interest();
  #run;
  #name;
  #durableOnly;
  /** Whether the reader has been given something that was never on a majority, and so may be rolled back. */
  #sawMinorityWrite = false;
  #begunAt = 0;
  #disksLostAtBeginning = 0;

  /**
   * @param {Context} run
   * @param {string} name
   * @param {Interest} [interest]
   */
  constructor(run, name, interest) {
    this.#run = run;
    this.#name = name;
    this.#durableOnly = run.world.random.chance(0.3);
    this.startAgain(interest);
  }

  get mirror() {
    return required(this.#mirror);
  }

  /**
   * Forgets all that was read. Without an `interest`, the reader chooses a new one at random.
   * @param {Interest} [interest]
   */
  startAgain(interest) {
    const { world, faults, shape } = this.#run;
    this.token = undefined;
    this.interest = interest ?? Interest.choose(world.random, shape.q, world.scheduler.date);
    this.#mirror = new Mirror(this.#run, this.#name, this.interest);
    this.#sawMinorityWrite = false;
    this.#begunAt = world.scheduler.now;
    this.#disksLostAtBeginning = faults.unrepaired.size > 0 ? -1 : faults.disksLost;
    world.note(
      `${this.#name} begins with ${JSON.stringify(this.interest)}${this.#durableOnly ? ", durable only" : ""}`,
    );
  }

  /** The reader as it is at this moment, so that it can later go on from here in a restored database. */
  save() {
    const { token, interest, mirror } = this;
    return { token, interest, mirror: mirror.copyFor(this.#run), disaster: this.#run.faults.disaster };
  }

  /**
   * Makes one request, keeps the first `keep` rows, and will resume from the last of those. Resolves to whether the
   * reader is at the end, or to undefined if the request failed.
   * @param {number} limit
   */
  page(limit, keep = Number.POSITIVE_INFINITY) {
    return this.#withFeed({ limit, live: false }, async (feed, request) => {
      /** @type {string[]} */
      const rows = [];
      while (await request.life.call(feed.read((_, row) => rows.push(row))));
      if (rows.length > limit) throw new Violation("more rows than the limit");
      for (const row of rows.slice(0, keep)) this.#take(row, request);
      if (keep < rows.length) return false;
      this.#moveTo(feed.lastSeq(), request);
      if (feed.ended && feed.ended !== "limit") return false;
      if (rows.length < limit && feed.pending() > 0) throw new Violation("a short page has rows pending");
      if (feed.pending() === 0) this.#checkEnd(request);
      return feed.pending() === 0;
    });
  }

  /**
   * Follows a continuous feed until `stopped` resolves, saving the token of each row, heartbeat and end of a snapshot.
   * @param {Promise<unknown>} stopped
   */
  listen(stopped) {
    const { scheduler, random } = this.#run.world;
    return this.#withFeed({ limit: Number.POSITIVE_INFINITY, live: true }, async (feed, request) => {
      void stopped.then(() => feed.close());
      if (random.chance(0.5)) scheduler.after(random.below(1000), () => feed.refresh());
      while (!feed.ended) {
        const more = await request.life.call(feed.read((_, row) => this.#take(row, request)));
        this.#moveTo(feed.lastSeq(), request);
        if (feed.consistent && this.#places().some(({ end }) => !isZero(end))) {
          throw new Violation("a snapshot is marked while the token is behind");
        }
        if (!more) await request.life.call(feed.wait());
      }
      return feed.ended === "closed";
    });
  }

  /**
   * @param {{ limit: number, live: boolean }} options
   * @param {(feed: Feed, request: FeedRequest) => Promise<boolean>} use
   */
  #withFeed(options, use) {
    const run = this.#run;
    const { db, world } = run;
    const begunAt = world.scheduler.now;
    const { since, ...asked } = this.interest;
    const view = {
      descending: false,
      includeDocs: world.random.chance(0.3),
      attachments: false,
      conflicts: false,
      allLeaves: true,
    };
    const feedOptions = {
      ...options,
      ...view,
      ...asked,
      since: this.token ?? since,
      seqInterval: 1,
      durableOnly: this.#durableOnly,
    };
    return run.request(
      `${this.#name} ${options.live ? "listens" : `reads ${options.limit}`}`,
      async ({ feeds }, life) => {
        let feed;
        this.busy = true;
        try {
          feed = await life.call(feeds.open(db, feedOptions));
          return this.#checkOpened(feed, db) && (await use(feed, { db, life, begunAt }));
        } catch (error) {
          if (!hasCode(error, "since_trimmed")) throw error;
          this.#checkTrimmed(db);
          return false;
        } finally {
          feed?.close();
          this.busy = false;
        }
      },
      { live: options.live },
    );
  }

  /**
   * Checks any rollback that the feed reports, and returns whether to read on.
   * @param {Feed} feed
   * @param {DatabaseRecord} db
   */
  #checkOpened(feed, db) {
    const run = this.#run;
    if (this.token && !run.isTokenFor(this.token, db)) {
      if (
        Object.values(feed.rollback ?? {}).join() !==
        this.#places()
          .map(() => 0)
          .join()
      ) {
        throw new Violation("a token from a deleted database was not rolled back to zero");
      }
      this.startAgain();
      return false;
    }
    if (feed.rollback) {
      run.world.note(`  ${this.#name} is rolled back to ${Object.values(feed.rollback)}`);
      run.count("rollbacks");
      if (!run.faults.disaster && !(this.#sawMinorityWrite && run.faults.disksLost > 0))
        throw new Violation("a needless rollback");
      this.mirror.rolledBack = true;
      this.token = { ...required(this.token), passed: 0 };
    }
    return true;
  }

  /**
   * Checks that a 410 was justified, and starts again.
   * @param {DatabaseRecord} db
   */
  #checkTrimmed(db) {
    const run = this.#run;
    run.world.note(`  ${this.#name} gets 410`);
    run.count("410");
    if (run.isCurrent(db) && !run.faults.disaster && !this.#mayBeTooOld()) throw new Violation("a needless 410");
    this.startAgain();
  }

  #mayBeTooOld() {
    const { oracle, writers, faults, db, dropped, retention } = this.#run;
    const { interest } = this;
    if (!this.token) return interest.since !== "zero" && writers.mayHaveTrimmed;
    /** @param {string} id */
    const hasExpiredUnread = (id) => {
      const clock = this.#clock(rangeOf(id, db.q));
      return oracle.entries
        .get(id)
        ?.some((entry) => !covers(clock, ...entry.position) && retention.mayHaveExpired(entry));
    };
    if (writers.ids.some((id) => interest.hasDocument(id, db.q) && hasExpiredUnread(id))) return true;
    /** @param {Trim} trim */
    const hasPassed = ({ through }) =>
      through.ranges.every(
        ({ place }, range) => !interest.hasRange(range) || includes(this.#clock(range), oracle.log.unfold(place.clock)),
      );
    /** @param {Trim} trim */
    const predates = ({ succeededAt }) =>
      succeededAt < this.#begunAt && faults.disksLost === this.#disksLostAtBeginning;
    if (writers.trims.every((trim) => hasPassed(trim) || predates(trim))) return false;
    // Unless a copy has been rebuilt, a channel's reader may get 410 only if it has not read one of that
    // channel's removals.
    if (!interest.channels || faults.disksLost > 0 || dropped.length > 0 || db.version > 1) return true;
    /** @type {(id: string) => (entry: Entry) => boolean} */
    const isUnread = (id) => (entry) =>
      interest.isRemoval(entry) && !covers(this.#clock(rangeOf(id, db.q)), ...entry.position);
    return writers.ids.some((id) => oracle.entries.get(id)?.some(isUnread(id)));
  }

  #places() {
    return required(this.token).ranges.flatMap(({ place }, range) => (this.interest.hasRange(range) ? [place] : []));
  }

  /** @param {number} range */
  #clock(range) {
    return this.#run.oracle.log.unfold(this.token?.ranges[range].place.clock ?? {});
  }

  /**
   * @param {string} text
   * @param {FeedRequest} request
   */
  #take(text, request) {
    const { seq, id, changes, removed } = /** @type {FeedRow} */ (JSON.parse(text));
    this.#run.world.note(
      `  ${this.#name} gets ${id} ${changes.map(({ rev }) => rev.slice(0, 6))}${removed ? ` removed ${removed}` : ""}`,
    );
    this.#run.count(removed ? "removals" : "rows");
    this.mirror.take(text, request.db.q);
    this.#moveTo(seq, request);
  }

  /**
   * @param {string} seq
   * @param {FeedRequest} request
   */
  #moveTo(seq, { db, begunAt }) {
    const run = this.#run;
    const [before, token] = [this.token, decodeToken(seq)];
    if (before && token.passed < before.passed)
      throw new Violation("N fell without a rollback", `${before.passed} to ${token.passed}`);
    this.token = token;
    token.ranges.forEach(({ node, place }, range) => {
      if (!this.interest.hasRange(range)) return;
      if (before && before.ranges[range].node !== node) run.count("substitutions");
      run.peak("positions in a range's place", Object.keys(place.clock).length);
      if (!this.#sawMinorityWrite && !run.faults.disaster && !run.oracle.wasOnMajority(place.clock, db.n)) {
        if (this.#durableOnly || run.faults.calmSince(begunAt))
          throw new Violation("a reader was shown what only a minority has");
        this.#sawMinorityWrite = true;
      }
      const moved = JSON.stringify(place) !== JSON.stringify(before?.ranges[range].place);
      if (moved && isZero(place.end) && run.isCurrent(db)) this.mirror.checkConsistent(range, this.#clock(range));
    });
  }

  /**
   * With nothing pending, the reader must have passed every write that was acknowledged before it asked.
   * @param {FeedRequest} request
   */
  #checkEnd({ db, begunAt }) {
    const { oracle, faults, writers } = this.#run;
    if (this.#places().some(({ end }) => !isZero(end)))
      throw new Violation("nothing is pending, but the token is behind");
    if (!faults.calmSince(begunAt) || !this.#run.isCurrent(db)) return;
    for (const { id, rev, endedAt } of writers.acknowledged) {
      if (endedAt >= begunAt || !this.interest.hasDocument(id, db.q)) continue;
      const clock = this.#clock(rangeOf(id, db.q));
      /** @param {Entry} entry */
      const has = ({ position, leaves }) => covers(clock, ...position) && leaves.some((leaf) => isOnPath(leaf, rev));
      if (!oracle.entries.get(id)?.some(has))
        this.#run.report("an acknowledged write is not on the feed", `${id} ${rev}`);
    }
  }
}
