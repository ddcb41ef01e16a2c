// How long a node's disk takes, in one life of the node.

export class Drive {
  /** What a sync takes beyond the usual moment, at most. Infinity is a hung disk. Reads are never held up. */
  syncMs = 0;
  #life;
  #random;
  #release;

  constructor(life, random) {
    this.#life = life;
    this.#random = random;
  }

  pause() {
    const random = this.#random;
    return new Promise((resolve) => this.#life.after(random.next() * (random.chance(0.02) ? 60 : 2), resolve));
  }

  sync() {
    if (this.syncMs === 0) return this.pause();
    return new Promise((resolve) => {
      this.#release = resolve;
      if (Number.isFinite(this.syncMs)) this.#life.after(this.syncMs * (0.8 + 0.2 * this.#random.next()), resolve);
    });
  }

  /** The sync under way ends too, so that disks which heal together are never unlike each other. */
  heal() {
    this.syncMs = 0;
    if (this.#release) this.#life.after(0, this.#release);
    this.#release = undefined;
  }
}
