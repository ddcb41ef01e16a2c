// One simulated run. It starts a cluster, takes random steps by clients and faults, heals everything, and then checks
// the final state. The same seed always gives the same run.
import { decodeToken, isLaterRecord, rangeOf, tokenIdentity } from "@shardfeed/core";
import { NODE_KEYS } from "../../packages/node/dist/storage/keys.js";
import { Backups } from "./backups.js";
import { checkBookkeeping } from "./bookkeeping.js";
import { Consumer, FILTER_NAMES } from "./consumer.js";
import { hasCode, required, Violation } from "./errors.js";
import { Faults } from "./faults.js";
import {
  checkCopiesKeepTheSame,
  checkCounts,
  checkDropped,
  checkFailoverLogs,
  checkNothingLost,
  describeCopies,
  finalState,
  hasConverged,
} from "./final-checks.js";
import { CHANNELS, Interest } from "./interest.js";
import { Members } from "./members.js";
import { Operator } from "./operator.js";
import { Oracle } from "./oracle.js";
import { Reader } from "./reader.js";
import { Records } from "./records.js";
import { checkLocalDocuments, checkNothingLeft, checkOnMajority, checkPassed } from "./reshard-checks.js";
import { Reshards } from "./reshards.js";
import { Retention } from "./retention.js";
import { chooseShape } from "./shape.js";
import { Trials } from "./trials.js";
import { Verification } from "./verification.js";
import { World } from "./world.js";
import { Writers } from "./writers.js";

/** @import { DatabaseRecord, Token } from "@shardfeed/core" */
/** @import { Call, Choice, Context, RequestOptions } from "./context.js" */
/** @import { Kind } from "./shape.js" */

const NAME = "db";
const STEPS = 75;
const CONVERGE_TIMEOUT_MS = 20_000;
const PAGES_MAX = 300;

/**
 * Runs one seed.
 * @param {number} seed
 * @param {object} [options]
 * @param {(line: string) => void} [options.print] Is given a line for each thing that happens.
 * @param {Kind[]} [options.kinds] Replaces the seed's own mix of faults.
 * @param {Kind[]} [options.added] Adds to that mix.
 */
export async function simulate(seed, { print, kinds, added } = {}) {
  const run = new Run(new World(seed, print), kinds, added);
  const { world } = run;
  let finished = false;
  void world.spawn(run.play()).then(() => {
    finished = true;
  });
  await world.spawn(world.scheduler.runUntil(() => finished || world.failure));
  const failures = [...world.violations.values(), ...(world.failure ? [world.failure] : [])];
  return { failures, fingerprint: world.fingerprint, checksum: world.checksum, counts: run.counts, peaks: run.peaks };
}

/** @implements {Context} */
class Run {
  oracle = new Oracle();
  /** How often each kind of event has happened. @type {Record<string, number>} */
  counts = {};
  /** The highest value that each measure has had. @type {Record<string, number>} */
  peaks = {};
  /** @type {DatabaseRecord[]} */
  dropped = [];
  recreating = false;
  /** Those of the present database. @type {Consumer[]} */
  consumers = [];
  /** @type {DatabaseRecord | undefined} */
  #db;
  /** @type {Writers | undefined} */
  #writers;
  /** @type {Set<Promise<unknown>>} */
  #tasks = new Set();

  /**
   * @param {World} world
   * @param {Kind[]} [kinds]
   * @param {Kind[]} [added]
   */
  constructor(world, kinds, added) {
    this.world = world;
    this.shape = chooseShape(world.seed, world.random, kinds, added);
    this.trials = new Trials(this, STEPS);
    this.retention = new Retention(this);
    this.oracle.onTrimmed = (trimmed) => this.retention.checkTrimmed(trimmed);
    this.faults = new Faults(this);
    this.operator = new Operator(this);
    this.records = new Records(this);
    this.reshards = new Reshards(this);
    this.backups = new Backups(this);
    /** @type {Reader[]} */
    this.readers = ["r1", "r2", "r3"].map((name) => new Reader(this, name));
    this.members = new Members(this);
    world.onWritten = (node, changes) => {
      try {
        this.oracle.observe(node, changes);
        const deletesCopy = () => [...changes].some(([key, value]) => !value && key.startsWith(NODE_KEYS.copy));
        if (this.#writers && this.shape.qMax && deletesCopy()) checkOnMajority(this, this.writers.acknowledged);
      } catch (error) {
        world.failure ??= error instanceof Error ? error : new Error(String(error));
      }
    };
    world.onRecord = (db) => this.#onRecord(db);
  }

  /** @param {DatabaseRecord} db */
  #onRecord(db) {
    if (db.name !== NAME) return;
    this.records.add(db);
    if (!this.#db || !this.#writers || !this.shape.qMax || !this.isCurrent(db)) return;
    this.reshards.onRecord(this.#db, db);
    checkOnMajority(this, this.writers.acknowledged);
  }

  /** The database's latest record. */
  get db() {
    const { databases, serverUuid } = this.world.catalog;
    const latest = databases.get(NAME);
    // A record that no node had been told of is lost with the catalog, and the one before it then counts again.
    if (latest && latest.uuid === this.#db?.uuid && (isLaterRecord(latest, this.#db) || serverUuid)) {
      if (latest.q === this.#db.q && `${latest.placement}` !== `${this.#db.placement}`) this.count("moves");
      if (latest.laterMoves && !this.#db.laterMoves) this.count("moves begun beside a stalled one");
      this.#db = latest;
    }
    return required(this.#db);
  }

  get writers() {
    return required(this.#writers);
  }

  /**
   * False for a database that has since been deleted and created again.
   * @param {DatabaseRecord | undefined} db
   */
  isCurrent(db) {
    return db?.uuid === this.#db?.uuid;
  }

  /** @param {string} name */
  count(name) {
    this.counts[name] = (this.counts[name] ?? 0) + 1;
  }

  /**
   * @param {string} name
   * @param {number} value
   */
  peak(name, value) {
    this.peaks[name] = Math.max(this.peaks[name] ?? 0, value);
  }

  /**
   * Fails the run but lets it go on.
   * @param {string} check
   * @param {string} [detail]
   */
  report(check, detail) {
    const { current } = this.trials;
    this.world.report(new Violation(current ? `with ${current}, ${check}` : check, detail));
  }

  /**
   * @param {Token} token
   * @param {DatabaseRecord} db
   */
  isTokenFor(token, db) {
    return token.identity === tokenIdentity(db.uuid);
  }

  /**
   * Calls a coordinator. Resolves to undefined if it is unavailable, which is a violation unless a fault excuses it.
   * @template T
   * @param {string} label
   * @param {Call<T>} call
   * @param {RequestOptions} [options]
   */
  async request(label, call, { mayFail = false, live = false, via } = {}) {
    const { world, recreating } = this;
    // The first request is the one that creates the database.
    const db = this.#db && this.db;
    const { name, life, service } = via ?? world.random.pick(world.coordinators);
    if (!service) return undefined;
    const begunAt = world.scheduler.now;
    world.note(`${label} (${name})`);
    const { stallMsMax } = this.trials;
    const stalled = () => this.report(`a request stalled for over ${stallMsMax} ms`, label);
    const cancel = stallMsMax && !live ? world.scheduler.after(stallMsMax, stalled) : undefined;
    try {
      return await life.call(call(service, life));
    } catch (error) {
      if (!hasCode(error, "died", "service_unavailable", "not_found")) throw error;
      world.note(`  ${label} fails: ${error.message}`);
      this.count("failed requests");
      const excused =
        mayFail || recreating || this.recreating || !this.isCurrent(db) || !this.faults.calmSince(begunAt);
      if (!excused) this.report("a request failed although a majority was up", error.message);
      return undefined;
    } finally {
      cancel?.();
    }
  }

  async play() {
    const { world, shape } = this;
    const { random, scheduler } = world;
    world.note(JSON.stringify(shape));
    await world.start(shape);
    await scheduler.sleep(600);
    await this.#create();
    const verification = new Verification(this);
    verification.start();

    this.reshards.isAiming = true;
    for (let step = 0; step < STEPS; step++) {
      await this.trials.playDue(step);
      await random.weighted([...this.#clientChoices(), ...this.faults.choices()])();
      this.members.step();
      await scheduler.sleep(
        random.next() *
          random.weighted([
            [10, 3],
            [8, 40],
            [2, 400],
            [0.3, 2500],
          ]),
      );
    }
    this.reshards.isAiming = false;
    await this.#finish();
    await verification.checkFinal();
  }

  /** @returns {Choice[]} */
  #clientChoices() {
    const { random, scheduler } = this.world;
    const { kinds } = this.shape;
    const reader = random.pick(this.readers.filter(({ busy }) => !busy));
    /** @param {() => Promise<unknown>} task */
    const start = (task) => () => this.start(task());
    const limit = random.pick([0, 1, 1, 2, 3, 5, Number.POSITIVE_INFINITY]);
    return [
      [30, start(() => this.writers.edit())],
      [reader ? 25 : 0, start(() => reader.page(limit, random.chance(0.2) ? 1 + random.below(3) : undefined))],
      [reader ? 2 : 0, start(() => reader.listen(scheduler.sleep(random.below(1500))))],
      [reader ? 2 : 0, () => reader.startAgain()],
      [kinds.includes("trim") ? 5 : 0, start(() => this.writers.trim())],
      [kinds.includes("recreate") && !this.recreating ? 1 : 0, start(() => this.#recreate())],
      [this.faults.unrepaired.size > 0 || kinds.includes("trim") ? 2 : 0, () => this.repair(false)],
      [kinds.includes("move") ? 4 : 0, start(() => this.operator.act())],
      [1, () => this.quietSpell()],
      ...this.backups.choices(),
      ...this.reshards.choices(),
      [kinds.includes("reshard") ? 2 : 0, start(() => this.writers.writeLocal())],
      ...this.consumers.flatMap(
        (consumer) =>
          /** @type {Choice[]} */ ([
            [36 / this.consumers.length, start(() => consumer.work())],
            [1.5, start(() => consumer.retry())],
            [0.4, start(() => consumer.start())],
          ]),
      ),
    ];
  }

  /**
   * Runs a client's task in the background.
   * @param {Promise<unknown>} task
   */
  start(task) {
    /** @type {Promise<unknown>} */
    const running = this.world.spawn(task).then(() => this.#tasks.delete(running));
    this.#tasks.add(running);
  }

  /** A flip starts clients of its own, so more may have begun by the time that the first have ended. */
  async untilIdle() {
    do await Promise.all(this.#tasks);
    while (this.shape.qMax && this.#tasks.size > 0);
  }

  /** Heals everything, and waits until no request is in progress and no fault has any after-effect. */
  async untilHealthy() {
    this.faults.healAll();
    await this.untilIdle();
    await this.repair(true);
    // The repair may have let a reshard come to its flip.
    if (this.#tasks.size > 0) await this.untilIdle().then(() => this.repair(true));
    await this.world.scheduler.sleep(this.faults.asideMs);
    await this.faults.untilCalm();
  }

  /** Lets the cluster become calm as it is, perhaps with some nodes down, and then reads and writes. */
  async quietSpell() {
    await this.world.scheduler.sleep(2700);
    for (const reader of this.readers) if (!reader.busy) this.start(reader.page(2));
    this.start(this.writers.edit());
    await this.untilIdle();
  }

  /**
   * @template T
   * @param {string} label
   * @param {Call<T | undefined>} call
   */
  async requestUntilAnswered(label, call) {
    for (let tries = 0; tries < 500; tries++) {
      const answer = await this.request(label, call, { mayFail: true });
      if (answer !== undefined) return answer;
      await this.world.scheduler.sleep(200);
    }
    throw new Violation("a lasting 503", label);
  }

  async #create() {
    const { q, n } = this.shape;
    /** @param {unknown} error */
    const ignoreExisting = (error) => (hasCode(error, "file_exists") ? undefined : Promise.reject(error));
    this.#db = await this.requestUntilAnswered("create", ({ databases }) =>
      databases
        .create(NAME, { q, n })
        .catch(ignoreExisting)
        .then(() => databases.get(NAME))
        // A stale catalog may still have the database that was deleted.
        .then((db) => (this.dropped.some(({ uuid }) => uuid === db.uuid) ? undefined : db)),
    );
    this.#writers = new Writers(this, this.db);
    if (this.shape.kinds.includes("consumers")) await this.#createConsumers();
    if (this.shape.kinds.includes("retention")) await this.retention.set(true);
  }

  async #createConsumers() {
    const { random } = this.world;
    const names = new Set([random.pick(FILTER_NAMES), random.pick(FILTER_NAMES)]);
    this.consumers = [...names].map((name) => new Consumer(this, name));
    for (const consumer of this.consumers) await consumer.start();
  }

  async #recreate() {
    const { db, faults, world } = this;
    // A coordinator can delete the database only once its catalog has it.
    if ((await this.request("look up", ({ databases }) => databases.get(NAME)))?.uuid !== db.uuid || this.recreating)
      return;
    this.recreating = true;
    faults.happened("the database is deleted and created again");
    // A coordinator with a stale catalog may answer 404 although the database still exists.
    const isKnown = () => world.catalog.databases.get(NAME)?.uuid === db.uuid;
    /** @param {unknown} error */
    const isGone = (error) => (hasCode(error, "not_found") ? !isKnown() || undefined : Promise.reject(error));
    await this.requestUntilAnswered("delete", ({ databases }) => databases.drop(NAME).then(() => true, isGone));
    this.dropped.push(db);
    await Promise.race([this.#create(), world.scheduler.sleep(3000).then(() => faults.healAll())]);
    while (this.isCurrent(db)) await world.scheduler.sleep(100);
    for (const node of world.nodes.values()) faults.unrepaired.add(node);
    faults.happened("the database exists again");
    this.recreating = false;
  }

  /**
   * Heals everything, and waits until the copies have converged.
   * @param {boolean} waitForCleanUp
   */
  async repair(waitForCleanUp) {
    const { faults, world } = this;
    faults.healAll();
    const deadline = world.scheduler.now + faults.asideMs + CONVERGE_TIMEOUT_MS;
    while (
      this.recreating ||
      this.backups.isRestoring ||
      faults.halfAlive.isStopping ||
      !this.operator.isDone ||
      !hasConverged(this, waitForCleanUp)
    ) {
      if (world.scheduler.now > deadline) throw new Violation("copies do not converge", describeCopies(this));
      await world.scheduler.sleep(100);
      await this.operator.supplyNode();
    }
    if (faults.unrepaired.size > 0) faults.happened("every node is repaired");
    faults.unrepaired.clear();
  }

  async #finish() {
    const { world } = this;
    const { scheduler, random } = world;
    this.faults.healAll();
    await this.untilIdle();
    await scheduler.sleep(this.faults.asideMs);
    if (this.shape.kinds.includes("backups")) await this.backups.untilIdle();
    // The last checks compare the disks with each other and with the feeds, so the disks must come to rest.
    if (this.retention.used) await this.retention.set(false);

    // One reader only listens from here on: it must come to the final state without asking.
    const [listener, ...pagers] = this.readers;
    let stop = () => {};
    /** @type {Promise<void>} */
    const stopped = new Promise((resolve) => {
      stop = resolve;
    });
    const listening = world.spawn(this.#retry(() => listener.listen(stopped)));
    const memberListening = world.spawn(this.#retry(() => this.members.listenToTheEnd(stopped)));
    await this.repair(true);
    await scheduler.sleep(1100);
    const lastIds = this.writers.oneIdPerRange;
    // A coordinator that has lost its catalog refuses at once, until it has reached a node.
    await this.#retry(async () => (await this.writers.edit(lastIds)) || scheduler.sleep(100).then(() => false));
    await this.repair(true);
    await scheduler.sleep(600);

    const truth = finalState(this);
    checkNothingLost(this, truth);
    listener.mirror.checkFinal(truth);
    stop();
    await listening;
    await memberListening;
    await this.members.checkFinal(truth, (attempt) => this.#retry(attempt));
    const newcomers = [undefined, ...CHANNELS].map(
      (name) => new Reader(this, `new ${name ?? "*"}`, new Interest({ channels: name ? [name] : undefined })),
    );
    for (const reader of [...pagers, ...newcomers]) {
      await this.#retry(() => reader.page(2 + random.below(8)));
      reader.mirror.checkFinal(truth);
      // A child that has no documents is never written to, and so keeps the positions that its parent had.
      const { ranges } = required(reader.token);
      const longest = Math.max(...lastIds.map((id) => Object.keys(ranges[rangeOf(id, this.db.q)].place.clock).length));
      if (longest > 1) throw new Violation("a token did not shrink", `${longest} positions`);
    }
    for (const consumer of this.consumers) await consumer.checkFinal(truth);
    const info = await this.requestUntilAnswered("info", ({ inspector }) => inspector.info(this.db));
    checkCounts(info, truth);
    checkPassed(this, decodeToken(info.updateSeq), new Interest());
    await checkLocalDocuments(this);
    checkCopiesKeepTheSame(this);
    if (this.shape.kinds.includes("backups")) await this.backups.checkFinal();
    for (const node of world.nodes.values()) checkBookkeeping(this, node);
    this.operator.check();
    checkFailoverLogs(this);
    checkDropped(this);
    if (this.shape.qMax) await checkNothingLeft(this);
  }

  /**
   * Repeats an attempt until it resolves to true. Undefined means that it failed, which may happen only twice.
   * @param {() => Promise<boolean | undefined>} attempt
   */
  async #retry(attempt) {
    for (let tries = 0, failures = 0; tries < PAGES_MAX; tries++) {
      const done = await attempt();
      if (done) return;
      if (done !== undefined) continue;
      if (++failures > 2) throw new Violation("a lasting 503");
      await this.world.scheduler.sleep(1500);
    }
    throw new Violation("a feed never ends");
  }
}
