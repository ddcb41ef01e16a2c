import type { GroupCommit } from "./group-commit.js";
import { type HashPool, HashSet } from "./hash-set.js";
import { pagesOf } from "./store.js";

/** What the families of one node share. */
export interface FamilyHost {
  readonly disk: GroupCommit;
  readonly hashes: HashPool;
  /** A family that has keys from an earlier run reads them all once it has missed this often. */
  readonly missesMax: number;
}

/**
 * The keys under one prefix, for names that are mostly new when they are looked up. It answers for those from memory.
 * LevelDB counts each miss against a table, and rewrites that table's whole range after a few hundred.
 */
export class KeyFamily {
  readonly #host: FamilyHost;
  readonly #prefix: string;
  readonly #names: HashSet;
  /** Whether `#names` has every stored name. A family that has outgrown the pool does without. */
  #state: "unread" | "reading" | "known" | "unused";
  #misses = 0;

  constructor(host: FamilyHost, prefix: string, isEmpty: boolean) {
    this.#host = host;
    this.#prefix = prefix;
    this.#names = new HashSet(host.hashes);
    this.#state = isEmpty ? "known" : "unread";
  }

  get(name: string): string | undefined {
    if (this.#state === "known" && !this.#names.mayHave(name)) return undefined;
    const value = this.#host.disk.get(this.#prefix + name);
    if (value === undefined && this.#state === "unread" && ++this.#misses >= this.#host.missesMax)
      this.#read().catch(() => this.close());
    return value;
  }

  put(name: string, value: string): void {
    this.#note(name);
    this.#host.disk.put(this.#prefix + name, value);
  }

  delete(name: string): void {
    this.#host.disk.delete(this.#prefix + name);
  }

  close(): void {
    this.#state = "unused";
    this.#names.release();
  }

  #note(name: string): void {
    if ((this.#state === "known" || this.#state === "reading") && !this.#names.add(name)) this.close();
  }

  async #read(): Promise<void> {
    const { disk } = this.#host;
    this.#state = "reading";
    // What is put from here on is noted, and what was put before is then in the store.
    await disk.synced();
    for await (const page of pagesOf(disk.store, this.#prefix)) {
      for (const [name] of page) this.#note(name);
      if (this.#state !== "reading") return;
    }
    if (this.#state === "reading") this.#state = "known";
  }
}
