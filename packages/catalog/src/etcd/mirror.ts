import type { Env } from "@shardfeed/core";
import { COPY_OF_ETCD } from "../keys.js";
import type { Change } from "../reconcile.js";
import type { CatalogStore } from "../store.js";

/** What was last learned from etcd: in memory at once, and in the coordinator's directory a moment later. */
export class Mirror {
  readonly entries: Map<string, string>;
  listener: ((key: string) => void) | undefined;
  readonly #disk: CatalogStore;
  readonly #env: Env;
  readonly #unsaved = new Set<string>();
  #saving = Promise.resolve();

  constructor(disk: CatalogStore, env: Env) {
    this.#disk = disk;
    this.#env = env;
    this.entries = new Map(disk.entries);
    this.entries.delete(COPY_OF_ETCD);
  }

  /** Whether the directory has ever been in step with etcd. */
  get isCopy(): boolean {
    return this.#disk.entries.has(COPY_OF_ETCD);
  }

  /** Resolves when all that is in `entries` has been written, or has failed to be. */
  get saved(): Promise<void> {
    return this.#saving;
  }

  apply(changes: readonly Change[]): void {
    for (const [key, value] of changes) {
      if (value === undefined) this.entries.delete(key);
      else this.entries.set(key, value);
      this.#unsaved.add(key);
    }
    this.#saving = this.#saving.then(() => this.#save());
    for (const [key] of changes) this.listener?.(key);
  }

  replace(entries: ReadonlyMap<string, string>): void {
    const keys = [...new Set([...this.entries.keys(), ...entries.keys()])];
    this.apply(keys.filter((key) => entries.get(key) !== this.entries.get(key)).map((key) => [key, entries.get(key)]));
  }

  async close(): Promise<void> {
    await this.#saving;
    await this.#disk.close();
  }

  async #save(): Promise<void> {
    const changes = [...this.#unsaved].map((key): Change => [key, this.entries.get(key)]);
    if (!this.isCopy) changes.push([COPY_OF_ETCD, "1"]);
    if (changes.length === 0) return;
    const keys = [...this.#unsaved];
    this.#unsaved.clear();
    try {
      await this.#disk.swap(changes.map(([key, to]) => ({ key, from: this.#disk.entries.get(key), to })));
    } catch (err) {
      // etcd has it, so a full disk need not stop anything.
      for (const key of keys) this.#unsaved.add(key);
      this.#env.log.error({ err }, "could not save the copy of the catalog");
    }
  }
}
