/** Sets `key` to `to` if it is now `from`. Undefined means absent. */
export interface Swap {
  readonly key: string;
  readonly from: string | undefined;
  readonly to: string | undefined;
}

/** The agreed state, as strings by key. */
export interface CatalogStore {
  /** What was last learned. Reading it never waits, and it includes this process's own swaps. */
  readonly entries: ReadonlyMap<string, string>;
  /**
   * Makes all the swaps, durably, or none and resolves false with `entries` up to date. Fails with `service_unavailable`
   * if the store cannot be reached.
   */
  swap(swaps: readonly Swap[]): Promise<boolean>;
  /** Brings `entries` up to date with what other processes have done, if it can within a moment. Never fails. */
  refresh(): Promise<void>;
  /** Sets the one listener, which is called with each key that has changed in `entries`. */
  watch(listener: (key: string) => void): void;
  close(): Promise<void>;
  /** Set if other processes use the store too. */
  readonly sharing?: Sharing;
}

export interface Sharing {
  /** False while `entries` may be out of date because the store does not answer. */
  readonly reachable: boolean;
  /** A `refresh` that is cheap enough for every request: it covers only the swaps that have `spread`. */
  catchUp(): Promise<void> | undefined;
  /** Resolves once every process's `catchUp` covers the swaps made so far. */
  spread(): Promise<void>;
  /** Sets the one listener, which is called when the store may have lost changes that this process never saw. */
  onReload(listener: () => void): void;
}

/** A store that one process has to itself. `persist` must not resolve before the swaps are on disk. */
export class LocalStore implements CatalogStore {
  #queue: Promise<unknown> = Promise.resolve();
  #listener: ((key: string) => void) | undefined;

  constructor(
    readonly entries: Map<string, string>,
    private readonly persist: (swaps: readonly Swap[]) => Promise<void>,
    private readonly release: () => Promise<void>,
  ) {}

  swap(swaps: readonly Swap[]): Promise<boolean> {
    const done = this.#queue.then(async () => {
      if (swaps.some(({ key, from }) => this.entries.get(key) !== from)) return false;
      await this.persist(swaps);
      for (const { key, to } of swaps) {
        if (to === undefined) this.entries.delete(key);
        else this.entries.set(key, to);
      }
      for (const { key } of swaps) this.#listener?.(key);
      return true;
    });
    this.#queue = done.catch(() => undefined);
    return done;
  }

  async refresh(): Promise<void> {}

  watch(listener: (key: string) => void): void {
    this.#listener = listener;
  }

  async close(): Promise<void> {
    await this.#queue;
    await this.release();
  }
}
