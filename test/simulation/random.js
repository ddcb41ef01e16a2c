// The simulation's only source of randomness, so that a seed determines a whole run.

const HEX = Array.from({ length: 256 }, (_, byte) => byte.toString(16).padStart(2, "0"));

/** A seeded generator (splitmix32). */
export class Random {
  #state;

  /** @param {number} seed */
  constructor(seed) {
    this.#state = Math.imul(seed, 0x2545f491);
  }

  next() {
    this.#state = (this.#state + 0x9e3779b9) | 0;
    let bits = Math.imul(this.#state ^ (this.#state >>> 16), 0x21f0aaad);
    bits = Math.imul(bits ^ (bits >>> 15), 0x735a2d97);
    return ((bits ^ (bits >>> 15)) >>> 0) / 2 ** 32;
  }

  /**
   * An integer from 0 up to, but not including, `bound`.
   * @param {number} bound
   */
  below(bound) {
    return Math.floor(this.next() * bound);
  }

  /** @param {number} probability */
  chance(probability) {
    return this.next() < probability;
  }

  /**
   * Returns undefined if the list is empty.
   * @template T
   * @param {readonly T[]} items
   */
  pick(items) {
    return items[this.below(items.length)];
  }

  /**
   * Picks an item with a probability that is in proportion to its weight.
   * @template T
   * @param {[weight: number, item: T][]} pairs
   */
  weighted(pairs) {
    let roll = this.next() * pairs.reduce((sum, [weight]) => sum + weight, 0);
    for (const [weight, item] of pairs) {
      roll -= weight;
      if (roll < 0) return item;
    }
    throw new Error("no choice has any weight");
  }

  /** @param {number} bytes */
  hex(bytes) {
    let text = "";
    for (let left = bytes; left > 0; left--) text += HEX[this.below(256)];
    return text;
  }
}
