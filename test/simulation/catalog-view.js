// The catalog that the coordinators share, and each coordinator's view of it, which may lag behind.
import { LocalStore } from "@shardfeed/catalog";

/** @import { CatalogStore, Sharing, Swap } from "@shardfeed/catalog" */
/** @import { Scheduler } from "./scheduler.js" */

/**
 * Tells a coordinator that it is one of several. It has nothing to wait for, since a view is either up to date or
 * stale on purpose.
 * @type {Sharing}
 */
export const SHARING = { reachable: true, catchUp: () => undefined, untilVisibleToAll: async () => {}, onReload() {} };

export class SharedCatalog {
  /** @type {Map<string, string>} */
  entries = new Map();
  /** @type {Set<CatalogView>} */
  views = new Set();

  /**
   * @param {Scheduler} scheduler
   * @param {(swaps: readonly Swap[]) => Promise<void> | undefined} beforeSwap May hold a swap back.
   */
  constructor(scheduler, beforeSwap) {
    this.beforeSwap = beforeSwap;
    this.store = new LocalStore(
      this.entries,
      () => scheduler.sleep(1),
      async () => {},
    );
    this.store.watch((key) => {
      for (const view of this.views) view.changed(key);
    });
  }
}

/**
 * One process's view. While it is `stale`, it learns of changes only when it makes a swap of its own.
 * @implements {CatalogStore}
 */
export class CatalogView {
  stale = false;
  /** Called when a stale view learns of the changes that it has missed. */
  onCaughtUp = () => {};
  #shared;
  /** @type {Set<string>} */
  #missed = new Set();
  /** @type {((key: string) => void) | undefined} */
  #listener;

  /**
   * @param {SharedCatalog} shared
   * @param {Sharing} [sharing]
   */
  constructor(shared, sharing) {
    if (sharing) this.sharing = sharing;
    this.#shared = shared;
    this.entries = new Map(shared.entries);
    shared.views.add(this);
  }

  get isBehind() {
    return this.#missed.size > 0;
  }

  /** @param {string} key */
  changed(key) {
    this.#missed.add(key);
    if (!this.stale) this.catchUp();
  }

  catchUp() {
    if (!this.isBehind) return;
    const keys = [...this.#missed];
    this.#missed.clear();
    for (const key of this.entries.keys()) if (!this.#shared.entries.has(key)) this.entries.delete(key);
    for (const [key, value] of this.#shared.entries) this.entries.set(key, value);
    for (const key of keys) this.#listener?.(key);
    if (this.stale) this.onCaughtUp();
  }

  /**
   * @param {readonly Swap[]} swaps
   * @returns {Promise<boolean>}
   */
  async swap(swaps) {
    // The view of a dead process never answers.
    if (!this.#shared.views.has(this)) return new Promise(() => {});
    const delay = this.#shared.beforeSwap(swaps);
    if (delay) await delay;
    const swapped = await this.#shared.store.swap(swaps);
    this.catchUp();
    return swapped;
  }

  /** The interface lets a refresh give up, and a stale view's always does. Any other view is up to date already. */
  async refresh() {}

  /** @param {(key: string) => void} listener */
  watch(listener) {
    this.#listener = listener;
  }

  async close() {
    this.#shared.views.delete(this);
    this.#missed.clear();
  }
}
