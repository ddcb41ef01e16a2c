// Verifies the database while it is written to and while faults strike. No fault damages a copy, so any finding is a
// false alarm. Only some seeds do this, chosen by a generator of its own so that the other seeds' runs are not affected.
import { hasCode } from "./errors.js";
import { Random } from "./random.js";

/** @import { LogReport } from "@shardfeed/coordinator" */
/** @import { Context } from "./context.js" */

const SHARE_OF_SEEDS = 0.25;
const PAUSE_MS_MAX = 5000;
const WRITES_MAX = 10;

export class Verification {
  #run;
  #random;
  #isPlanned;
  #isOver = false;

  /** @param {Context} run */
  constructor(run) {
    this.#run = run;
    this.#random = new Random(run.world.seed ^ 0x7e51f1);
    this.#isPlanned = this.#random.chance(SHARE_OF_SEEDS);
  }

  /** Verifies again and again in the background, until `checkFinal`. Amid faults, a copy may go unchecked. */
  start() {
    if (!this.#isPlanned) return;
    const { world } = this.#run;
    const repeat = async () => {
      while (!this.#isOver) {
        await this.#verify();
        await world.scheduler.sleep(this.#random.below(PAUSE_MS_MAX));
      }
    };
    void world.spawn(repeat());
  }

  /** On a healthy cluster every copy is checked, writes or not. Call it last, since it changes the database. */
  async checkFinal() {
    if (!this.#isPlanned) return;
    const run = this.#run;
    this.#isOver = true;
    let isDone = false;
    const write = async () => {
      for (let writes = 0; !isDone && writes < WRITES_MAX; writes++) await run.writers.edit();
    };
    const writing = run.world.spawn(write());
    const logs = await this.#verify();
    isDone = true;
    await writing;
    if (logs?.every(({ copies }) => copies.every(({ status }) => status !== "unchecked"))) run.count("verifications");
    else run.report("a healthy copy was not verified", JSON.stringify(logs));
  }

  async #verify() {
    const run = this.#run;
    const { db } = run;
    const via = this.#random.pick(run.world.coordinators);
    const range = this.#random.below(db.q);
    const options = { repair: false, isAbandoned: () => false };
    /** @param {unknown} error */
    const onSplit = (error) =>
      hasCode(error, "conflict") && run.shape.kinds.includes("reshard") ? undefined : Promise.reject(error);
    /** @type {LogReport[] | undefined} */
    const logs = await run.request(
      `verify range ${range}`,
      ({ verifier }) => verifier.verifyRange(db, range, options).catch(onSplit),
      {
        mayFail: true,
        live: true,
        via,
      },
    );
    const accused = logs?.flatMap(({ copies }) => copies).filter(({ findings }) => findings.length > 0) ?? [];
    if (accused.length > 0) run.report("verification raised a false alarm", JSON.stringify(accused));
    return logs;
  }
}
