// Drives the members of a seed: when they read, when their channels change, and when they write. Their choices come from
// a generator of their own, and are made beside each step's, so that they take no steps away from the faults.
import { Member } from "./member.js";
import { checkWasAllowed } from "./member-writes.js";
import { EVERYTHING } from "./membership.js";
import { Random } from "./random.js";

/** @import { Context } from "./context.js" */
/** @import { Truth } from "./final-checks.js" */

const COUNT = 4;
const READ_ODDS = 0.4;
const WRITE_ODDS = 0.12;
/** Keeps this generator's numbers apart from those of the seed's other generators. */
const SEED_OFFSET = 2 ** 30;

export class Members {
  #run;
  #random;
  #members;

  /** @param {Context} run */
  constructor(run) {
    this.#run = run;
    this.#random = new Random(run.world.seed + SEED_OFFSET);
    const count = run.shape.kinds.includes("members") ? COUNT : 0;
    this.#members = Array.from({ length: count }, (_, index) => this.#newMember(index));
  }

  /** @param {number} index */
  #newMember(index) {
    return new Member(this.#run, `m${index + 1}`, this.#random);
  }

  /** Starts the next request of some of the members that are idle. */
  step() {
    const [run, random] = [this.#run, this.#random];
    this.#members.forEach((member, index) => {
      if (member.busy || !random.chance(READ_ODDS)) return;
      if (random.chance(0.02)) this.#members[index] = this.#newMember(index);
      else run.start(this.#read(member));
    });
    const channels = random.pick(this.#members)?.device.channels;
    if (channels && !channels.includes(EVERYTHING) && !run.trials.current && random.chance(WRITE_ODDS))
      run.start(run.writers.editAsMember(channels));
  }

  /** @param {Member} member */
  #read(member) {
    const random = this.#random;
    const { isRestless } = member.membership;
    if (random.chance(isRestless ? 0.95 : 0.4)) member.changeChannels();
    if (isRestless) return member.page(random.pick([0, 0, 1]));
    if (random.chance(0.1)) {
      const lastsMs = random.below(random.pick([100, 1000]));
      const delaysMs = Array.from({ length: random.below(5) }, () => random.below(random.pick([10, lastsMs])));
      return member.listen(this.#run.world.scheduler.sleep(lastsMs), delaysMs);
    }
    const limit = random.pick([0, 1, 1, 1, 2, 3, 5, Number.POSITIVE_INFINITY]);
    return member.page(limit, random.chance(0.3) ? 1 + random.below(3) : undefined);
  }

  /**
   * One member only listens while the last writes are made, and must come to the final state without asking.
   * @param {Promise<unknown>} stopped
   */
  async listenToTheEnd(stopped) {
    return this.#members[0]?.listen(stopped, [this.#random.below(500)]) ?? true;
  }

  /**
   * @param {Truth} truth
   * @param {(attempt: () => Promise<boolean | undefined>) => Promise<void>} retry
   */
  async checkFinal(truth, retry) {
    const run = this.#run;
    for (const [index, member] of this.#members.entries()) {
      if (index > 0) await retry(() => member.page(2 + this.#random.below(8)));
      for (const [id, leaves] of truth) member.device.checkDocument(id, leaves);
    }
    for (const { edit, channels } of run.writers.editsOfMembers) checkWasAllowed(run, edit, channels);
  }
}
