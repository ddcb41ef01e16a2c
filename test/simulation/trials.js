// A trial repairs the cluster, and then gives it one half-alive machine and no other fault. The cluster counts as calm
// throughout, so nothing excuses a failed request, a 202, a second 201, or a read or feed that lacks a write.
import { includes, rangeOf } from "@shardfeed/core";
import { copiesOf, finalState } from "./final-checks.js";
import { PAUSE_MS, SKEWS_MS } from "./half-alive.js";
import { KEEP_MS } from "./retention.js";

const STALL_MS_MAX = 3000;
/** Longer than the time for which a branch stays open after another copy's entries. */
const BRANCH_SETTLES_MS = 1100;
const CUT_WRITES = 12;
/** The range may pass to a copy that both coordinators reach, and back once. */
const CUT_BRANCHES_MAX = 3;
/** A trim from before the repair may take 20 s to give up. A clock that is a minute off still misses this. */
const TRIM_DELAY_MS_MAX = 30_000;
/** The others must learn that a clock is right again before the next fault leaves it with a casting vote. */
const CLOCK_SPREADS_MS = 5000;

export class Trials {
  /** Names the trial under way, in the checks that fail during it. */
  current;
  /** While it is set, no request but a live feed may take longer. */
  stallMsMax;
  #run;
  #world;
  /** `{ kind, step, name, play }` */
  #planned;

  constructor(run, steps) {
    this.#run = run;
    this.#world = run.world;
    const { n, kinds } = run.shape;
    // Of two clocks, nobody can tell which is wrong. With two copies there are three processes, all connected.
    const skewed = kinds.includes("skew") && n >= 2;
    const trials = [
      { kind: "stall", fits: n >= 3, name: "one bad disk", play: () => this.#oneBadDisk() },
      { kind: "slow", fits: true, name: "all disks slow", play: () => this.#allDisksSlow() },
      { kind: "pause", fits: true, name: "a paused coordinator", play: () => this.#pausedCoordinator() },
      { kind: "cut", fits: n >= 3, name: "coordinators that disagree", play: () => this.#disagreement() },
      {
        kind: "retention",
        fits: true,
        name: skewed ? "a skewed clock" : "retention",
        play: () => this.#expiry(skewed),
      },
    ];
    this.#planned = trials
      .filter(({ kind, fits }) => fits && kinds.includes(kind))
      .map((trial) => ({ ...trial, step: this.#world.random.below(steps) }));
  }

  isToCome(kind) {
    return this.#planned.some((trial) => trial.kind === kind);
  }

  async playDue(step) {
    const run = this.#run;
    for (const trial of this.#planned.filter((each) => each.step === step)) {
      if (!run.faults.disaster) {
        await run.settle();
        this.#world.note(`TRIAL ${trial.name}`);
        run.count(`trials of ${trial.name}`);
        // A range may change hands twice in a trial, which counts as faults but must not end the calm.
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
    const { random, nodes, scheduler } = this.#world;
    const raced = random.pick(writers.ids);
    const placement = run.db.placement[rangeOf(raced, run.db.q)];
    const node = nodes.get(random.chance(0.7) ? placement[0] : random.pick(placement));
    const syncMs = random.pick([3000, 5000, Infinity, Infinity]);
    const before = finalState(run);
    this.stallMsMax = STALL_MS_MAX;
    // Two creations name no revision, and so could not be told to be rivals.
    await writers.edit([raced]);
    for (let tries = 0; tries < 5 && !writers.isLive(raced); tries++) await writers.edit([raced]);
    writers.reserved = raced;
    const update = writers.rivalsOf(raced);
    let winners = 0;
    const sendRival = async () => {
      // Unless retention trims the winner meanwhile, this holds whatever was trimmed before.
      if ((await update()) && ++winners > 1 && !run.retention.used)
        run.report("two updates of one revision both got 201", raced);
    };
    await this.#clients(2, 5);
    this.#world.note(`the syncs of ${node.name} take ${syncMs} ms`);
    const heal = run.faults.halfAlive.spoilDisks([node], syncMs);
    // The longest outlasts the timeouts of requests, since a range may also change hands when those run out.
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
      if (leaves.length > Math.max(1, before.get(id).length)) run.report("racing updates left a conflict", id);
    }
  }

  async #allDisksSlow() {
    const run = this.#run;
    const { random, upNodes } = this.#world;
    await this.#openBranches();
    const before = this.#branches();
    const syncMs = random.pick([800, 2000, 5000]);
    this.#world.note(`all syncs take ${syncMs} ms`);
    const heal = run.faults.halfAlive.spoilDisks(upNodes, syncMs);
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
    for (let turn = 0; turn < CUT_WRITES; turn++) await run.writers.edit([id], coordinators[turn % 2]);
    const added = this.#branches() - before;
    if (added > CUT_BRANCHES_MAX) run.report("branches grow with writes", `${added} for ${CUT_WRITES}`);
    network.heal();
  }

  async #expiry(skewed) {
    const run = this.#run;
    const world = this.#world;
    const { random, scheduler } = world;
    // The setting may have been lost with the catalog.
    if (!run.db.settings.retentionSeconds) await run.retention.set(true);
    const owner = world.nodes.get(run.db.placement[this.#someRange()][0]);
    const process = random.pick([owner, random.pick(world.coordinators), random.pick(world.processes)]);
    if (skewed) await this.#skew(process);
    await this.#clients(8, 2000);
    await run.untilIdle();
    if (random.chance(0.5)) process.skewMs = 0;
    const written = run.db.placement.map((_, range) => copiesOf(run, range)[0].applied);
    const isTrimmed = (clock, range) => copiesOf(run, range).every((copy) => copy && includes(copy.trimmed, clock));
    const deadline = scheduler.now + KEEP_MS + TRIM_DELAY_MS_MAX;
    while (!written.every(isTrimmed) && scheduler.now < deadline) await scheduler.sleep(1000);
    if (!written.every(isTrimmed)) run.report("retention stalled");
    process.skewMs = 0;
    if (skewed) await scheduler.sleep(CLOCK_SPREADS_MS);
  }

  async #skew(process) {
    const world = this.#world;
    const { faults } = this.#run;
    process.skewMs = world.random.pick(SKEWS_MS);
    world.note(`the clock of ${process.name} is off by ${process.skewMs} ms`);
    if (world.random.chance(0.6)) return;
    faults.happened(`${process.name} restarts with that clock`);
    if (process.disk) world.startNode(process);
    else await world.startCoordinator(process);
    await faults.untilCalm();
  }

  /** Starts `count` requests, spread over about `durationMs`. Many update a revision that they read earlier. */
  async #clients(count, durationMs) {
    const run = this.#run;
    const { random, scheduler } = this.#world;
    for (let left = count; left > 0; left--) {
      const reader = random.pick(run.readers.filter(({ busy }) => !busy));
      const task = random.weighted([
        [3, () => run.writers.edit()],
        [4, () => run.writers.editUnread()],
        [reader ? 3 : 0, () => reader.page(random.pick([2, Infinity, Infinity]))],
        [reader ? 0.5 : 0, () => reader.listen(scheduler.sleep(random.below(3000)))],
      ]);
      run.start(task());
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
      await this.#world.scheduler.sleep(BRANCH_SETTLES_MS);
    }
    this.#run.report("a healthy range keeps opening branches");
  }

  #branches() {
    return this.#run.oracle.branches.size;
  }

  /** One that has documents. */
  #someRange() {
    return rangeOf(this.#world.random.pick(this.#run.writers.ids), this.#run.db.q);
  }
}
