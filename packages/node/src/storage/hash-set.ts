/** A compact set of names that keeps only a 32-bit hash of each. It has false positives, but no false negatives. */

/** The memory left for all of a node's sets, and a random seed so that clients cannot make names collide. */
export interface HashPool {
  readonly seed: number;
  bytesLeft: number;
}

const SLOTS_MIN = 16;
const LOAD_MAX = 0.75;
const NO_SLOTS = new Int32Array(0);

export class HashSet {
  /** A hash table with open addressing, in which 0 is a free slot. */
  #slots = NO_SLOTS;
  #size = 0;

  constructor(private readonly pool: HashPool) {}

  mayHave(name: string): boolean {
    return this.#size > 0 && this.#slots[findSlot(this.#slots, hashName(name, this.pool.seed))] !== 0;
  }

  /** Returns false, and adds nothing, if the set would have to grow and the pool has no room. */
  add(name: string): boolean {
    if (this.#size >= this.#slots.length * LOAD_MAX && !this.#grow()) return false;
    const hash = hashName(name, this.pool.seed);
    const slot = findSlot(this.#slots, hash);
    if (this.#slots[slot] === 0) this.#size++;
    this.#slots[slot] = hash;
    return true;
  }

  /** Empties the set, and gives its memory back to the pool. */
  release(): void {
    this.pool.bytesLeft += this.#slots.byteLength;
    this.#slots = NO_SLOTS;
    this.#size = 0;
  }

  #grow(): boolean {
    const old = this.#slots;
    const length = Math.max(SLOTS_MIN, 2 * old.length);
    const bytes = (length - old.length) * old.BYTES_PER_ELEMENT;
    if (bytes > this.pool.bytesLeft) return false;
    this.pool.bytesLeft -= bytes;
    const slots = new Int32Array(length);
    for (const hash of old) if (hash !== 0) slots[findSlot(slots, hash)] = hash;
    this.#slots = slots;
    return true;
  }
}

/** The slot that holds `hash`, or else the free slot where it belongs. */
function findSlot(slots: Int32Array, hash: number): number {
  const mask = slots.length - 1;
  let slot = hash & mask;
  while (slots[slot] !== 0 && slots[slot] !== hash) slot = (slot + 1) & mask;
  return slot;
}

function hashName(name: string, seed: number): number {
  let hash = seed;
  for (let at = 0; at < name.length; at++) {
    hash = Math.imul(hash ^ name.charCodeAt(at), 0x9e3779b1);
    hash ^= hash >>> 15;
  }
  return hash || 1;
}
