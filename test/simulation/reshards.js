// An operator who splits the ranges, changes the number of copies, and calls some of that off. The flip lasts only
// milliseconds, so clients and faults are aimed at it.
import { hasCode } from "./errors.js";

/** @import { Swap } from "@shardfeed/catalog" */
/** @import { DatabaseRecord, Shape } from "@shardfeed/core" */
/** @import { Choice, Context } from "./context.js" */

/** For how long a fault waits for the flip that it is aimed at. */
const AIM_MS_MAX = 1500;

/** @type {(text: string | undefined) => boolean} */
const isFlipped = (text) => !!text?.includes('"flipped":true');

export class Reshards {
  /** Set while the run takes its steps. The clients that are started later would disturb the last checks. */
  isAiming = false;
  #run;
  /** Called when a coordinator is about to flip. */
  #onFlip = () => {};

  /** @param {Context} run */
  constructor(run) {
    this.#run = run;
    run.world.beforeSwap = (swaps) => this.#beforeSwap(swaps);
  }

  /** @returns {Choice[]} */
  choices() {
    const run = this.#run;
    if (!run.shape.kinds.includes("reshard")) return [];
    const { reshard, q } = run.db;
    const isPreparing = !!reshard && reshard.q > q;
    return [
      [reshard ? 0.3 : 4, () => this.#askAndFollow()],
      [reshard ? 1.5 : 0.1, () => run.start(this.#cancel())],
      [isPreparing ? 4 : 0, () => this.#strikeAtFlip()],
    ];
  }

  /**
   * A shape other than the database's, if there is one within the seed's limits.
   * @param {number} splitOdds
   * @returns {Partial<Shape>}
   */
  chooseTarget(splitOdds) {
    const { db, shape, world } = this.#run;
    const { random } = world;
    const qs = [2, 2, 3].map((factor) => factor * db.q).filter((q) => q <= (shape.qMax ?? 0));
    const q = random.chance(splitOdds) ? random.pick(qs) : undefined;
    // One copy tolerates no fault, so it is the rarest.
    const ns = [1, 2, 2, 3, 3, 3, 4, 4, 5].filter((n) => n !== db.n && n <= shape.nodes);
    const n = q === undefined || random.chance(0.25) ? random.pick(ns) : undefined;
    return { ...(q && { q }), ...(n && { n }) };
  }

  /**
   * Resolves to whether the reshard was accepted.
   * @param {Partial<Shape>} target
   */
  ask(target) {
    return this.#request(`reshard to ${JSON.stringify(target)}`, ({ reshards }, db) => reshards.begin(db, target));
  }

  /**
   * Counts what a change of the record shows to have happened.
   * @param {DatabaseRecord} before
   * @param {DatabaseRecord} after
   */
  onRecord(before, after) {
    const run = this.#run;
    const { q, n, reshard, version } = after;
    run.world.note(
      `the record is ${JSON.stringify({ version, q, n, reshard, at: after.placement, move: after.move })}`,
    );
    if (q > before.q) run.count(before.settings.earlierQs ? "splits after a split" : "first splits");
    if (n !== before.n) run.count(n > before.n ? "rises of n" : "falls of n");
  }

  async #askAndFollow() {
    const run = this.#run;
    const { random, scheduler } = run.world;
    const target = this.chooseTarget(0.7);
    if (target.q && run.shape.kinds.includes("disk") && random.chance(0.5)) run.faults.backUp();
    run.start(this.ask(target));
    if (random.chance(0.15)) await scheduler.sleep(random.below(150)).then(() => run.start(this.#cancel()));
    else if (target.q && random.chance(0.6)) await this.#strikeAtFlip();
  }

  async #cancel() {
    const isDone = await this.#request("call the reshard off", ({ reshards }, db) => reshards.cancel(db));
    if (isDone) this.#run.count("reshards called off");
  }

  /**
   * @param {string} label
   * @param {(service: import("@shardfeed/coordinator").Service, db: DatabaseRecord) => Promise<void>} call
   */
  #request(label, call) {
    const run = this.#run;
    const { db } = run;
    /** @param {unknown} error */
    const onRefusal = (error) => {
      // The `q` may have become no multiple while the request was on its way.
      if (
        !hasCode(error, "conflict", "not_found") &&
        !(hasCode(error, "bad_request") && /multiple/.test(error.message))
      )
        throw error;
      run.world.note(`  ${label} is refused: ${error.message}`);
      return false;
    };
    return run.request(label, (service) =>
      run.records.asKnownTo(service, db, (known) => call(service, known).then(() => true, onRefusal)),
    );
  }

  /** Injects up to two faults within milliseconds of the next flip, on either side of it. */
  async #strikeAtFlip() {
    const { world, faults } = this.#run;
    const { random, scheduler } = world;
    /** @type {Promise<boolean>} */
    const flip = new Promise((resolve) => {
      this.#onFlip = () => resolve(true);
    });
    if (!(await Promise.race([flip, scheduler.sleep(AIM_MS_MAX)]))) return;
    for (let left = 1 + random.below(2); left > 0; left--) {
      await scheduler.sleep(random.next() * random.pick([8, 20, 60]));
      const choices = faults.choices().filter(([weight]) => weight > 0);
      if (choices.length === 0) return;
      this.#run.count("faults aimed at a flip");
      await random.weighted(choices)();
    }
  }

  /**
   * Holds a flip back for as long as a shared catalog might take, and has clients begin meanwhile.
   * @param {readonly Swap[]} swaps
   */
  #beforeSwap(swaps) {
    if (!swaps.some(({ from, to }) => isFlipped(to) && !isFlipped(from))) return undefined;
    const { random, scheduler } = this.#run.world;
    const delayMs = random.next() * 12;
    this.#onFlip();
    for (let left = this.isAiming ? random.below(6) : 0; left > 0; left--)
      this.#run.start(scheduler.sleep(random.next() * (delayMs + 3)).then(() => this.#useDatabase()));
    return scheduler.sleep(delayMs);
  }

  /** @returns {Promise<unknown>} */
  #useDatabase() {
    const { world, writers, readers, consumers, members } = this.#run;
    const { random } = world;
    const reader = random.pick(readers.filter(({ busy }) => !busy));
    /** @type {[weight: number, task: () => Promise<unknown>][]} */
    const tasks = [
      [5, () => writers.editWithoutReading()],
      [1, () => writers.edit()],
      [1, () => writers.writeLocal()],
      [reader ? 2 : 0, () => reader.page(random.pick([1, 2, Infinity]))],
      [reader ? 1 : 0, () => reader.listen(world.scheduler.sleep(random.below(500)))],
      [consumers.length > 0 && !this.#run.trials.current ? 3 : 0, () => random.pick(consumers).work()],
    ];
    members.step();
    return random.weighted(tasks)();
  }
}
