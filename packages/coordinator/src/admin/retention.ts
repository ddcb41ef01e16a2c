import type { Catalog } from "@shardfeed/catalog";
import type { DatabaseRecord, Env } from "@shardfeed/core";
import type { Maintenance } from "./maintenance.js";

const INTERVAL_MS_MIN = 1000;
const INTERVAL_MS_MAX = 10 * 60_000;
/** So a tombstone outlives its time by at most a tenth. */
const TRIMS_PER_RETENTION = 10;

/** Trims each database that has a retention setting, again and again. Several coordinators may do so at once. */
export class Retention {
  readonly #maintenance: Maintenance;
  readonly #env: Env;
  /** By uuid. */
  readonly #timers = new Map<string, () => void>();

  constructor(catalog: Catalog, maintenance: Maintenance, env: Env) {
    this.#maintenance = maintenance;
    this.#env = env;
    for (const db of catalog.databases.values()) this.#schedule(db);
    catalog.onDatabase((before, after) => {
      if (before) this.#timers.get(before.uuid)?.();
      if (before) this.#timers.delete(before.uuid);
      if (after) this.#schedule(after);
    });
  }

  close(): void {
    for (const cancel of this.#timers.values()) cancel();
    this.#timers.clear();
  }

  #schedule(db: DatabaseRecord): void {
    const env = this.#env;
    const keepMs = (db.settings.retentionSeconds ?? 0) * 1000;
    if (keepMs === 0) return;
    const trim = async (): Promise<void> => {
      await this.#maintenance.trimOlderThan(db, keepMs).catch((err) => {
        env.log.warn(
          { database: db.name, cause: (err as Error).message },
          "could not trim for retention, and will try again",
        );
      });
      if (this.#timers.get(db.uuid) === cancel) this.#schedule(db);
    };
    const cancel = env.after(
      Math.min(INTERVAL_MS_MAX, Math.max(INTERVAL_MS_MIN, keepMs / TRIMS_PER_RETENTION)),
      () => void trim(),
    );
    this.#timers.set(db.uuid, cancel);
  }
}
