/** Deletes the progress of consumers that are gone: at once, and again now and then for what a crash has left. */
import type { Catalog } from "@shardfeed/catalog";
import { ApiError, CONSUMERS_DATABASE, type DatabaseRecord, type Env } from "@shardfeed/core";
import { type ProgressStore, parseProgressId } from "./progress-store.js";

/** A request that was under way when its consumer was deleted may still write, so the cleaner lets it finish. */
const DELAY_MS = 1000;
const INTERVAL_MS = 3600_000;

export class ProgressCleaner {
  #cancel: (() => void) | undefined;
  #dueAtMs = Number.POSITIVE_INFINITY;
  #closed = false;

  constructor(
    private readonly catalog: Catalog,
    private readonly store: ProgressStore,
    private readonly env: Env,
  ) {
    if (catalog.databases.has(CONSUMERS_DATABASE)) this.#schedule(INTERVAL_MS);
    catalog.onDatabase((before, after) => {
      const kept = idsOf(after);
      if (idsOf(before).some((id) => !kept.includes(id))) this.#schedule(DELAY_MS);
    });
  }

  close(): void {
    this.#closed = true;
    this.#cancel?.();
  }

  #schedule(delayMs: number): void {
    if (this.#closed || this.env.now() + delayMs >= this.#dueAtMs) return;
    this.#cancel?.();
    this.#dueAtMs = this.env.now() + delayMs;
    this.#cancel = this.env.after(delayMs, () => {
      this.#dueAtMs = Number.POSITIVE_INFINITY;
      this.#schedule(INTERVAL_MS);
      this.#clean().catch((err) => {
        this.env.log[err instanceof ApiError ? "debug" : "error"]({ err }, "could not delete old consumers' progress");
      });
    });
  }

  async #clean(): Promise<void> {
    const { catalog, store } = this;
    for await (const ids of store.ids()) {
      // The catalog is read after the ids, so it knows of every consumer that has written one of them.
      await catalog.refresh();
      const consumers = new Map([...catalog.databases.values()].map((db) => [db.uuid, idsOf(db)]));
      const isOrphan = (id: string): boolean => {
        const { uuid, consumerId } = parseProgressId(id);
        return consumers.has(uuid) ? !consumers.get(uuid)?.includes(consumerId) : catalog.wasDropped(uuid);
      };
      await store.remove(ids.filter(isOrphan));
    }
  }
}

function idsOf(db: DatabaseRecord | undefined): string[] {
  return db?.settings.consumers?.map(({ id }) => id) ?? [];
}
