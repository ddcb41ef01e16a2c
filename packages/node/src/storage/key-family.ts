/**
 * Access to the keys under one prefix whose look-ups mostly miss, such as document ids during a load. LevelDB counts
 * each miss against a table, and rewrites that table's whole range after a few hundred. A family therefore keeps the
 * hashes of its names in memory, and asks the store only for a name that may exist.
 */
import type { GroupCommit } from "./group-commit.js";
import { type HashPool, HashSet } from "./hash-set.js";
import { readPages } from "./store.js";

/** What the families of one node share. */
export interface FamilyHost {
  readonly disk: GroupCommit;
  readonly hashes: HashPool;
  /** A family with keys from an earlier run loads all their names after this many look-ups have missed. */
  readonly missesMax: number;
}

export class KeyFamily {
  readonly #names: HashSet;
  /** `#names` has every stored name only when "loaded". A family that has outgrown the pool is "disabled". */
  #state: "unloaded" | "loading" | "loaded" | "disabled";
  #misses = 0;

  constructor(
    private readonly host: FamilyHost,
    private readonly prefix: string,
    isEmpty: boolean,
  ) {
    this.#names = new HashSet(host.hashes);
    this.#state = isEmpty ? "loaded" : "unloaded";
  }

  get(name: string): string | undefined {
    if (this.#state === "loaded" && !this.#names.mayHave(name)) return undefined;
    const value = this.host.disk.get(this.prefix + name);
    if (value === undefined && this.#state === "unloaded" && ++this.#misses >= this.host.missesMax)
      this.#loadNames().catch(() => this.close());
    return value;
  }

  put(name: string, value: string): void {
    this.#remember(name);
    this.host.disk.put(this.prefix + name, value);
  }

  delete(name: string): void {
    this.host.disk.delete(this.prefix + name);
  }

  close(): void {
    this.#state = "disabled";
    this.#names.release();
  }

  #remember(name: string): void {
    if ((this.#state === "loaded" || this.#state === "loading") && !this.#names.add(name)) this.close();
  }

  async #loadNames(): Promise<void> {
    const { disk } = this.host;
    this.#state = "loading";
    // `put` remembers names from this point on. All earlier names are in the store once the sync is done.
    await disk.synced();
    for await (const page of readPages(disk.store, this.prefix)) {
      for (const [name] of page) this.#remember(name);
      if (this.#state !== "loading") return;
    }
    if (this.#state === "loading") this.#state = "loaded";
  }
}
