// The catalog that the coordinators share, and what each of them has learned of it.
import { LocalStore } from "@shardfeed/catalog";

export class SharedCatalog {
  entries = new Map();
  views = new Set();

  constructor(scheduler) {
    this.store = new LocalStore(this.entries, () => scheduler.sleep(1));
    this.store.watch((key) => {
      for (const view of this.views) view.changed(key);
    });
  }
}

/** One process's `CatalogStore`. While it is `stale` it learns of changes only through a swap of its own. */
export class CatalogView {
  stale = false;
  /** Called when it has learned of changes late. */
  onCaughtUp = () => {};
  #shared;
  #missed = new Set();
  #listener;

  constructor(shared) {
    this.#shared = shared;
    this.entries = new Map(shared.entries);
    shared.views.add(this);
  }

  get isBehind() {
    return this.#missed.size > 0;
  }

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

  async swap(swaps) {
    if (!this.#shared.views.has(this)) return new Promise(() => {});
    const swapped = await this.#shared.store.swap(swaps);
    this.catchUp();
    return swapped;
  }

  /** A refresh may give up after a moment, and a stale view's always does. */
  async refresh() {}

  watch(listener) {
    this.#listener = listener;
  }

  async close() {
    this.#shared.views.delete(this);
    this.#missed.clear();
  }
}
