/** Tells whatever is waiting that the server is closing. An `AbortSignal` would search a list for each listener. */
export class Shutdown {
  /** Set first, perhaps well before it begins: readiness fails, and connections are no longer kept alive. */
  announced = false;
  readonly #listeners = new Set<() => void>();
  #begun = false;

  get begun(): boolean {
    return this.#begun;
  }

  begin(): void {
    this.#begun = true;
    for (const listener of this.#listeners) listener();
  }

  /** Calls `listener` when the shutdown begins, unless the returned function is called first. */
  listen(listener: () => void): () => void {
    this.#listeners.add(listener);
    return () => this.#listeners.delete(listener);
  }
}
