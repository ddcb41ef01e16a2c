// A reader whose channels change. It checks its tokens, and that each rollback and each 410 has a cause.
import { channelSetId, covers, decodeToken, isZero, join, LIMITS } from "@shardfeed/core";
import { Device } from "./device.js";
import { hasCode, required, Violation } from "./errors.js";
import { overlaps, placesOf } from "./lineage.js";
import { EVERYTHING, Membership } from "./membership.js";
import { takePage } from "./page.js";

/** @import { ChannelFeed } from "@shardfeed/coordinator" */
/** @import { DatabaseRecord, Token } from "@shardfeed/core" */
/** @import { Call, Context } from "./context.js" */
/** @import { MemberRow } from "./device.js" */
/** @import { Life } from "./machines.js" */
/** @import { Entry } from "./oracle.js" */
/** @import { Random } from "./random.js" */

/** @typedef {{ db: DatabaseRecord, life: Life, begunAt: number }} FeedRequest */

/** How much longer than an ordinary token a member's may be once it has caught up. */
const COVERAGE_LENGTH_MAX = 24;
const SET_PREFIX = "_local/shardfeed-channel-set/";

export class Member {
  busy = false;
  membership;
  device;
  #run;
  #name;
  #random;
  /** Where the member resumes. @type {Token | undefined} */
  #token;
  /** The channels of each set that the member's tokens may name, by its id. @type {Map<string, readonly string[]>} */
  #sets = new Map();
  /** How often the channels have changed since the member last caught up. */
  #changes = 0;
  /** Whether one of the member's tokens has named a position, or a set, that had never been on a majority. */
  #sawMinorityWrite = false;

  /**
   * @param {Context} run
   * @param {string} name
   * @param {Random} random
   */
  constructor(run, name, random) {
    this.#run = run;
    this.#name = name;
    this.#random = random;
    this.membership = new Membership(random);
    this.device = new Device(run, name, this.membership);
    run.world.note(`${name} begins with ${JSON.stringify(this.membership)}`);
    this.changeChannels();
  }

  changeChannels(isLive = false) {
    const channels = this.membership.chooseChannels(this.#random, isLive);
    this.#run.world.note(`${this.#name} has [${channels}]`);
    if (this.#layers().length > 1) this.#run.count("changes of channels during a backfill");
    this.#changes++;
    this.#sets.set(channelSetId(this.#name, channels), channels);
    this.device.setChannels(channels, this.#layers());
  }

  /**
   * Makes one request, keeps the first `keep` rows, and will resume from the last of those. Resolves to whether the
   * member is at the end, or to undefined if the request failed.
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
      if (isAtEnd) this.#checkCaughtUp(feed.lastSeq(), request);
      return isAtEnd;
    });
  }

  /**
   * Follows a live feed until `stopped` resolves, and changes its channels after each of the delays.
   * @param {Promise<unknown>} stopped
   * @param {readonly number[]} delaysMs
   */
  listen(stopped, delaysMs) {
    return this.#withFeed({ limit: Number.POSITIVE_INFINITY, live: true }, async (feed, request) => {
      void stopped.then(() => feed.close());
      const change = () => {
        // The feed may have passed entries without a row since its last read ended.
        this.#moveTo(feed.lastSeq(), request);
        this.changeChannels(true);
        this.#run.count("changes of a live feed's channels");
        feed.setChannels(this.device.channels);
      };
      const cancels = delaysMs.map((delayMs) => this.#run.world.scheduler.after(delayMs, change));
      try {
        while (!feed.ended) {
          const more = await request.life.call(feed.read((_, row) => this.#take(row, request)));
          this.#moveTo(feed.lastSeq(), request);
          if (feed.consistent) this.#checkCaughtUp(feed.lastSeq(), request);
          if (!more) await request.life.call(feed.wait());
        }
      } finally {
        for (const cancel of cancels) cancel();
      }
      return feed.ended === "closed";
    });
  }

  /**
   * @param {{ limit: number, live: boolean }} options
   * @param {(feed: ChannelFeed, request: FeedRequest) => Promise<boolean>} use
   */
  #withFeed(options, use) {
    const run = this.#run;
    const { db, world } = run;
    const begunAt = world.scheduler.now;
    const { restricted, revocations, allLeaves, activeOnly, durableOnly } = this.membership;
    const feedOptions = {
      ...options,
      ...{ restricted, allLeaves, activeOnly, durableOnly, descending: false, attachments: false, conflicts: false },
      includeDocs: this.#random.chance(0.5),
      channels: this.device.channels.includes(EVERYTHING) ? undefined : [...this.device.channels],
      filter: this.membership.filterFor(db),
      since: this.#token ?? /** @type {const} */ ("zero"),
      seqInterval: 1,
    };
    /** @type {Call<boolean>} */
    const read = async (service, life) => {
      /** @param {DatabaseRecord} known */
      const open = (known) => service.channelFeeds.open(known, feedOptions, { owner: this.#name, revocations });
      const request = { db, life, begunAt };
      let feed;
      this.busy = true;
      try {
        feed = await life.call(run.records.asKnownTo(service, db, open));
        return this.#checkOpened(feed, request) && (await use(feed, request));
      } catch (error) {
        if (!hasCode(error, "since_trimmed")) throw error;
        world.note(`  ${this.#name} gets 410`);
        run.count("410s of members");
        if (run.isCurrent(db) && !run.faults.disaster && !this.#mayBeTooOld())
          throw new Violation("a needless 410 for a member", this.#name);
        this.#forget();
        return false;
      } finally {
        feed?.close();
        this.busy = false;
      }
    };
    // A backfill needs all that its token names, which may be only on a node that is away.
    const mayFail = this.#changes > 0 && this.#sawMinorityWrite;
    const label = `${this.#name} ${options.live ? "listens" : `reads ${options.limit}`}`;
    return run.request(label, read, { live: options.live, mayFail });
  }

  /**
   * Checks any rollback that the feed reports, and returns whether to read on.
   * @param {ChannelFeed} feed
   * @param {FeedRequest} request
   */
  #checkOpened(feed, request) {
    const run = this.#run;
    const isForeign = !!this.#token && !run.isTokenFor(this.#token, request.db);
    const isToZero = !!feed.rollback && Object.values(feed.rollback).every((seq) => seq === 0);
    if (isForeign && !isToZero) throw new Violation("a token from a deleted database was not rolled back to zero");
    if (!feed.rollback) return true;
    run.world.note(`  ${this.#name} is rolled back to ${Object.values(feed.rollback)}`);
    const hasTooManyLayers = this.#changes >= LIMITS.tokenLayersMax && this.#layers().length >= LIMITS.tokenLayersMax;
    run.count(hasTooManyLayers ? "rollbacks of members that never caught up" : "rollbacks of members");
    if (!isForeign && !hasTooManyLayers && run.isCurrent(request.db) && !this.#mayBeRolledBack())
      throw new Violation("a needless rollback of a member", this.#name);
    // A device that is told of a rollback cannot know which of its documents are stale, so it drops them all.
    this.#forget();
    const readsOn =
      isToZero && Object.keys(required(feed.rollback)).length === decodeToken(feed.lastSeq()).ranges.length;
    if (readsOn) this.#moveTo(feed.lastSeq(), request);
    return readsOn;
  }

  #mayBeRolledBack() {
    const { disaster, disksLost } = this.#run.faults;
    if (disaster || (this.#sawMinorityWrite && disksLost > 0)) return true;
    // A repair does not wait for the local logs, so two lost disks in a row may take a set of channels with them.
    if (disksLost > 1) return true;
    const hadEverything = this.#setsOfLayers().some((channels) => channels.includes(EVERYTHING));
    return this.membership.revocations && hadEverything && !this.device.channels.includes(EVERYTHING);
  }

  /** Whether a trim has taken a removal from the channels of some layer of the token, which that layer had not passed. */
  #mayBeTooOld() {
    const { oracle, writers, faults, records, dropped } = this.#run;
    if (!writers.mayHaveTrimmed) return false;
    // A copy that was filled from its peers cannot tell what their trims deleted.
    if (faults.disksLost > 0 || dropped.length > 0 || records.hasAddedCopies) return true;
    // A copy refuses readers from the moment that it trims, and the oracle learns of that only from its disk.
    const isUnderWay = writers.trims.at(-1)?.succeededAt === Number.POSITIVE_INFINITY;
    const trimmed = writers.ids
      .flatMap((id) => oracle.entries.get(id) ?? [])
      .filter(({ position }) => isUnderWay || covers(oracle.trimmed, ...position));
    const sets = this.#setsOfLayers();
    return this.#layers().some((layer, index) =>
      placesOf(layer).some((at) => {
        const known = join(oracle.log.unfold(at.place.clock), oracle.log.unfold(at.place.start));
        /** @param {Entry} entry */
        const isMissed = ({ position, row }) =>
          (sets[index].includes(EVERYTHING) || !!row.extras.removed?.some((name) => sets[index].includes(name))) &&
          overlaps(at, oracle.rangeOfBranch(position[0])) &&
          !covers(known, ...position);
        return !isZero(at.place.clock) && trimmed.some(isMissed);
      }),
    );
  }

  #forget() {
    const { channels } = this.device;
    this.device = new Device(this.#run, this.#name, this.membership);
    this.device.setChannels(channels, []);
    this.#token = undefined;
    this.#changes = 0;
    this.#sawMinorityWrite = false;
  }

  #layers() {
    return this.#token?.coverage?.layers.map(({ token }) => decodeToken(token)) ?? [];
  }

  #setsOfLayers() {
    return this.#token?.coverage?.layers.map(({ set }) => required(this.#sets.get(set))) ?? [];
  }

  /**
   * @param {string} text
   * @param {FeedRequest} request
   */
  #take(text, request) {
    const row = /** @type {MemberRow} */ (JSON.parse(text));
    const { id, changes, removed, revoked } = row;
    const kind = revoked ? " revoked" : removed ? ` removed ${removed}` : "";
    this.#run.world.note(`  ${this.#name} gets ${id} ${changes.map(({ rev }) => rev.slice(0, 6))}${kind}`);
    this.#run.count(revoked ? "revocations" : "rows of members");
    this.device.take(row);
    this.#moveTo(row.seq, request);
  }

  /**
   * @param {string} seq
   * @param {FeedRequest} request
   */
  #moveTo(seq, { db, begunAt }) {
    const { oracle, records, world } = this.#run;
    const [before, token] = [this.#token, decodeToken(seq)];
    if (before && token.passed < before.passed)
      throw new Violation("a member's N fell without a rollback", `${before.passed} to ${token.passed}`);
    this.#token = token;
    const layers = this.#layers();
    const places = layers.map((layer) => layer.ranges.map(({ place }) => place));
    const clocks = places.map((each) =>
      each.map(({ clock }) => Object.entries(clock).map(([uuid, at]) => `${uuid.slice(0, 4)}:${at}`)).join("|"),
    );
    world.note(`  ${this.#name} is at ${clocks.join(" then ")}`);
    this.#run.peak("layers in a token", layers.length);
    const n = records.mostNSince(begunAt);
    this.#sawMinorityWrite ||= places.flat().some(({ clock }) => !oracle.wasOnMajority(clock, n));
    /** @param {Entry} entry */
    const isSafe = ({ position: [branch, at] }) =>
      oracle.isBranchOf(branch, db) && oracle.wasOnMajority({ [branch]: at }, n);
    const { set } = required(required(token.coverage).layers.at(-1));
    this.#sawMinorityWrite ||= !oracle.entries.get(SET_PREFIX + set)?.some(isSafe);
  }

  /**
   * @param {string} seq
   * @param {FeedRequest} request
   */
  #checkCaughtUp(seq, { db }) {
    const run = this.#run;
    const token = required(this.#token);
    if (seq.length > required(token.coverage).layers[0].token.length + COVERAGE_LENGTH_MAX)
      throw new Violation("a member's token stays long after it has caught up", seq);
    this.#changes = 0;
    run.count("members that caught up");
    if (run.isCurrent(db) && !run.faults.disaster) this.device.checkAt(token);
  }
}
