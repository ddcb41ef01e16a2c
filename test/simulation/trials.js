// Trials of half-alive machines. A trial repairs the cluster, and then gives it one such machine and no other fault.
// The cluster counts as calm throughout, so nothing excuses a failed request, a 202, a second 201 for one parent
// revision, or a read or feed that lacks a write.
import { covers, rangeOf } from "@shardfeed/core";
import { required } from "./errors.js";
import { copiesOf, describeCopies, finalState } from "./final-checks.js";
import { PAUSE_MS, SKEWS_MS } from "./half-alive.js";
import { Interest } from "./interest.js";
import { NodeMachine } from "./machines.js";
import { Reader } from "./reader.js";
import { KEEP_MS } from "./retention.js";

/** @import { Clock } from "@shardfeed/core" */
/** @import { Context } from "./context.js" */
/** @import { CoordinatorMachine } from "./machines.js" */
/** @import { Kind } from "./shape.js" */

const STALL_MS_MAX = 3000;
const RESHARD_STALL_MS_MAX = 1000;
/** The share of the seeds with reshards that also give one to a healthy cluster. */
const RESHARD_TRIAL_ODDS = 0.6;
/** Longer than an owner keeps its branch open after it has received another copy's entries. */
const BRANCH_RENEWAL_MS = 1100;
const CUT_WRITES = 12;
/** The range may pass to a copy that both coordinators reach, and may pass back once. */
const CUT_BRANCHES_MAX = 3;
/**
 * A trim that began before the repair may take 20 s to time out. A clock that is a minute off would still exceed this.
 */
const TRIM_DELAY_MS_MAX = 30_000;
/**
 * The other processes must learn that a clock is right again, before the next fault lets its old value decide the
 * median.
 */
const CLOCK_SPREADS_MS = 5000;

export class Trials {
  /** The name of the trial in progress, which is added to the checks that fail during it. @type {string | undefined} */
  current;
  /** While this is set, no request but a live feed may take longer. @type {number | undefined} */
  stallMsMax;
  #run;
  #world;
  #planned;

  /**
   * Plans each trial that suits the seed for a random one of the run's steps.
   * @param {Context} run
   * @param {number} steps
   */
  constructor(run, steps) {
    this.#run = run;
    this.#world = run.world;
    const { n, kinds } = run.shape;
    // It takes three clocks to tell which is wrong. Two nodes and a coordinator have three, and are all connected.
    const skewed = kinds.includes("skew") && n >= 2;
    /** @type {{ kind: Kind, fits: boolean, name: string, nMin?: number, play: () => Promise<void> }[]} */
    const trials = [
      { kind: "stall", fits: n >= 3, nMin: 3, name: "one bad disk", play: () => this.#oneBadDisk() },
      { kind: "slow", fits: true, name: "all disks slow", play: () => this.#allDisksSlow() },
      { kind: "pause", fits: true, name: "a paused coordinator", play: () => this.#pausedCoordinator() },
      { kind: "cut", fits: n >= 3, nMin: 3, name: "coordinators that disagree", play: () => this.#disagreement() },
      {
        kind: "retention",
        fits: true,
        name: skewed ? "a skewed clock" : "retention",
        play: () => this.#expiry(skewed),
      },
      {
        kind: "reshard",
        fits: kinds.includes("reshard") && this.#world.random.chance(RESHARD_TRIAL_ODDS),
        name: "a reshard",
        play: () => this.#reshard(),
      },
    ];
    this.#planned = trials
      .filter(({ kind, fits }) => fits && kinds.includes(kind))
      .map((trial) => ({ ...trial, step: this.#world.random.below(steps) }));
  }

  /** @param {Kind} kind */
  isPlanned(kind) {
    return this.#planned.some((trial) => trial.kind === kind);
  }

  /** @param {number} step */
  async playDue(step) {
    const run = this.#run;
    for (const trial of this.#planned.filter((each) => each.step === step)) {
      if (!run.faults.disaster) await run.untilHealthy();
      // A reshard may have lowered `n` since the trial was planned.
      if (!run.faults.disaster && run.db.n >= (trial.nMin ?? 1)) {
        this.#world.note(`TRIAL ${trial.name}`);
        run.count(`trials of ${trial.name}`);
        // A range may change owners twice in a trial. That allows for more branches, but must not end the calm.
        run.faults.count += 2;
        this.current = trial.name;
        await trial.play();
        await run.untilIdle();
        this.current = undefined;
        run.faults.happened("the trial is over");
      }
      this.#planned = this.#planned.filter((each) => each !== trial);
    }
  }

  async #oneBadDisk() {
    const run = this.#run;
    const { writers } = run;
    const { random, scheduler } = this.#world;
    const raced = random.pick(writers.ids);
    const placement = run.db.placement[rangeOf(raced, run.db.q)];
    const node = this.#world.node(random.chance(0.7) ? placement[0] : random.pick(placement));
    const syncMs = random.pick([3000, 5000, Infinity, Infinity]);
    const before = finalState(run);
    this.stallMsMax = STALL_MS_MAX;
    // The document must exist first. Two creations name no parent, so they could not be recognised as rivals.
    await writers.edit([raced]);
    for (let tries = 0; tries < 5 && !writers.isLive(raced); tries++) await writers.edit([raced]);
    writers.reserved = raced;
    const update = writers.prepareRivalUpdates(raced);
    let winners = 0;
    const sendRival = async () => {
      // Earlier trims cannot excuse a second winner. Retention can, because it may trim the first one meanwhile.
      if ((await update()) && ++winners > 1 && !run.retention.used)
        run.report("two updates of one revision both got 201", raced);
    };
    await this.#clients(2, 5);
    this.#world.note(`the syncs of ${node.name} take ${syncMs} ms`);
    const heal = run.faults.halfAlive.slowSyncs([node], syncMs);
    // The longest stall outlasts the timeouts of requests, because a timeout may also give the range a new owner.
    const badMs = random.pick(syncMs === Infinity ? [4000, 26_000, 26_000] : [2000, 5000, 10_000]);
    // One update is sent before the range is likely to change hands, and its rival after.
    const firstMs = random.chance(0.4) ? random.below(1500) : badMs * (0.4 + 0.35 * random.next());
    scheduler.after(firstMs, () => run.start(sendRival()));
    await Promise.all([this.#clients(6, random.pick([100, 2000])), this.#clients(8, badMs), scheduler.sleep(badMs)]);
    run.start(sendRival());
    await scheduler.sleep(random.pick([1, 100, 3000]));
    writers.reserved = undefined;
    this.#world.note(`the disk of ${node.name} heals`);
    heal();
    await this.#clients(6, random.pick([100, 8000]));
    await run.untilIdle();
    this.stallMsMax = undefined;
    await run.repair(true);
    // No client of a trial replicates, so a new leaf can only come from two updates of one revision.
    for (const [id, leaves] of finalState(run)) {
      if (leaves.length > Math.max(1, required(before.get(id)).length))
        run.report("racing updates left a conflict", id);
    }
  }

  async #allDisksSlow() {
    const run = this.#run;
    const { random, upNodes } = this.#world;
    await this.#openBranches();
    const before = this.#branches();
    const syncMs = random.pick([800, 2000, 5000]);
    this.#world.note(`all syncs take ${syncMs} ms`);
    const heal = run.faults.halfAlive.slowSyncs(upNodes, syncMs);
    await this.#clients(14, 3 * syncMs);
    await run.untilIdle();
    heal();
    await run.repair(true);
    const added = this.#branches() - before;
    if (added > 0) run.report("a range opened new branches", `${added}`);
  }

  async #pausedCoordinator() {
    const { random, scheduler, coordinators } = this.#world;
    const { name, life } = random.pick(coordinators);
    await this.#clients(5, random.pick([1, 8]));
    this.#world.note(`${name} is paused`);
    life.freeze();
    await scheduler.sleep(PAUSE_MS);
    life.thaw();
  }

  async #disagreement() {
    const run = this.#run;
    const { random, network, coordinators } = this.#world;
    const id = random.pick(run.writers.ids);
    const [owner] = run.db.placement[rangeOf(id, run.db.q)];
    await this.#openBranches();
    const before = this.#branches();
    const { name } = random.pick(coordinators);
    network.cut(name, owner);
    run.faults.happened(`${name} is cut off from ${owner}`);
    await run.faults.untilCalm();
    for (let index = 0; index < CUT_WRITES; index++) await run.writers.edit([id], coordinators[index % 2]);
    const added = this.#branches() - before;
    if (added > CUT_BRANCHES_MAX) run.report("branches grow with writes", `${added} for ${CUT_WRITES}`);
    network.heal();
  }

  /** A reshard is no fault, so nothing may fail or stall, and no reader may be able to tell that there was one. */
  async #reshard() {
    const run = this.#run;
    const { random, scheduler } = this.#world;
    const resting = run.shape.kinds.includes("trim") ? await this.#leaveReadersBehindTrim() : [];
    const target = run.reshards.chooseTarget(0.85);
    const asked = { ...Interest.choose(random, run.db.q, 0), since: /** @type {const} */ ("zero") };
    const listener = new Reader(run, "listener", new Interest(asked, run.db.q));
    let stop = () => {};
    /** @type {Promise<void>} */
    const stopped = new Promise((resolve) => {
      stop = resolve;
    });
    const listening = this.#world.spawn(listener.listen(stopped));
    this.stallMsMax = RESHARD_STALL_MS_MAX;
    await Promise.all([run.reshards.ask(target), this.#clients(6, random.pick([50, 400]))]);
    await run.repair(false);
    await run.untilIdle();
    await run.writers.edit(run.writers.oneIdPerRange);
    for (const reader of resting) await reader.page(Infinity);
    this.stallMsMax = undefined;
    await run.repair(true);
    await scheduler.sleep(600);
    // Retention may overtake even a live feed, and changes the disks while they are read.
    if (!run.retention.used) listener.mirror.checkFinal(finalState(run));
    stop();
    if (!(await listening) && !run.retention.used) run.report("a live feed ended");
  }

  /** Returns a reader of a channel and one in the middle of a sync, which a trim has passed and need not harm. */
  async #leaveReadersBehindTrim() {
    const run = this.#run;
    const [quiet, syncing, ahead] = [["quiet"], undefined, undefined].map(
      (channels, index) => new Reader(run, `t${index + 1}`, new Interest({ channels })),
    );
    await quiet.page(Infinity);
    await syncing.page(1);
    await run.writers.createAndDelete();
    await ahead.page(Infinity);
    await run.writers.trim(ahead.token);
    return [quiet, syncing];
  }

  /** @param {boolean} skewed */
  async #expiry(skewed) {
    const run = this.#run;
    const world = this.#world;
    const { random, scheduler } = world;
    // The setting may have been lost with the catalog.
    if (!run.db.settings.retentionSeconds) await run.retention.set(true);
    const owner = world.node(run.db.placement[this.#someRange()][0]);
    const process = random.pick([owner, random.pick(world.coordinators), random.pick(world.processes)]);
    if (skewed) await this.#skew(process);
    await this.#clients(8, 2000);
    await run.untilIdle();
    if (random.chance(0.5)) process.skewMs = 0;
    for (const consumer of run.consumers) await consumer.drain();
    const written = run.db.placement.map((_, range) => required(copiesOf(run, range)[0]).applied);
    /** @type {(clock: Clock, range: number) => boolean} */
    const isTrimmed = (clock, range) => {
      // The clock of a split's child also covers its siblings' entries, and a trim ends at the last of its own.
      const own = [...run.oracle.entries]
        .flatMap(([id, entries]) => (rangeOf(id, written.length) === range ? entries : []))
        .filter(({ position }) => covers(clock, ...position));
      const isPast = (/** @type {Clock} */ trimmed) => own.every(({ position }) => covers(trimmed, ...position));
      return copiesOf(run, range).every((copy) => copy && isPast(copy.trimmed));
    };
    const deadline = scheduler.now + KEEP_MS + TRIM_DELAY_MS_MAX;
    while (!written.every(isTrimmed) && scheduler.now < deadline) await scheduler.sleep(1000);
    if (!written.every(isTrimmed)) run.report("retention stalled", describeCopies(run));
    process.skewMs = 0;
    if (skewed) await scheduler.sleep(CLOCK_SPREADS_MS);
  }

  /** @param {NodeMachine | CoordinatorMachine} process */
  async #skew(process) {
    const world = this.#world;
    const { faults } = this.#run;
    process.skewMs = world.random.pick(SKEWS_MS);
    world.note(`the clock of ${process.name} is off by ${process.skewMs} ms`);
    if (world.random.chance(0.6)) return;
    faults.happened(`${process.name} restarts with that clock`);
    if (process instanceof NodeMachine) world.startNode(process);
    else await world.startCoordinator(process);
    await faults.untilCalm();
  }

  /**
   * Starts `count` requests, spread over about `durationMs`. Many update a revision that they read earlier.
   * @param {number} count
   * @param {number} durationMs
   */
  async #clients(count, durationMs) {
    const run = this.#run;
    const { random, scheduler } = this.#world;
    for (let left = count; left > 0; left--) {
      const reader = random.pick(run.readers.filter(({ busy }) => !busy));
      /** @type {[weight: number, task: () => Promise<unknown>][]} */
      const tasks = [
        [3, () => run.writers.edit()],
        [4, () => run.writers.editWithoutReading()],
        [reader ? 3 : 0, () => reader.page(random.pick([2, Infinity, Infinity]))],
        [reader ? 0.5 : 0, () => reader.listen(scheduler.sleep(random.below(3000)))],
      ];
      run.start(random.weighted(tasks)());
      await scheduler.sleep((2 * random.next() * durationMs) / count);
    }
  }

  /** Writes to every range through every coordinator, until that opens no more branches. */
  async #openBranches() {
    const { writers } = this.#run;
    for (let round = 0; round < 5; round++) {
      const before = this.#branches();
      for (const coordinator of this.#world.coordinators) await writers.edit(writers.oneIdPerRange, coordinator);
      if (round > 0 && this.#branches() === before) return;
      await this.#world.scheduler.sleep(BRANCH_RENEWAL_MS);
    }
    this.#run.report("a healthy range keeps opening branches");
  }

  #branches() {
    return this.#run.oracle.branchesOf(this.#run.db);
  }

  /** A range that has documents. */
  #someRange() {
    return rangeOf(this.#world.random.pick(this.#run.writers.ids), this.#run.db.q);
  }
}
