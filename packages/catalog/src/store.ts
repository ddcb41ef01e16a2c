/** The store beneath a `Catalog`: a map of strings that is read from memory, and changed by compare-and-swap. */
import pLimit from "p-limit";

export type Entries = ReadonlyMap<string, string>;

/** A compare-and-swap: sets `key` to `to` if its value is `from`. Undefined means that the key is absent. */
export interface Swap {
  readonly key: string;
  readonly from: string | undefined;
  readonly to: string | undefined;
}

export interface CatalogStore {
  /** The latest state that this process knows of. It always includes this process's own swaps. */
  readonly entries: Entries;
  /**
   * Makes all the swaps durably, or makes none and resolves false with `entries` up to date. Fails with
   * `service_unavailable` if the store cannot be reached.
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
  /** A cheap `refresh`, for every request. It surely sees a change only if its writer awaited `untilVisibleToAll`. */
  catchUp(): Promise<void> | undefined;
  /** Resolves once every process's `catchUp` covers the swaps made so far. */
  untilVisibleToAll(): Promise<void>;
  /** Sets the one listener, which is called when the store may have lost changes that this process never saw. */
  onReload(listener: () => void): void;
}

/** A store that one process has to itself. `persist` must not resolve before the swaps are on disk. */
export class LocalStore implements CatalogStore {
  readonly #queue = pLimit(1);
  #listener: ((key: string) => void) | undefined;

  constructor(
    readonly entries: Map<string, string>,
    private readonly persist: (swaps: readonly Swap[]) => Promise<void>,
    private readonly release: () => Promise<void>,
  ) {}

  swap(swaps: readonly Swap[]): Promise<boolean> {
    return this.#queue(async () => {
      if (swaps.some(({ key, from }) => this.entries.get(key) !== from)) return false;
      await this.persist(swaps);
      for (const { key, to } of swaps) {
        if (to === undefined) this.entries.delete(key);
        else this.entries.set(key, to);
      }
      for (const { key } of swaps) this.#listener?.(key);
      return true;
    });
  }

  async refresh(): Promise<void> {}

  watch(listener: (key: string) => void): void {
    this.#listener = listener;
  }

  close(): Promise<void> {
    return this.#queue(() => this.release());
  }
}
