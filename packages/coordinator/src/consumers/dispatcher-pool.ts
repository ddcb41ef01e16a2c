/** Keeps a `Dispatcher` for each consumer that is in use here, and tells it of changes that are made elsewhere. */
import type { Catalog } from "@shardfeed/catalog";
import type { Consumer, DatabaseRecord } from "@shardfeed/core";
import { Dispatcher, type DispatcherParts } from "./dispatcher.js";
import { ProgressFollower } from "./progress-follower.js";
import { parseProgressId } from "./progress-store.js";
import type { Subject } from "./range-source.js";

interface PoolParts extends Omit<DispatcherParts, "isShared" | "subject"> {
  readonly catalog: Catalog;
}

interface InUse {
  readonly dispatcher: Dispatcher;
  users: number;
  cancelClose?: (() => void) | undefined;
}

/** A dispatcher keeps listening for this long after its last request, since a worker soon asks again. */
const LINGER_MS = 30_000;

export class DispatcherPool {
  /** By `keyOf`. */
  readonly #inUse = new Map<string, InUse>();
  readonly #follower: ProgressFollower;

  constructor(private readonly parts: PoolParts) {
    const { catalog, store, feeds, env } = parts;
    this.#follower = new ProgressFollower(store, feeds, env, (id, rev) => this.#onProgress(id, rev));
    catalog.onDatabase((before, after) => before && this.#onRecord(before, after));
  }

  async use<T>(
    db: DatabaseRecord,
    consumer: Consumer,
    subject: () => Subject,
    work: (dispatcher: Dispatcher) => Promise<T>,
  ): Promise<T> {
    const { env, catalog } = this.parts;
    const key = keyOf(db, consumer.id);
    const isShared = catalog.sharing !== undefined;
    const inUse = this.#inUse.get(key) ?? {
      dispatcher: new Dispatcher({ ...this.parts, isShared, subject }),
      users: 0,
    };
    this.#inUse.set(key, inUse);
    inUse.cancelClose?.();
    inUse.users++;
    try {
      return await work(inUse.dispatcher);
    } finally {
      // After a split, the key may be that of a new dispatcher.
      if (--inUse.users === 0 && this.#inUse.get(key) === inUse)
        inUse.cancelClose = env.after(LINGER_MS, () => this.#close(key));
    }
  }

  /** Listens for the changes that other coordinators make, if there can be any, for as long as a consumer is in use. */
  followOthers(): void {
    if (this.parts.catalog.sharing) this.#follower.start();
  }

  close(): void {
    for (const key of this.#inUse.keys()) this.#close(key);
  }

  #close(key: string): void {
    const inUse = this.#inUse.get(key);
    inUse?.cancelClose?.();
    inUse?.dispatcher.close();
    this.#inUse.delete(key);
    if (this.#inUse.size === 0) this.#follower.stop();
  }

  /** A reset may have given any range rows. A deleted consumer stops listening at once, as do ranges that are split. */
  #onRecord(before: DatabaseRecord, after: DatabaseRecord | undefined): void {
    for (const { id } of before.settings.consumers ?? []) {
      const key = keyOf(before, id);
      const { dispatcher } = this.#inUse.get(key) ?? {};
      if (!dispatcher) continue;
      for (const slot of dispatcher.slots) slot.wake();
      if (after?.q === before.q && after.settings.consumers?.some((each) => each.id === id)) dispatcher.notify();
      else this.#close(key);
    }
  }

  #onProgress(id: string | undefined, rev: string | undefined): void {
    const parsed = id === undefined ? undefined : parseProgressId(id);
    const concerned = parsed ? [this.#inUse.get(keyOf(parsed, parsed.consumerId))] : [...this.#inUse.values()];
    for (const { dispatcher } of concerned.filter((each) => each !== undefined)) {
      for (const { cell } of dispatcher.slots) if (id === undefined || cell.id === id) cell.notice(rev);
      dispatcher.notify();
    }
  }
}

function keyOf({ uuid }: Pick<DatabaseRecord, "uuid">, consumerId: string): string {
  return `${uuid}/${consumerId}`;
}
