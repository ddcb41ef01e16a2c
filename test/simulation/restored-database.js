// The checks of a database that has been restored: what its disks hold, and how the original's readers and consumers go
// on in it.
import { hash } from "node:crypto";
import { covers, decodeToken, includes, isOnPath, isZero, join, rangeOf, tokenIdentity } from "@shardfeed/core";
import { CopyKeys } from "../../packages/node/dist/storage/keys.js";
import { hasCode, required, Violation } from "./errors.js";
import { checkCopiesKeepTheSame, checkCounts, finalState } from "./final-checks.js";
import { CHANNELS, Interest } from "./interest.js";
import { overlaps, placesOf, sliceOfBatch } from "./lineage.js";
import { Mirror } from "./mirror.js";
import { parseRow } from "./sink.js";

/** @import { Clock, DatabaseRecord, Leaf, Place } from "@shardfeed/core" */
/** @import { BackupRun, Call, Context, SavedConsumer, SavedReader, Subject } from "./context.js" */
/** @import { Truth } from "./final-checks.js" */
/** @import { FeedRow } from "./mirror.js" */

/**
 * A reader of the original that has turned to the restored database.
 * @typedef {SavedReader & { outcome?: "ended" | "trimmed" | "rolled back" }} Resumed
 */

const REQUESTS_MAX = 300;
const VIEW = { descending: false, includeDocs: false, attachments: false, conflicts: false, allLeaves: true };

export class RestoredDatabase {
  #run;
  #begun;
  #backup;
  /** Where the backup of each range ended, unfolded. @type {{ clock: Clock, trimmed: Clock }[]} */
  #ends;
  /** @type {Resumed[]} */
  #readers;

  /**
   * @param {Context} run
   * @param {DatabaseRecord} db
   * @param {BackupRun} backup
   */
  constructor(run, db, backup) {
    const { log } = run.oracle;
    this.#run = run;
    this.#begun = db;
    this.#backup = backup;
    this.#ends = backup.logs
      .flatMap(({ local, cursor }) => (local ? [] : [required(cursor)]))
      .map(({ place, trimmed }) => ({ clock: log.unfold(place.clock), trimmed: log.unfold(trimmed) }));
    const newcomers = [undefined, [run.world.random.pick(CHANNELS)]].map((channels) => {
      const interest = new Interest({ channels });
      const mirror = new Mirror(this.#subject(false), `new ${channels ?? "*"}`, interest);
      return { token: undefined, interest, mirror, disaster: backup.disaster };
    });
    this.#readers = [...this.#adopt(backup.readers), ...this.#adopt(newcomers, true)];
  }

  get #db() {
    const latest = this.#run.world.catalog.databases.get(this.#begun.name);
    return latest?.uuid === this.#begun.uuid ? latest : this.#begun;
  }

  /**
   * What the checks that were written for the original need to know.
   * @param {boolean} disaster
   * @returns {Subject}
   */
  #subject(disaster) {
    const { world, oracle } = this.#run;
    const { writers } = this.#backup;
    return { world, oracle, db: this.#db, writers, faults: { disaster: disaster || this.#backup.disaster } };
  }

  /**
   * @param {readonly SavedReader[]} readers
   * @returns {Resumed[]}
   */
  #adopt(readers, withoutTokens = false) {
    const identity = tokenIdentity(this.#backup.head.uuid);
    return readers
      .filter(({ token }) => withoutTokens || token?.identity === identity)
      .filter(({ interest }) => interest.optionsFor(this.#begun.q))
      .map((saved) => ({ ...saved, mirror: saved.mirror.copyFor(this.#subject(saved.disaster)) }));
  }

  /** Reads a page for each reader from up to the backup, the moment that the database is served, and amid any faults. */
  async resumeReaders() {
    const { faults } = this.#run;
    const readers = faults.disaster ? [] : this.#readers.filter((reader) => !this.#isLater(reader));
    await Promise.all(readers.map((reader) => this.#page(reader, () => faults.disaster)));
  }

  /** The faults must have healed. */
  async check() {
    const run = this.#run;
    if (this.#hasRetention)
      await this.#ask("retention", (s) => s.databases.configure(this.#db, { retentionSeconds: 0 }));
    await run.repair(true);
    const subject = this.#subject(false);
    const truth = finalState(subject);
    checkCopiesKeepTheSame(subject);
    checkCounts(await run.requestUntilAnswered("info", ({ inspector }) => inspector.info(this.#db)), truth);
    for (const [id, leaves] of truth) this.#checkDocument(id, leaves);
    await this.#checkLocalDocuments();
    const latest = this.#adopt(run.readers.map((reader) => reader.save()));
    for (const reader of [...this.#readers, ...latest]) await this.#checkReader(reader, truth);
    for (const consumer of this.#backup.consumers) await this.#checkConsumer(consumer, truth);
  }

  get #hasRetention() {
    return !!this.#backup.head.settings.retentionSeconds;
  }

  /**
   * How far the original had trimmed, or the restored database's own retention has since.
   * @param {number} range
   */
  #trimmed(range) {
    const { world, oracle } = this.#run;
    const nodes = this.#hasRetention ? [...world.nodes.values()] : [];
    return nodes.reduce(
      (clock, node) => join(clock, oracle.copyOn(node, this.#db, range)?.trimmed ?? {}),
      this.#ends[range].trimmed,
    );
  }

  /**
   * @param {string} id
   * @param {readonly Leaf[]} leaves
   */
  #checkDocument(id, leaves) {
    const { world, oracle } = this.#run;
    const db = this.#db;
    const range = rangeOf(id, db.q);
    const written = (oracle.entries.get(id) ?? []).filter(({ position }) =>
      covers(this.#ends[range].clock, ...position),
    );
    for (const { rev, body, attachments } of leaves) {
      if (!written.some((entry) => entry.leaves.some((leaf) => leaf.rev === rev && leaf.body === body)))
        throw new Violation("a restore holds what its backup does not cover", `${id} ${rev}`);
      for (const node of db.placement[range].map((name) => world.node(name))) {
        const keys = new CopyKeys(required(oracle.copyOn(node, db, range)).slot);
        if (attachments.some(({ blob }) => hash("sha256", node.disk.get(keys.blobChunk(blob, 0)) ?? "") !== blob))
          throw new Violation("a restore lacks an attachment", `${id} ${rev} on ${node.name}`);
      }
    }
    if (this.#backup.disaster) return;
    const trimmed = this.#trimmed(range);
    const heads = written.filter(
      (entry) => !written.some((other) => oracle.log.implies(other.position, entry.position)),
    );
    if (leaves[0]?.deleted === false && heads.every(({ row }) => row.deleted))
      throw new Violation("a restore brought a deleted document back", id);
    const purged = oracle.entries.get(id)?.filter(({ position, row }) => row.deleted && covers(trimmed, ...position));
    const kept = [...leaves, ...(purged ?? []).flatMap((entry) => entry.leaves)];
    /** @param {{ rev: string }} write */
    const isMissing = ({ rev }) => !kept.some((leaf) => isOnPath(leaf, rev));
    const skipped = written.flatMap((entry) => entry.leaves).find(isMissing);
    if (skipped) throw new Violation("a restore lacks what its backup covers", `${id} ${skipped.rev}`);
    const lost = this.#backup.acknowledged.find((write) => write.id === id && isMissing(write));
    if (lost) this.#run.report("a restore lacks a 201 from before its backup", `${id} ${lost.rev}`);
  }

  async #checkLocalDocuments() {
    const run = this.#run;
    const { localIds, disaster } = this.#backup;
    // A repair does not wait for the local logs, so two lost disks in a row may take a `_local` document with them.
    if (disaster || run.faults.disksLost > 1 || localIds.length === 0) return;
    const trees = await run.requestUntilAnswered("read", ({ documents }) => documents.read(this.#db, localIds));
    const lost = localIds.find((_, index) => trees[index].length === 0);
    if (lost) run.report("a restore lacks a _local document from before its backup", lost);
  }

  /**
   * The reader's place in each of the restored ranges that it reads.
   * @param {Resumed} reader
   */
  #places({ token, interest }) {
    const { q } = this.#begun;
    return placesOf(token).flatMap((at) =>
      [...Array(q).keys()]
        .map((range) => ({ place: at.place, range, q }))
        .filter((slice) => overlaps(at, slice) && interest.hasRange(slice)),
    );
  }

  /**
   * Whether the reader's token names anything that the backup does not cover, or is from after a later split.
   * @param {Resumed} reader
   */
  #isLater(reader) {
    // The restored database merges any concurrent heads, so its own tokens can lie beyond the backup too.
    if (reader.token?.identity === tokenIdentity(this.#begun.uuid)) return false;
    if (reader.token && this.#begun.q % reader.token.ranges.length !== 0) return true;
    return this.#places(reader).some(
      ({ place, range }) => ![place.clock, place.end, place.start].every((c) => includes(this.#ends[range].clock, c)),
    );
  }

  /** @param {{ place: Place, range: number }} at */
  #isBeforeTrim({ place, range }) {
    const { log } = this.#run.oracle;
    return !includes(join(log.unfold(place.clock), log.unfold(place.start)), this.#trimmed(range));
  }

  /**
   * @param {Resumed} reader
   * @param {Truth} truth
   */
  async #checkReader(reader, truth) {
    for (let requests = 0; !reader.outcome; requests++) {
      if (requests > REQUESTS_MAX) throw new Violation("a restored feed never ends");
      await this.#page(reader, () => false);
    }
    this.#run.count(`readers of a restore that ${reader.outcome === "ended" ? "ended" : `were ${reader.outcome}`}`);
    if (reader.outcome === "ended" && !reader.disaster && !this.#backup.disaster) reader.mirror.checkFinal(truth);
  }

  /**
   * @param {Resumed} reader
   * @param {() => boolean} mayHaveLost Whether a disaster may have struck the restored database itself.
   */
  #page(reader, mayHaveLost) {
    const run = this.#run;
    const { random } = run.world;
    const { since } = reader.interest;
    const asked = reader.interest.optionsFor(this.#begun.q);
    const isLater = this.#isLater(reader);
    const limit = random.pick([1, 3, 100]);
    const options = { ...VIEW, ...asked, limit, live: false, seqInterval: 1, durableOnly: random.chance(0.5) };
    const token = JSON.stringify(reader.token?.ranges.map(({ place }) => place));
    /** @type {Call<void>} */
    const read = async ({ databases, feeds }, life) => {
      const db = await databases.get(this.#begun.name);
      let feed;
      try {
        feed = await life.call(feeds.open(db, { ...options, since: reader.token ?? since }));
        /** @type {string[]} */
        const rows = [];
        while (await life.call(feed.read((_, row) => rows.push(row))));
        if (mayHaveLost()) return;
        if (!!feed.rollback !== isLater)
          throw new Violation(
            isLater ? "a restore did not tell of a rollback" : "a restore rolled a reader back",
            token,
          );
        if (isLater) reader.outcome = "rolled back";
        else this.#take(reader, rows, feed.lastSeq());
        if (!isLater && feed.pending() === 0 && !this.#isBehind(reader)) reader.outcome = "ended";
      } catch (error) {
        if (!hasCode(error, "since_trimmed")) throw error;
        if (!isLater && !mayHaveLost() && !this.#places(reader).some((at) => this.#isBeforeTrim(at)))
          throw new Violation("a needless 410 after a restore", token);
        reader.outcome = "trimmed";
      } finally {
        feed?.close();
      }
    };
    const label = `read ${this.#begun.name} with ${JSON.stringify(reader.interest)} from ${token}`;
    return run.request(label, read, { mayFail: true, live: true });
  }

  /** @param {Resumed} reader */
  #isBehind(reader) {
    const { log } = this.#run.oracle;
    return this.#places(reader).some(({ place, range }) => !includes(log.unfold(place.clock), this.#ends[range].clock));
  }

  /**
   * @param {Resumed} reader
   * @param {string[]} rows
   * @param {string} lastSeq
   */
  #take(reader, rows, lastSeq) {
    const { world, oracle } = this.#run;
    /** @param {string} seq */
    const moveTo = (seq) => {
      reader.token = decodeToken(seq);
      for (const at of this.#places(reader))
        if (isZero(at.place.end)) reader.mirror.checkConsistent(at, oracle.log.unfold(at.place.clock));
    };
    for (const row of rows) {
      world.note(`  the restored feed gives ${row}`);
      reader.mirror.take(row);
      moveTo(/** @type {FeedRow} */ (JSON.parse(row)).seq);
    }
    moveTo(lastSeq);
  }

  /**
   * The sink as it was at the backup, with the rows that the restored consumer gives, must equal the database.
   * @param {SavedConsumer} saved
   * @param {Truth} truth
   */
  async #checkConsumer(saved, truth) {
    const run = this.#run;
    const { name, id, fences } = saved;
    const { head, disaster } = this.#backup;
    if (disaster) return;
    const rows = new Map(saved.rows);
    const request = { limit: 100, waitMs: 0, signal: new AbortController().signal, authorize: async () => {} };
    try {
      await this.#ask("retry", ({ consumers }) => consumers.retry(this.#db, name, undefined));
      for (let takes = 0; ; takes++) {
        if (takes > REQUESTS_MAX) throw new Violation("a restored consumer never catches up", name);
        const batch = await this.#ask("take", ({ consumers }) => consumers.take(this.#db, name, request));
        if (batch) {
          if (fences.some(({ range, fence }) => overlaps(range, sliceOfBatch(batch.batch)) && fence >= batch.fence))
            run.report("a fence did not rise after a restore", name);
          for (const row of batch.rows.map(parseRow)) rows.set(row.id, { ...row, mayStay: false });
          await this.#ask("ack", ({ consumers }) => consumers.ack(this.#db, name, batch.batch, []));
        } else {
          const status = await this.#ask("describe", ({ consumers }) => consumers.describe(this.#db, name));
          if (status.pending === 0 && status.leased === 0 && !status.halted) break;
          await run.world.scheduler.sleep(300);
        }
      }
    } catch (error) {
      // A lease can run out before its ack when a clock is corrected.
      if (hasCode(error, "conflict") && run.shape.kinds.includes("skew")) return;
      if (!hasCode(error, "since_trimmed", "rolled_back")) throw error;
      const places = head.progress.filter(({ consumer }) => consumer === id);
      const isOld = places.some(({ checkpoint: { place }, range }) => this.#isBeforeTrim({ place, range }));
      if (hasCode(error, "rolled_back") ? this.#backup.isWhole : !isOld)
        run.report("a restore halted a consumer", error.message);
      return;
    }
    run.count("consumers that went on after a restore");
    for (const [doc, leaves] of truth) {
      const row = rows.get(doc);
      const wanted = saved.interest.channelsOf(leaves).length > 0 ? leaves[0].rev : undefined;
      const held = row?.isPresent ? row.rev : undefined;
      if (
        held === wanted ||
        (!wanted && (name === "selector" || (row?.mayStay && this.#backup.writers.mayHaveTrimmed)))
      )
        continue;
      run.report("a restored consumer's sink differs from the database", `${name} has ${doc}@${held}, not ${wanted}`);
    }
  }

  /**
   * Like `requestUntilAnswered`, for a call that may resolve to nothing.
   * @template T
   * @param {string} label
   * @param {Call<T>} call
   */
  async #ask(label, call) {
    const { answer } = await this.#run.requestUntilAnswered(`${this.#begun.name}: ${label}`, async (service, life) => ({
      answer: await call(service, life),
    }));
    return answer;
  }
}
