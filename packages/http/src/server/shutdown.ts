/** Tells waiting feeds and idle connections that the server is closing. */

/** An `AbortSignal` would be too slow for thousands of feeds, since it searches a list for each listener. */
export class Shutdown {
  /** Set first, perhaps well before `begun`. Readiness then fails, and connections are no longer kept alive. */
  announced = false;
  begun = false;
  readonly #listeners = new Set<() => void>();

  begin(): void {
    this.begun = true;
    for (const listener of this.#listeners) listener();
  }

  /** Calls `listener` when the shutdown begins, unless the returned function is called first. */
  listen(listener: () => void): () => void {
    this.#listeners.add(listener);
    return () => this.#listeners.delete(listener);
  }
}
