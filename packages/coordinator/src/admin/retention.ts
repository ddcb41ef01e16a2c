/** Periodically trims each database that has a retention setting. Several coordinators may do so at once. */
import type { Catalog } from "@shardfeed/catalog";
import type { DatabaseRecord, Env } from "@shardfeed/core";
import type { Maintenance } from "./maintenance.js";

const INTERVAL_MS_MIN = 1000;
const INTERVAL_MS_MAX = 10 * 60_000;
/** With this many trims in each retention period, a tombstone outlives the period by at most a tenth. */
const TRIMS_PER_RETENTION = 10;

export class Retention {
  /** Cancels the next trim of each database, by uuid. */
  readonly #timers = new Map<string, () => void>();

  constructor(
    catalog: Catalog,
    private readonly maintenance: Pick<Maintenance, "trimOlderThan">,
    private readonly env: Env,
  ) {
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
    const keepMs = (db.settings.retentionSeconds ?? 0) * 1000;
    if (keepMs === 0 || db.settings.restoring) return;
    const intervalMs = Math.min(INTERVAL_MS_MAX, Math.max(INTERVAL_MS_MIN, keepMs / TRIMS_PER_RETENTION));
    const trim = async (): Promise<void> => {
      await this.maintenance.trimOlderThan(db, keepMs).catch(({ message: cause }: Error) => {
        this.env.log.warn({ database: db.name, cause }, "could not trim for retention, and will try again");
      });
      if (this.#timers.get(db.uuid) === cancel) this.#schedule(db);
    };
    const cancel = this.env.after(intervalMs, () => void trim());
    this.#timers.set(db.uuid, cancel);
  }
}
