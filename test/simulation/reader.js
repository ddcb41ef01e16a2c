import { covers, decodeToken, includes, isOnPath, isZero, rangeOf } from "@shardfeed/core";
import { revsOf } from "./oracle.js";
import { Violation } from "./world.js";

const isDead = (leaves) => leaves.every(({ deleted }) => deleted);

/** A consumer of the feed. It checks each thing that it is given against the promise. */
export class Reader {
  /** Decoded; unset at the beginning. */
  token;
  busy = false;
  #run;
  #name;
  #durableOnly;
  /** By id, the leaves of each row that it has kept, oldest first. */
  #rows;
  #rolledBack;
  /** It has read something that was never on a majority. */
  #exposed;
  #begunAt;
  #disksLostAtBeginning;

  constructor(run, name) {
    this.#run = run;
    this.#name = name;
    this.#durableOnly = run.world.random.chance(0.3);
    this.startAgain();
  }

  startAgain() {
    this.token = undefined;
    this.#rows = new Map();
    this.#rolledBack = false;
    this.#exposed = false;
    this.#begunAt = this.#run.world.scheduler.now;
    this.#disksLostAtBeginning = this.#run.faults.unrepaired.size > 0 ? -1 : this.#run.faults.disksLost;
  }

  /** One request. It may keep only the first rows, and resume from the last that it kept. Tells whether it is at the end. */
  page(limit, keep = Number.POSITIVE_INFINITY) {
    return this.#withFeed({ limit, live: false }, async (feed, { db, life, begunAt }) => {
      const rows = [];
      while (await life.call(feed.read((_, row) => rows.push(row))));
      if (rows.length > limit) throw new Violation("more rows than the limit");
      for (const row of rows.slice(0, keep)) this.#take(row, db, begunAt);
      if (keep < rows.length) return false;
      this.#moveTo(feed.lastSeq(), db, begunAt);
      if (feed.ended && feed.ended !== "limit") return false;
      if (rows.length < limit && feed.pending() > 0) throw new Violation("a short page has rows pending");
      if (feed.pending() === 0) this.#checkEnd(db, begunAt);
      return feed.pending() === 0;
    });
  }

  /** Follows a continuous feed until `stopped` resolves. */
  listen(stopped) {
    return this.#withFeed({ limit: Number.POSITIVE_INFINITY, live: true }, async (feed, { db, life, begunAt }) => {
      void stopped.then(() => feed.close());
      while (!feed.ended) {
        const more = await life.call(feed.read((_, row) => this.#take(row, db, begunAt)));
        this.#moveTo(feed.lastSeq(), db, begunAt);
        if (!more) await life.call(feed.wait());
      }
      return feed.ended === "closed";
    });
  }

  #withFeed(options, use) {
    const run = this.#run;
    const { db } = run;
    const since = this.token ?? "zero";
    const begunAt = run.world.scheduler.now;
    const view = {
      descending: false,
      includeDocs: run.world.random.chance(0.3),
      attachments: false,
      conflicts: false,
      allLeaves: true,
    };
    const label = `${this.#name} ${options.live ? "listens" : `reads ${options.limit}`}${this.#durableOnly ? " durable" : ""}`;
    return run.request(label, async ({ feeds }, life) => {
      let feed;
      this.busy = true;
      try {
        feed = await life.call(
          feeds.open(db, { ...options, ...view, since, seqInterval: 1, durableOnly: this.#durableOnly }),
        );
        this.#opened(feed, db);
        return await use(feed, { db, life, begunAt });
      } catch (error) {
        if (error.code !== "since_trimmed") throw error;
        this.#gone(db);
        return false;
      } finally {
        feed?.close();
        this.busy = false;
      }
    });
  }

  #opened(feed, db) {
    const run = this.#run;
    if (this.token && !run.isOf(this.token, db)) {
      if (Object.values(feed.rollback ?? {}).join() !== Array(db.q).fill(0).join()) {
        throw new Violation("a token from a deleted database was not rolled back to zero");
      }
      this.startAgain();
    } else if (feed.rollback) {
      run.world.note(`  ${this.#name} is rolled back to ${Object.values(feed.rollback)}`);
      run.count("rollbacks");
      if (!run.faults.disaster && !(this.#exposed && run.faults.disksLost > 0))
        throw new Violation("a needless rollback");
      this.#rolledBack = true;
      this.token = { ...this.token, passed: 0 };
    }
  }

  #gone(db) {
    const run = this.#run;
    run.world.note(`  ${this.#name} gets 410`);
    run.count("410");
    const hasPassed = ({ through }) =>
      through.ranges.every(({ place }, range) => includes(this.#clock(range), run.oracle.log.unfold(place.clock)));
    const predates = ({ succeededAt }) =>
      succeededAt < this.#begunAt && run.faults.disksLost === this.#disksLostAtBeginning;
    if (
      !this.token ||
      (db === run.db && !run.faults.disaster && run.writers.trims.every((trim) => hasPassed(trim) || predates(trim)))
    ) {
      throw new Violation("a needless 410");
    }
    this.startAgain();
  }

  #clock(range) {
    return this.#run.oracle.log.unfold(this.token?.ranges[range].place.clock ?? {});
  }

  #take(text, db, begunAt) {
    const run = this.#run;
    const { seq, id, changes, doc } = JSON.parse(text);
    const revs = revsOf(changes);
    run.world.note(`  ${this.#name} gets ${id} ${changes.map(({ rev }) => rev.slice(0, 6))}`);
    run.count("rows");
    const like = run.oracle.entriesLike(id, revs);
    if (like.length === 0) throw new Violation("a row that is on no disk", text);
    if (doc && doc.n !== JSON.parse(like[0].leaves[0].body).n) throw new Violation("a row has the wrong body", text);
    const rows = [...(this.#rows.get(id) ?? []), revs];
    this.#rows.set(id, rows);
    if (!this.#rolledBack && rows.filter((each) => each === revs).length > like.length)
      throw new Violation("an entry came twice", text);
    this.#moveTo(seq, db, begunAt);
  }

  #moveTo(seq, db, begunAt) {
    const run = this.#run;
    const [before, token] = [this.token, decodeToken(seq)];
    if (token.passed < before?.passed)
      throw new Violation("N fell without a rollback", `${before.passed} to ${token.passed}`);
    this.token = token;
    token.ranges.forEach(({ node, place }, range) => {
      const earlier = before?.ranges[range];
      if (earlier && earlier.node !== node) run.count("substitutions");
      run.peak("positions in a range's place", Object.keys(place.clock).length);
      if (!this.#exposed && !run.faults.disaster && !run.oracle.wasOnMajority(place.clock, db.n)) {
        if (this.#durableOnly || run.faults.calmSince(begunAt))
          throw new Violation("a reader was shown what only a minority has");
        this.#exposed = true;
      }
      if (isZero(place.end)) this.#checkConsistent(db, range);
    });
  }

  #entriesSeen(id) {
    return (this.#rows.get(id) ?? []).flatMap((revs) => this.#run.oracle.entriesLike(id, revs));
  }

  /** At a snapshot boundary the reader has each entry that its clock covers, or a later one of the same document. */
  #checkConsistent(db, range) {
    const { oracle, faults, writers } = this.#run;
    if (faults.disaster || this.#rolledBack || db !== this.#run.db) return;
    const clock = this.#clock(range);
    for (const id of writers.ids.filter((each) => rangeOf(each, db.q) === range)) {
      const covered = (oracle.entries.get(id) ?? []).filter(({ position }) => covers(clock, ...position));
      const trimmed = writers.trims.length > 0 ? covered.filter(({ leaves }) => isDead(leaves)) : [];
      const known = [...this.#entriesSeen(id), ...trimmed];
      for (const entry of covered) {
        if (known.some((later) => later === entry || oracle.log.implies(later.position, entry.position))) continue;
        throw new Violation("a feed ended early", `${this.#name} lacks ${id} ${revsOf(entry.leaves)}`);
      }
    }
  }

  /** With nothing pending, the reader has every write that was acknowledged before it asked. */
  #checkEnd(db, begunAt) {
    const { oracle, faults, writers } = this.#run;
    if (this.token.ranges.some(({ place }) => !isZero(place.end)))
      throw new Violation("nothing is pending, but the token is behind");
    if (!faults.calmSince(begunAt) || db !== this.#run.db) return;
    for (const { id, rev, endedAt } of writers.acknowledged) {
      const clock = this.#clock(rangeOf(id, db.q));
      const has = ({ position, leaves }) => covers(clock, ...position) && leaves.some((leaf) => isOnPath(leaf, rev));
      if (endedAt < begunAt && !oracle.entries.get(id).some(has))
        throw new Violation("an acknowledged write is not on the feed", `${id} ${rev}`);
    }
  }

  /** `truth` has each document's final leaves. */
  checkFinal(truth) {
    for (const [id, leaves] of truth) {
      const seen = this.#entriesSeen(id).flatMap((entry) => entry.leaves);
      if (!isDead(leaves) && !leaves.every(({ rev }) => seen.some((leaf) => isOnPath(leaf, rev)))) {
        throw new Violation("a change was missed", `${this.#name} lacks ${id} ${revsOf(leaves)}`);
      }
      const last = this.#run.oracle.entriesLike(id, this.#rows.get(id)?.at(-1))[0]?.leaves ?? [];
      if (!this.#rolledBack && (isDead(last) ? "" : revsOf(last)) !== (isDead(leaves) ? "" : revsOf(leaves))) {
        throw new Violation(
          "the last row is not the final state",
          `${this.#name} has ${id} ${revsOf(last)}, not ${revsOf(leaves)}`,
        );
      }
    }
  }
}
