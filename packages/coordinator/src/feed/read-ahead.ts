import type { DatabaseRecord, Env } from "@shardfeed/core";
import type { View } from "@shardfeed/wire";
import type { Router } from "../router.js";
import type { Batch } from "./batch.js";

/** By range, the rows that a page fetched and did not send. */
export type Leftovers = ReadonlyMap<number, Batch>;

/** How many pages one fetch is for. */
export const PAGES_AHEAD = 16;
/** Also how long a write through another coordinator can go unnoticed, as it would within one slow response. */
const AGE_MS_MAX = 500;
const QUIET_MS = 50;
const KEPT_MAX = 256;
const KEPT_LENGTH_MAX = 8 * 1024 * 1024;

/**
 * Spares a reader that pages a request to every range for every page. What a page leaves over is kept under its last
 * token, and is used only while nothing has happened to the range since it was read.
 */
export class ReadAhead {
  readonly #router: Router;
  readonly #env: Env;
  /** Oldest first. */
  readonly #kept = new Map<string, { leftovers: Leftovers; length: number }>();
  #length = 0;

  constructor(router: Router, env: Env) {
    this.#router = router;
    this.#env = env;
  }

  /** In a range that is being written to, what was read ahead would only be thrown away. */
  isWorthIt(db: DatabaseRecord, range: number): boolean {
    return this.#router.changedAt(db, range) < this.#env.now() - QUIET_MS;
  }

  keep(token: string, view: View, leftovers: Leftovers): void {
    const key = token + JSON.stringify(view);
    const length = [...leftovers.values()].reduce((sum, { rows }) => sum + rows.length, key.length);
    this.#drop(key);
    if (leftovers.size === 0) return;
    this.#kept.set(key, { leftovers, length });
    this.#length += length;
    for (const oldest of this.#kept.keys()) {
      if (this.#kept.size <= KEPT_MAX && this.#length <= KEPT_LENGTH_MAX) break;
      this.#drop(oldest);
    }
  }

  /** `limit` is that of the page to come. Only a node may say that a range has no more, so a last page is not served. */
  take(db: DatabaseRecord, token: string, view: View, limit: number): Leftovers {
    const key = token + JSON.stringify(view);
    const kept = [...(this.#kept.get(key)?.leftovers ?? [])];
    this.#drop(key);
    const isUsable = ([range, { readAt, connection, pending, count }]: [number, Batch]): boolean =>
      readAt > Math.max(this.#router.changedAt(db, range), this.#env.now() - AGE_MS_MAX) &&
      connection.open &&
      (pending > 0 || count > limit);
    return new Map(kept.filter(isUsable));
  }

  #drop(key: string): void {
    this.#length -= this.#kept.get(key)?.length ?? 0;
    this.#kept.delete(key);
  }
}
