// Kills processes in chosen phases of a reshard or a rebalance, and checks that each kill fell in its phase.
//
// A phase may last only milliseconds, so polling alone would miss it on a busy machine. But none can end without answers
// from node1, and those reach the coordinator only between two looks at the status. So every phase is seen, and it
// cannot end between that look and the kill. The reshard's work on the nodes is not held up.
import { setTimeout as sleep } from "node:timers/promises";
import { COORDINATOR } from "../../support/cluster.js";
import { DB } from "../trial.js";

export const REBALANCING = "rebalancing";
const LOOK_GAP_MS = 15;
const STEP_MS_MAX = 15 * 60_000;
/** A node stays dead for this many writes, so that it has something to catch up with. */
const WRITES_WHILE_DEAD = 25;

async function look({ http }) {
  const [reshard, cluster] = await Promise.all([http.read(`${DB}/_reshard`), http.read("/_cluster")]);
  const { move, rebalancing, nodes } = cluster;
  return {
    phase: reshard.phase ?? (rebalancing && move ? REBALANCING : undefined),
    /** Of the copy that is being moved, or else of the phase. */
    progress: move ? move.seq / (move.of || 1) : reshard.progress,
    isMoving: move !== null,
    busy: reshard.busy || cluster.busy,
    allLive: nodes.every(({ live }) => live),
    reshard,
  };
}

export class Kills {
  /** `{ victim, phase, progress, q }` for each kill, as last seen before it. */
  done = [];
  #trial;
  #writers;
  #progressMin;
  /** The return of the last victim. It needs node1's answers, so it goes on beside the looks. */
  #revival = Promise.resolve();

  /** A kill waits until the copying or preparing has got as far as `progressMin`. */
  constructor(trial, writers, progressMin) {
    this.#trial = trial;
    this.#writers = writers;
    this.#progressMin = progressMin;
  }

  /** Calls `begin`, and makes the `planned` kills, each `[phase, victim]`, in turn. Resolves when the work is done. */
  async during(begin, planned) {
    const { proxy, cluster } = this.#trial;
    const deadline = performance.now() + STEP_MS_MAX;
    const left = [...planned];
    let [hasBegun, failure] = [false, undefined];
    const fail = (error) => {
      failure = error;
    };
    proxy.holdAnswers();
    // The request may need node1's answers too.
    begin().then(() => (hasBegun = true), fail);
    try {
      for (; !failure; await sleep(LOOK_GAP_MS)) {
        const [passOn, hadBegun] = [left.length > 0 ? proxy.holdAnswers() : proxy.stopHolding(), hasBegun];
        const seen = await look(cluster);
        if (hadBegun && !seen.busy) break;
        if (performance.now() > deadline) throw new Error(`The work does not end: ${JSON.stringify(seen)}`);
        if (left.length > 0 && this.#isDue(left[0][0], seen)) {
          await this.#kill(left.shift()[1], seen);
          this.#revival.catch(fail);
        }
        passOn?.();
      }
    } finally {
      proxy.stopHolding();
    }
    if (failure) throw failure;
    await this.#revival;
    for (const [phase, victim] of left) this.#trial.expect(false, `${victim} was not killed while ${phase}`);
  }

  #isDue(phase, seen) {
    if (seen.phase !== phase || !seen.allLive) return false;
    if (phase === "switching") return true;
    return (phase === "preparing" || seen.isMoving) && seen.progress >= this.#progressMin;
  }

  async #kill(victim, { phase, progress, reshard }) {
    const trial = this.#trial;
    await this.#revival;
    await (victim === COORDINATOR ? trial.restartCoordinator() : trial.kill(victim));
    const after = await look(trial.cluster);
    trial.expect(after.phase === phase, `${victim} was to die while ${phase}, but the phase is now ${after.phase}`);
    this.done.push({ victim, phase, progress, q: reshard.q });
    if (victim !== COORDINATOR)
      this.#revival = this.#writers.progress(WRITES_WHILE_DEAD).then(() => trial.start(victim));
  }
}
