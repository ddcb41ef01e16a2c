// How long a node's disk takes to read and to sync, during one life of the node.

/** @import { Env } from "@shardfeed/core" */
/** @import { Random } from "./random.js" */

export class Drive {
  /** The longest that a sync takes. 0 is a healthy disk, and Infinity a hung one. Reads are never slowed down. */
  syncMs = 0;
  #env;
  #random;
  /** @type {(() => void) | undefined} */
  #finishSync;

  /**
   * @param {Env} env
   * @param {Random} random
   */
  constructor(env, random) {
    this.#env = env;
    this.#random = random;
  }

  /**
   * The time that any step takes on a healthy disk.
   * @returns {Promise<void>}
   */
  pause() {
    const random = this.#random;
    return new Promise((resolve) => this.#env.after(random.next() * (random.chance(0.02) ? 60 : 2), resolve));
  }

  /** @returns {Promise<void>} */
  sync() {
    if (this.syncMs === 0) return this.pause();
    return new Promise((resolve) => {
      this.#finishSync = resolve;
      if (Number.isFinite(this.syncMs)) this.#env.after(this.syncMs * (0.8 + 0.2 * this.#random.next()), resolve);
    });
  }

  /** Also ends the sync in progress. Otherwise one of several disks that heal together could seem stalled. */
  heal() {
    this.syncMs = 0;
    if (this.#finishSync) this.#env.after(0, this.#finishSync);
    this.#finishSync = undefined;
  }
}
