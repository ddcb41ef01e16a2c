// One consumer of one database: its workers, its administrator, and the checks of what they are given.
import { hasCode, required, Violation } from "./errors.js";
import { Interest } from "./interest.js";
import { overlaps, sliceOfBatch } from "./lineage.js";
import { parseRow, Sink } from "./sink.js";

/** @import { ConsumerSettings, DatabaseRecord } from "@shardfeed/core" */
/** @import { BackupHead } from "@shardfeed/wire" */
/** @import { Call, Context, SavedConsumer } from "./context.js" */
/** @import { Truth } from "./final-checks.js" */
/** @import { Slice } from "./lineage.js" */
/** @import { SinkRow } from "./sink.js" */

/**
 * A batch as its worker knows it. Nobody else may be given its range before `heldUntil`.
 * @typedef {object} Batch
 * @property {string} name
 * @property {Slice} range
 * @property {number} fence
 * @property {SinkRow[]} rows
 * @property {Sink} sink
 * @property {number} takenAt
 * @property {number} heldUntil
 */

/** Longer than any run. */
const LONG_HOLD_MS = 3600_000;
const SHORT_HOLD_MS = 1500;
/** Coordinators estimate the cluster's time from messages, so they may disagree a little on when a lease ends. */
const CLOCK_ERROR_MS = 100;
const DRAIN_TAKES_MAX = 300;
const FILTERS = {
  plain: {},
  channel: { channels: ["a"] },
  selector: { selector: JSON.stringify({ channels: { $elemMatch: { $eq: "a" } } }) },
};

/** @typedef {keyof typeof FILTERS} FilterName */

export const FILTER_NAMES = /** @type {FilterName[]} */ (Object.keys(FILTERS));

export class Consumer {
  #run;
  #db;
  #name;
  /** @type {ConsumerSettings} */
  #settings;
  /** Workers give back any batch that has this document. @type {string | undefined} */
  #poison;
  /** By the consumer's id and epoch, since a reset to 0 fills a new sink. @type {Map<string, Sink>} */
  #sinks = new Map();
  /** @type {Batch[]} */
  #batches = [];
  /** Whether every trim that may still take effect has known where the consumer is. */
  #isHolding = false;
  #isHalted = false;
  #isStarting = false;

  /**
   * @param {Context} run
   * @param {FilterName} name
   */
  constructor(run, name) {
    const { random } = run.world;
    this.#run = run;
    this.#db = run.db;
    this.#name = name;
    this.#poison = random.chance(0.5) ? random.pick(run.writers.ids) : undefined;
    this.#settings = {
      ...FILTERS[name],
      includeDocs: random.chance(0.5),
      leaseMs: random.pick([300, 1000]),
      maxAttempts: random.pick([1, 2, 3]),
      holdMs: random.chance(0.75) ? LONG_HOLD_MS : SHORT_HOLD_MS,
    };
  }

  /** The consumer as the catalog truly has it. It is missing if it was lost with the catalog. */
  get #definition() {
    const db = this.#run.world.catalog.databases.get(this.#db.name);
    return db?.uuid === this.#db.uuid ? db.settings.consumers?.find(({ name }) => name === this.#name) : undefined;
  }

  /** Whether no trim may overtake the consumer. A clock that is a day ahead rightly ends a hold. */
  get #isProtected() {
    const { faults, shape } = this.#run;
    return (
      this.#isHolding && this.#settings.holdMs === LONG_HOLD_MS && !faults.disaster && !shape.kinds.includes("skew")
    );
  }

  /** Creates the consumer at the start of the feed or, if it exists, resets it to there. */
  async start() {
    if (this.#isStarting) return;
    const { world, writers, retention } = this.#run;
    const exists = this.#definition !== undefined;
    const begunAt = world.scheduler.now;
    this.#isStarting = true;
    this.#isHolding = false;
    const isDone = await this.#request(exists ? "reset" : "create", async ({ consumers }, db) => {
      if (exists) await consumers.reset(db, this.#name, "zero", false);
      else await consumers.put(db, this.#name, this.#settings, "zero");
      return true;
    });
    this.#isStarting = false;
    if (!isDone) return;
    if (exists) this.#run.count("consumer resets");
    this.#isHalted = false;
    this.#isHolding =
      !retention.used &&
      writers.trims.every(({ succeededAt }) => succeededAt < begunAt) &&
      !world.coordinators.some(({ view }) => view?.isBehind);
  }

  async retry() {
    const retried = await this.#request("retry", ({ consumers }, db) => consumers.retry(db, this.#name, undefined));
    if (retried) this.#run.count("retries of parked rows");
  }

  /** One worker's turn. It takes a batch, and handles it well or badly. */
  async work() {
    const { random, scheduler } = this.#run.world;
    if (this.#isHalted || !this.#definition) return this.start();
    const { leaseMs } = this.#settings;
    const batch = await this.#take(random.pick([1, 2, 5, 100]), random.pick([0, 0, 200, 1500]));
    if (!batch) return;
    await scheduler.sleep(random.next() * 20);
    /** @type {[weight: number, action: () => Promise<unknown>][]} */
    const actions = [
      [6, () => this.#handle(batch)],
      [4, () => this.#handleAndTake(batch)],
      [2, () => this.#handle(batch, random.pick(batch.rows).id)],
      [2, () => scheduler.sleep(leaseMs * (1 + 2 * random.next())).then(() => this.#handle(batch))],
      [1, () => this.#extend(batch).then(() => this.#handle(batch))],
      [1, () => this.#release(batch, undefined)],
      // The worker dies, before or after it has written to the sink.
      [1, async () => this.#write(batch, random.chance(0.5) ? batch.rows : [])],
    ];
    await random.weighted(actions)();
  }

  /** Works without mistakes until the consumer has nothing left. The cluster must be healthy. */
  async drain() {
    const { scheduler } = this.#run.world;
    for (let takes = 0; takes < DRAIN_TAKES_MAX; takes++) {
      if (this.#isHalted || !this.#definition) await this.start();
      const batch = await this.#take(100, 0);
      if (batch) {
        await this.#handle(batch);
        continue;
      }
      const status = await this.#request("describe", ({ consumers }, db) => consumers.describe(db, this.#name));
      if (status?.pending === 0 && status.leased === 0 && !status.halted && batch === null) return;
      await scheduler.sleep(300);
    }
    throw new Violation("a consumer never catches up", this.#name);
  }

  /**
   * The sink must equal the database apart from what is parked, and wholly once that has been retried.
   * @param {Truth} truth
   */
  async checkFinal(truth) {
    const { faults, shape } = this.#run;
    // After a disaster the sink may have rows that are lost and were never acked, of which nobody can be told. A lease
    // that was granted by a wrong clock may last for a day.
    if (faults.disaster || shape.kinds.includes("skew")) this.#isHalted = true;
    await this.drain();
    const parked = await this.#parked();
    if (parked.length > 0) this.#run.count("consumers that end with parked rows");
    this.#compare(truth, parked);
    if (parked.length === 0) return;
    this.#poison = undefined;
    await this.#run.requestUntilAnswered("retry", ({ consumers }) =>
      consumers.retry(this.#run.db, this.#name, undefined),
    );
    await this.drain();
    this.#compare(truth, []);
  }

  /**
   * What the workers have done by the time that a backup has read its head.
   * @param {BackupHead} head
   * @param {number} begunAt When the head was asked for.
   * @returns {SavedConsumer | undefined}
   */
  save({ uuid, settings }, begunAt) {
    const saved = settings.consumers?.find(({ name }) => name === this.#name);
    if (!saved || uuid !== this.#db.uuid) return undefined;
    const sink = this.#sink(`${saved.id}/${saved.epoch}`);
    const rows = new Map([...sink.rows].map(([id, row]) => [id, { ...row, mayStay: !sink.isAcked(row) }]));
    const taken = this.#batches.filter((batch) => batch.sink === sink && batch.takenAt < begunAt);
    const fences = taken.map(({ range, fence }) => ({ range, fence }));
    return { name: this.#name, id: saved.id, interest: this.#interest, rows, fences };
  }

  get #interest() {
    return new Interest({ channels: this.#name === "plain" ? undefined : ["a"] });
  }

  async #parked() {
    const run = this.#run;
    const rows = await run.requestUntilAnswered("parked", ({ consumers }) => consumers.parked(run.db, this.#name));
    return rows.map(({ id }) => id);
  }

  /**
   * @param {Truth} truth
   * @param {string[]} parked
   */
  #compare(truth, parked) {
    const { id: consumerId, epoch } = required(this.#definition);
    const sink = this.#sink(`${consumerId}/${epoch}`);
    const interest = this.#interest;
    for (const [id, leaves] of truth) {
      const row = sink.rows.get(id);
      const wanted = interest.channelsOf(leaves).length > 0 ? leaves[0].rev : undefined;
      const held = row?.isPresent ? row.rev : undefined;
      // A selector's feed does not say when a document stops matching.
      if (held === wanted || parked.includes(id) || (!wanted && this.#name === "selector")) continue;
      // A consumer that has acked nothing has no position, so a trim that passes it leaves no gap to report.
      if (row && !wanted && !sink.isAcked(row) && !this.#isProtected && this.#run.writers.mayHaveTrimmed) continue;
      this.#run.report("a consumer's sink differs from the database", `${this.#name} has ${id}@${held}, not ${wanted}`);
    }
  }

  /** @param {string} key */
  #sink(key) {
    if (!this.#sinks.has(key)) this.#sinks.set(key, new Sink(this.#run.oracle));
    return required(this.#sinks.get(key));
  }

  /**
   * Resolves to null if there are no rows, and to undefined if the request fails.
   * @param {number} limit
   * @param {number} waitMs
   * @param {string} [ack]
   * @returns {Promise<Batch | null | undefined>}
   */
  async #take(limit, waitMs, ack) {
    const run = this.#run;
    const { scheduler } = run.world;
    const begunAt = scheduler.now;
    const request = { limit, waitMs, ack, signal: new AbortController().signal, authorize: async () => {} };
    const taken = await this.#request(`take ${limit} within ${waitMs} ms`, ({ consumers }, db) =>
      consumers.take(db, this.#name, request).then(
        (batch) => batch ?? null,
        (error) => this.#halt(error),
      ),
    );
    if (!taken) return taken;
    const { batch: name, fence, leaseMs } = taken;
    const range = sliceOfBatch(name);
    const rows = taken.rows.map(parseRow);
    const sink = this.#sink(required(run.oracle.leases.get(required(name.split("-").at(-1)))));
    const batch = { name, range, fence, rows, sink, takenAt: scheduler.now, heldUntil: begunAt + leaseMs };
    run.world.note(`  ${this.#name} gives ${name}, fence ${fence}: ${rows.map((r) => `${r.id}@${r.rev.slice(0, 6)}`)}`);
    run.count("batches");
    this.#check(batch, begunAt);
    this.#batches.push(batch);
    return batch;
  }

  /** @param {unknown} error */
  #halt(error) {
    const run = this.#run;
    if (!hasCode(error, "since_trimmed", "rolled_back")) throw error;
    run.world.note(`  ${this.#name} is halted: ${error.message}`);
    run.count("halted consumers");
    this.#isHalted = true;
    if (hasCode(error, "rolled_back")) {
      if (!run.faults.disaster) run.report("a consumer was rolled back without a cause", this.#name);
    } else if (this.#isProtected) run.report("a trim overtook a consumer that holds it back", this.#name);
    return undefined;
  }

  /**
   * @param {Batch} batch
   * @param {number} begunAt When its take was sent.
   */
  #check({ name, range, fence, rows, sink, takenAt }, begunAt) {
    const run = this.#run;
    const { faults, shape } = run;
    if (faults.disaster) return;
    const isSkewed = shape.kinds.includes("skew");
    for (const other of this.#batches.filter((each) => overlaps(each.range, range))) {
      const detail = `${this.#name} gave ${name} after ${other.name}`;
      if (other.takenAt < begunAt && other.fence >= fence) run.report("a fence did not rise", detail);
      const isHeld = other.sink === sink && takenAt < other.heldUntil - CLOCK_ERROR_MS;
      if (isHeld && !isSkewed && faults.calmSince(Math.min(begunAt, other.takenAt)))
        run.report("a range has two batches out", detail);
    }
    const late = rows.find((row) => sink.hasAckedLater(row, begunAt));
    if (late) run.report("a consumer's rows are out of order", `${this.#name} gave ${late.id}@${late.rev}`);
  }

  /**
   * @param {Batch} batch
   * @param {readonly SinkRow[]} rows
   */
  #write({ sink, fence }, rows) {
    for (const row of rows) if (!sink.write(row, fence)) this.#run.count("rows refused by a fence");
  }

  /**
   * @param {Batch} batch
   * @param {string} [failedId] A document that the worker cannot handle, and says so in its ack.
   */
  async #handle(batch, failedId) {
    const { name, rows, sink } = batch;
    if (rows.some(({ id }) => id === this.#poison)) return this.#release(batch, "poison");
    const handled = rows.filter(({ id }) => id !== failedId);
    const failed = failedId ? [{ id: failedId, reason: "failed" }] : [];
    this.#write(batch, handled);
    batch.heldUntil = 0;
    const isAcked = await this.#request(`ack ${name}${failedId ? ` without ${failedId}` : ""}`, ({ consumers }, db) =>
      consumers.ack(db, this.#name, name, failed).then(() => true),
    );
    if (isAcked) sink.acked(handled, this.#run.world.scheduler.now);
  }

  /**
   * Acks with the next take, so that one write may store both.
   * @param {Batch} batch
   */
  async #handleAndTake(batch) {
    const { random, scheduler } = this.#run.world;
    if (batch.rows.some(({ id }) => id === this.#poison)) return this.#handle(batch);
    this.#write(batch, batch.rows);
    batch.heldUntil = 0;
    const next = await this.#take(random.pick([1, 2, 100]), random.pick([0, 200]), batch.name);
    if (next !== undefined) batch.sink.acked(batch.rows, scheduler.now);
    if (next) await this.#handle(next);
  }

  /** @param {Batch} batch */
  #extend({ name }) {
    return this.#request(`extend ${name}`, ({ consumers }, db) => consumers.extend(db, this.#name, name));
  }

  /**
   * @param {Batch} batch
   * @param {string | undefined} failure
   */
  async #release(batch, failure) {
    batch.heldUntil = 0;
    await this.#request(`release ${batch.name} (${failure ?? "no failure"})`, ({ consumers }, db) =>
      consumers.release(db, this.#name, batch.name, failure),
    );
  }

  /**
   * Calls any coordinator, with the database as that one knows it. The progress is in a database with other copies than
   * ours, so a request may fail even while ours has a majority. `drain` shows that no failure lasts.
   * @template T
   * @param {string} label
   * @param {(service: Parameters<Call<T>>[0], db: DatabaseRecord) => Promise<T>} call
   */
  #request(label, call) {
    const run = this.#run;
    /** @type {Call<T | undefined>} */
    const send = async (service) => {
      const db = await service.databases.get(this.#db.name);
      if (db.uuid !== this.#db.uuid) return undefined;
      return call(service, db).catch((error) => {
        if (!hasCode(error, "conflict")) throw error;
        run.world.note(`  ${this.#name}: ${label} is refused`);
        run.count("lost batches");
        return undefined;
      });
    };
    return run.request(`${this.#name}: ${label}`, send, { mayFail: true, live: true });
  }
}
