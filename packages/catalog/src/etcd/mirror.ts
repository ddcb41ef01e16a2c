/** A coordinator's copy of the catalog in etcd. Changes apply in memory at once, and are saved to disk soon after. */
import type { Env } from "@shardfeed/core";
import { COPY_OF_ETCD } from "../keys.js";
import type { Change } from "../reconcile.js";
import type { CatalogStore, Entries } from "../store.js";

export class Mirror {
  readonly entries: Map<string, string>;
  listener: ((key: string) => void) | undefined;
  /** Resolves once everything in `entries` has been saved, or the attempt has failed. */
  saved = Promise.resolve();
  readonly #unsaved = new Set<string>();

  constructor(
    private readonly disk: CatalogStore,
    private readonly env: Env,
  ) {
    this.entries = new Map(disk.entries);
    this.entries.delete(COPY_OF_ETCD);
  }

  /** Whether the directory has ever been in step with etcd. */
  get isCopy(): boolean {
    return this.disk.entries.has(COPY_OF_ETCD);
  }

  apply(changes: readonly Change[]): void {
    for (const [key, value] of changes) {
      if (value === undefined) this.entries.delete(key);
      else this.entries.set(key, value);
      this.#unsaved.add(key);
    }
    this.saved = this.saved.then(() => this.#save());
    for (const [key] of changes) this.listener?.(key);
  }

  replace(entries: Entries): void {
    const keys = [...new Set([...this.entries.keys(), ...entries.keys()])];
    this.apply(keys.filter((key) => entries.get(key) !== this.entries.get(key)).map((key) => [key, entries.get(key)]));
  }

  async close(): Promise<void> {
    await this.saved;
    await this.disk.close();
  }

  async #save(): Promise<void> {
    const keys = [...this.#unsaved];
    const changes = keys.map((key): Change => [key, this.entries.get(key)]);
    if (!this.isCopy) changes.push([COPY_OF_ETCD, "1"]);
    if (changes.length === 0) return;
    this.#unsaved.clear();
    try {
      await this.disk.swap(changes.map(([key, to]) => ({ key, from: this.disk.entries.get(key), to })));
    } catch (err) {
      // etcd has the changes, so a full disk need not stop anything. The next save tries them again.
      for (const key of keys) this.#unsaved.add(key);
      this.env.log.error({ err }, "could not save the copy of the catalog");
    }
  }
}
