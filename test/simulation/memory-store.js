import { compareUtf8 } from "@shardfeed/core";

/** JavaScript orders strings as UTF-8 does, and far more cheaply, unless both have units from this range. */
const HIGH_UNIT = /[\ud800-\uffff]/;

/**
 * A `Store` over a Map, which stands for the disk. `pause` is how long each step takes, and never ends after a crash.
 * `sync` is how long a write takes to reach the disk.
 */
export class MemoryStore {
  #disk;
  #pause;
  #sync;
  #written;

  constructor({ disk = new Map(), pause = async () => {}, sync = pause, written = () => {} } = {}) {
    this.#disk = disk;
    this.#pause = pause;
    this.#sync = sync;
    this.#written = written;
  }

  get(key) {
    return this.#disk.get(key);
  }

  async getBytes(key) {
    const value = this.#disk.get(key);
    await this.#pause();
    return value;
  }

  async values(options) {
    return (await this.entries(options)).map(([, value]) => value);
  }

  async entries({ reverse, limit, bytesMax, ...range }) {
    const keys = this.#keys(range).sort(compareUtf8);
    const found = [];
    let bytes = 0;
    for (const key of reverse ? keys.reverse() : keys) {
      if (found.length >= limit || bytes > bytesMax) break;
      found.push([key, this.#disk.get(key)]);
      bytes += this.#disk.get(key).length;
    }
    await this.#pause();
    return found;
  }

  // A crash in the first pause loses the write; one in the second keeps it, unacknowledged.
  async write(changes) {
    await this.#sync();
    for (const [key, value] of changes) {
      if (value === undefined) this.#disk.delete(key);
      else this.#disk.set(key, value);
    }
    this.#written(changes);
    await this.#pause();
  }

  async clear(range) {
    await this.#pause();
    for (const key of this.#keys(range)) this.#disk.delete(key);
  }

  async compact() {}

  async size(range) {
    return this.#keys(range).reduce((bytes, key) => bytes + key.length + this.#disk.get(key).length, 0);
  }

  async close() {}

  #keys({ gte, lt }) {
    const keys = [];
    const plain = !HIGH_UNIT.test(gte + lt);
    for (const key of this.#disk.keys()) {
      if (plain ? key >= gte && key < lt : compareUtf8(key, gte) >= 0 && compareUtf8(key, lt) < 0) keys.push(key);
    }
    return keys;
  }
}
