// A consumer of the feed, which checks each answer that it is given against the guarantees.
import { covers, decodeToken, everyQ, highestSeq, includes, isOnPath, isZero, join, movesOf } from "@shardfeed/core";
import { hasCode, required, Violation } from "./errors.js";
import { Interest } from "./interest.js";
import { overlaps, placeFor, placesOf } from "./lineage.js";
import { Mirror } from "./mirror.js";
import { takePage } from "./page.js";
import { checkPassed } from "./reshard-checks.js";

/** @import { Feed } from "@shardfeed/coordinator" */
/** @import { Clock, DatabaseRecord, Token } from "@shardfeed/core" */
/** @import { Call, Context, Trim } from "./context.js" */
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
    // A reader may name the ranges of any `q` that the database has had.
    const q = !interest && this.#mirror && shape.qMax ? world.random.pick(everyQ(this.#run.db)) : shape.q;
    this.interest = interest ?? Interest.choose(world.random, q, world.scheduler.date);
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
      const isAtEnd = takePage(
        feed,
        { rows, limit, keep },
        { take: (row) => this.#take(row, request), moveTo: (seq) => this.#moveTo(seq, request) },
      );
      if (isAtEnd) this.#checkEnd(request);
      return isAtEnd;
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
        if (feed.consistent && this.#places().some(({ place }) => !isZero(place.end))) {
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
      since: this.token ?? this.interest.since,
      seqInterval: 1,
      durableOnly: this.#durableOnly,
    };
    /** @type {Call<boolean>} */
    const read = async (service, life) => {
      /** @param {DatabaseRecord} known */
      const open = async (known) => {
        // A request can name only ranges that its record has.
        const record = this.interest.optionsFor(known.q) ? known : db;
        const asked = this.interest.optionsFor(record.q);
        return asked && service.feeds.open(record, { ...feedOptions, ...asked });
      };
      let feed;
      this.busy = true;
      try {
        feed = await life.call(run.records.asKnownTo(service, db, open));
        // A database that was created again lacks the ranges into which the earlier one had been split.
        if (!feed && (!this.token || !run.isTokenFor(this.token, db))) this.startAgain();
        return !!feed && this.#checkOpened(feed, db) && (await use(feed, { db, life, begunAt }));
      } catch (error) {
        if (!hasCode(error, "since_trimmed")) throw error;
        this.#checkTrimmed(db, !feed);
        return false;
      } finally {
        feed?.close();
        this.busy = false;
      }
    };
    return run.request(`${this.#name} ${options.live ? "listens" : `reads ${options.limit}`}`, read, options);
  }

  /**
   * Checks any rollback that the feed reports, and returns whether to read on.
   * @param {Feed} feed
   * @param {DatabaseRecord} db
   */
  #checkOpened(feed, db) {
    const run = this.#run;
    if (this.token && !run.isTokenFor(this.token, db)) {
      /** @param {number} q */
      const zeros = (q) => [...Array(q).keys()].flatMap((range) => (this.interest.hasRange({ range, q }) ? [0] : []));
      // The ranges may have been split since the feed was opened.
      const qs = [db.q, ...everyQ(run.db)];
      if (!qs.some((q) => Object.values(feed.rollback ?? {}).join() === zeros(q).join())) {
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
   * @param {boolean} isAtOnce Whether the feed was refused, rather than broken off.
   */
  #checkTrimmed(db, isAtOnce) {
    const run = this.#run;
    run.world.note(`  ${this.#name} gets 410`);
    run.count("410");
    if (run.isCurrent(db) && !run.faults.disaster && !this.#mayBeTooOld(isAtOnce))
      throw new Violation("a needless 410");
    this.startAgain();
  }

  /** @param {boolean} isAtOnce */
  #mayBeTooOld(isAtOnce) {
    const { oracle, writers, faults, records, dropped, retention } = this.#run;
    const { interest, token } = this;
    if (!token) return interest.since !== "zero" && writers.mayHaveTrimmed;
    if (this.#hasUnread((entry) => retention.mayHaveExpired(entry))) return true;
    /** @param {Trim} trim */
    const hasPassed = ({ through }) =>
      this.#places().every((own) =>
        placesOf(through).every(
          (at) =>
            !overlaps(own, at) ||
            !interest.hasRange(at) ||
            includes(oracle.log.unfold(own.place.clock), oracle.log.unfold(at.place.clock)),
        ),
      );
    /** @param {Trim} trim */
    const predates = ({ succeededAt }) =>
      succeededAt < this.#begunAt && faults.disksLost === this.#disksLostAtBeginning;
    if (writers.trims.every((trim) => hasPassed(trim) || predates(trim))) return false;
    // A copy that was filled from its peers cannot tell what their trims deleted. A child of a split can.
    if (faults.disksLost > 0 || dropped.length > 0 || records.hasAddedCopies) return true;
    // A channel's reader may get 410 only if it has not read one of that channel's removals.
    if (interest.channels && !this.#hasUnread((entry) => interest.isRemoval(entry))) return false;
    // A reader in the middle of a sync may get it only if it could have been given a document that was then removed.
    const isMidSync = this.#places().some(({ place }) => !isZero(place.start) || !isZero(place.end));
    if (!isMidSync || !isAtOnce) return true;
    return this.#hasUnread(
      ({ row }, bornAt, clock) => (row.deleted || !!row.extras.removed) && bornAt <= highestSeq(clock),
    );
  }

  /**
   * Whether one of the reader's ranges has an entry of some kind that the reader has yet to pass. A child answers for
   * its siblings' entries from before the split too, since its parent's notes of trims do not tell them apart.
   * @param {(entry: Entry, bornAt: number, clock: Clock) => boolean} isOfKind `bornAt` is its document's first seq.
   */
  #hasUnread(isOfKind) {
    const { oracle, writers } = this.#run;
    return this.#places().some((at) => {
      const clock = oracle.log.unfold(at.place.clock);
      const known = join(clock, oracle.log.unfold(at.place.start));
      return writers.ids.some((id) => {
        const entries = oracle.entries.get(id) ?? [];
        const bornAt = Math.min(...entries.map(({ row }) => row.seq));
        /** @param {Entry} entry */
        const isUnread = ({ position }) =>
          overlaps(at, oracle.rangeOfBranch(position[0])) && !covers(known, ...position);
        return entries.some((entry) => isUnread(entry) && isOfKind(entry, bornAt, clock));
      });
    });
  }

  #places() {
    return placesOf(this.token).filter((at) => this.interest.hasRange(at));
  }

  /** @param {string} id */
  #clockFor(id) {
    return this.#run.oracle.log.unfold(placeFor(required(this.token), id).clock);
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
    this.mirror.take(text);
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
    const q = token.ranges.length;
    const isSplit = !!before && before.ranges.length !== q;
    if (isSplit) run.count("tokens carried over a split");
    const [leastN, mostN] = [run.records.leastNSince(0), run.records.mostNSince(begunAt)];
    token.ranges.forEach(({ node, place }, range) => {
      if (!this.interest.hasRange({ range, q })) return;
      if (before && !isSplit && before.ranges[range].node !== node) run.count("substitutions");
      run.peak("positions in a range's place", Object.keys(place.clock).length);
      // A copy that is still joining has no vote, and is deleted if its move is called off.
      const joining = movesOf(run.db).flatMap(({ to, swapped, range: at }) =>
        to && !swapped && overlaps({ range, q }, { range: at, q: run.db.q }) ? [to] : [],
      );
      if (!this.#sawMinorityWrite && !run.faults.disaster && !run.oracle.wasOnMajority(place.clock, mostN, joining)) {
        // A write from when there were fewer copies needed only a majority of those.
        if ((this.#durableOnly || run.faults.calmSince(begunAt)) && !run.oracle.wasOnMajority(place.clock, leastN))
          throw new Violation("a reader was shown what only a minority has");
        this.#sawMinorityWrite = true;
      }
      const moved = isSplit || JSON.stringify(place) !== JSON.stringify(before?.ranges[range].place);
      if (moved && isZero(place.end) && run.isCurrent(db))
        this.mirror.checkConsistent({ range, q }, run.oracle.log.unfold(place.clock));
    });
    // A copy cannot count positions that it lacks, and it may lack those that only a minority ever had.
    if (run.shape.qMax && !this.#sawMinorityWrite && !run.faults.disaster) checkPassed(run, token, this.interest);
  }

  /**
   * With nothing pending, the reader must have passed every write that was acknowledged before it asked.
   * @param {FeedRequest} request
   */
  #checkEnd({ db, begunAt }) {
    const { oracle, faults, writers } = this.#run;
    if (this.#places().some(({ place }) => !isZero(place.end)))
      throw new Violation("nothing is pending, but the token is behind");
    if (!faults.calmSince(begunAt) || !this.#run.isCurrent(db)) return;
    for (const { id, rev, endedAt } of writers.acknowledged) {
      if (endedAt >= begunAt || !this.interest.hasDocument(id)) continue;
      const clock = this.#clockFor(id);
      /** @param {Entry} entry */
      const has = ({ position, leaves }) => covers(clock, ...position) && leaves.some((leaf) => isOnPath(leaf, rev));
      if (!oracle.entries.get(id)?.some(has))
        this.#run.report("an acknowledged write is not on the feed", `${id} ${rev}`);
    }
  }
}
