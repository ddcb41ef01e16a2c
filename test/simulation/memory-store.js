// The `Store` of a simulated node, which keeps its data in a Map.
import { compareUtf8 } from "@shardfeed/core";
import { required } from "./errors.js";

/** @import { Changes, KeyRange, ReadOptions, Store } from "../../packages/node/dist/storage/store.js" */

/** JavaScript's far cheaper comparison of strings agrees with UTF-8's, unless both have code units in this range. */
const HIGH_UNIT = /[\ud800-\uffff]/;

const COMMITS_PER_BACKLOG = 16;

/** @implements {Store} */
export class MemoryStore {
  #disk;
  #pause;
  #sync;
  #written;
  #commits = 0;
  #backlog = 0;

  /**
   * @param {object} [options]
   * @param {Map<string, string | Uint8Array>} [options.disk]
   * @param {() => Promise<void>} [options.pause] The time that each step takes. It never ends after a crash.
   * @param {() => Promise<void>} [options.sync] The time that a write takes to reach the disk.
   * @param {(changes: Changes) => void} [options.written] Called when a write has reached the disk.
   */
  constructor({ disk = new Map(), pause = async () => {}, sync = pause, written = () => {} } = {}) {
    this.#disk = disk;
    this.#pause = pause;
    this.#sync = sync;
    this.#written = written;
  }

  /** @param {string} key */
  get(key) {
    const value = this.#disk.get(key);
    return typeof value === "object" ? Buffer.from(value).toString() : value;
  }

  /** @param {string} key */
  async getBytes(key) {
    const value = this.#disk.get(key);
    await this.#pause();
    return typeof value === "string" ? Buffer.from(value) : value;
  }

  /** @param {ReadOptions} options */
  async values(options) {
    return (await this.entries(options)).map(([, value]) => value);
  }

  /** @param {ReadOptions} options */
  async entries({ reverse, limit, bytesMax, ...range }) {
    const keys = this.#keys(range).sort(compareUtf8);
    /** @type {[string, string][]} */
    const found = [];
    let bytes = 0;
    for (const key of reverse ? keys.reverse() : keys) {
      if (found.length >= limit || bytes > bytesMax) break;
      const value = required(this.get(key));
      found.push([key, value]);
      bytes += value.length;
    }
    await this.#pause();
    return found;
  }

  /**
   * A crash during the sync loses the write. A crash during the pause keeps it, although it was never acknowledged.
   * @param {Changes} changes
   */
  async write(changes) {
    await this.#sync();
    for (const [key, value] of changes) {
      if (value === undefined) this.#disk.delete(key);
      else this.#disk.set(key, value);
    }
    if (++this.#commits % COMMITS_PER_BACKLOG === 0) this.#backlog = 2;
    this.#written(changes);
    await this.#pause();
  }

  /** @param {KeyRange} range */
  async clear(range) {
    await this.#pause();
    for (const key of this.#keys(range)) this.#disk.delete(key);
  }

  async compact() {}

  /** @param {KeyRange} range */
  async size(range) {
    return this.#keys(range).reduce((bytes, key) => bytes + key.length + required(this.#disk.get(key)).length, 0);
  }

  /** Every few commits leave a backlog, which is gone by the time that it has been asked about twice. */
  isBacklogged() {
    return this.#backlog-- > 0;
  }

  async freeBytes() {
    return Number.MAX_SAFE_INTEGER;
  }

  async close() {}

  /** @param {KeyRange} range */
  #keys({ gte, lt }) {
    const keys = [];
    const isPlain = !HIGH_UNIT.test(gte + lt);
    for (const key of this.#disk.keys()) {
      if (isPlain ? key >= gte && key < lt : compareUtf8(key, gte) >= 0 && compareUtf8(key, lt) < 0) keys.push(key);
    }
    return keys;
  }
}
