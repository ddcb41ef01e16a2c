/** The memory that all of a node's sets may still take, and the seed that keeps clients from choosing their hashes. */
export interface HashPool {
  readonly seed: number;
  bytesLeft: number;
}

const SLOTS_MIN = 16;
const LOAD_MAX = 0.75;
const NO_SLOTS = new Int32Array(0);

/** Names, by a hash of 32 bits. It may claim a name that was never added, but never denies one that was. */
export class HashSet {
  readonly #pool: HashPool;
  /** Open addressing, where 0 is a free slot. */
  #slots = NO_SLOTS;
  #size = 0;

  constructor(pool: HashPool) {
    this.#pool = pool;
  }

  mayHave(name: string): boolean {
    return this.#size > 0 && this.#slots[slotOf(this.#slots, hashOf(name, this.#pool.seed))] !== 0;
  }

  /** False if the pool has no room for it. */
  add(name: string): boolean {
    if (this.#size >= this.#slots.length * LOAD_MAX && !this.#grow()) return false;
    const hash = hashOf(name, this.#pool.seed);
    const slot = slotOf(this.#slots, hash);
    if (this.#slots[slot] === 0) this.#size++;
    this.#slots[slot] = hash;
    return true;
  }

  /** Empties it, and gives its memory back to the pool. */
  release(): void {
    this.#pool.bytesLeft += this.#slots.byteLength;
    this.#slots = NO_SLOTS;
    this.#size = 0;
  }

  #grow(): boolean {
    const old = this.#slots;
    const length = Math.max(SLOTS_MIN, 2 * old.length);
    const bytes = (length - old.length) * old.BYTES_PER_ELEMENT;
    if (bytes > this.#pool.bytesLeft) return false;
    this.#pool.bytesLeft -= bytes;
    const slots = new Int32Array(length);
    for (const hash of old) if (hash !== 0) slots[slotOf(slots, hash)] = hash;
    this.#slots = slots;
    return true;
  }
}

/** Where the hash is, or would go. */
function slotOf(slots: Int32Array, hash: number): number {
  const mask = slots.length - 1;
  let slot = hash & mask;
  while (slots[slot] !== 0 && slots[slot] !== hash) slot = (slot + 1) & mask;
  return slot;
}

function hashOf(name: string, seed: number): number {
  let hash = seed;
  for (let at = 0; at < name.length; at++) {
    hash = Math.imul(hash ^ name.charCodeAt(at), 0x9e3779b1);
    hash ^= hash >>> 15;
  }
  return hash || 1;
}
