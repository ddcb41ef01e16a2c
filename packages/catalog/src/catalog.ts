import {
  ApiError,
  type DatabaseRecord,
  FIRST_PROTOCOL,
  type Membership,
  NO_MEMBERS,
  OperatorError,
} from "@shardfeed/core";
import { CATALOG_VERSION, COPY_OF_ETCD, DATABASE, DROP, FLOOR, MEMBERS, SERVER, VERSION } from "./keys.js";
import type { CatalogStore, Sharing, Swap } from "./store.js";
import { floorEntries, floorOf, versionFault } from "./version.js";

const TRIES_MAX = 20;

/** Called with a database's record before and after a change. */
export type DatabaseListener = (before: DatabaseRecord | undefined, after: DatabaseRecord | undefined) => void;

/** Where a coordinator's directory is, by which a copy of it is told from the original. */
export interface DirectoryLocation {
  /** Whether it is on the machine and at the path that were last recorded in it. */
  readonly isRecorded: boolean;
  record(): void;
}

/** The cluster's members, databases and drop orders. Reads answer from memory; changes are compare-and-swap. */
export class Catalog {
  readonly #store: CatalogStore;
  readonly #databases = new Map<string, DatabaseRecord>();
  readonly #listeners: DatabaseListener[] = [];
  readonly #memberListeners: (() => void)[] = [];
  #membership = NO_MEMBERS;

  private constructor(
    store: CatalogStore,
    readonly location: DirectoryLocation | undefined,
  ) {
    this.#store = store;
    for (const key of store.entries.keys()) this.#changed(key);
    store.watch((key) => this.#changed(key));
  }

  static async open(store: CatalogStore, location?: DirectoryLocation): Promise<Catalog> {
    if (store.entries.has(COPY_OF_ETCD)) {
      await store.close();
      throw new OperatorError(
        "this directory's catalog has moved to etcd: start the coordinator with --etcd. To do without etcd, stop " +
          "every coordinator and start one on an empty directory: it adopts the databases from the nodes.",
      );
    }
    const fault = versionFault(store.entries);
    if (fault) {
      await store.close();
      throw new OperatorError(fault);
    }
    // A shared store writes its version when it is first reached.
    if (!store.entries.has(VERSION) && !store.sharing) {
      await store.swap([{ key: VERSION, from: undefined, to: String(CATALOG_VERSION) }]);
    }
    return new Catalog(store, location);
  }

  /** Unset until the catalog has adopted what the nodes hold. */
  get serverUuid(): string | undefined {
    return this.#store.entries.get(SERVER);
  }

  get databases(): ReadonlyMap<string, DatabaseRecord> {
    return this.#databases;
  }

  /** The uuids of deleted databases that some node has yet to confirm dropping. */
  get drops(): string[] {
    return [...this.#store.entries].flatMap(([key, nodes]) =>
      key.startsWith(DROP) && nodes !== "[]" ? [key.slice(DROP.length)] : [],
    );
  }

  /** A finished order is kept, empty, so that a node restored from a backup cannot bring the database back. */
  wasDropped(uuid: string): boolean {
    return this.#store.entries.has(DROP + uuid);
  }

  isDropping(uuid: string): boolean {
    return (this.#store.entries.get(DROP + uuid) ?? "[]") !== "[]";
  }

  /** Undefined for the embedded catalog. */
  get sharing(): Sharing | undefined {
    return this.#store.sharing;
  }

  get membership(): Membership {
    return this.#membership;
  }

  /** Call before answering that something does not exist: another coordinator may just have made it. */
  refresh(): Promise<void> {
    return this.#store.refresh();
  }

  onMembership(listener: () => void): void {
    this.#memberListeners.push(listener);
  }

  /** As `update`. The floor only ever rises. */
  updateMembership(change: (now: Membership) => Omit<Membership, "version"> | undefined): Promise<boolean> {
    return this.#transact(() => {
      const changed = change(this.#membership);
      if (!changed) return undefined;
      const { floor, ...rest } = { ...this.#membership, ...changed, version: this.#membership.version + 1 };
      return [this.#swap(MEMBERS, rest), ...this.#raise(floor)];
    });
  }

  /** Takes a node's record of the members if that is newer, and its floor if that is higher. */
  async adoptMembership({ floor, ...found }: Membership): Promise<void> {
    await this.#transact(() => {
      const swaps = this.#raise(floor);
      if (found.version > this.#membership.version) swaps.push(this.#swap(MEMBERS, found));
      return swaps.length > 0 ? swaps : undefined;
    });
  }

  onDatabase(listener: DatabaseListener): void {
    this.#listeners.push(listener);
  }

  async setServerUuid(uuid: string): Promise<void> {
    await this.#store.swap([{ key: SERVER, from: undefined, to: uuid }]);
  }

  /** Replaces a name's record by what `change` makes of it, or leaves it if that is undefined. Tells which. */
  update(name: string, change: (now: DatabaseRecord | undefined) => DatabaseRecord | undefined): Promise<boolean> {
    return this.#transact(() => {
      const record = change(this.#databases.get(name));
      return record && [this.#swap(DATABASE + name, record)];
    });
  }

  /** Deletes a database, and orders its nodes to drop their copies. Tells whether the name was that database's. */
  async drop({ name, uuid, nodes }: DatabaseRecord): Promise<boolean> {
    let named = false;
    await this.#transact(() => {
      named = this.#databases.get(name)?.uuid === uuid;
      const order = this.#swap(DROP + uuid, nodes);
      return named ? [order, this.#swap(DATABASE + name, undefined)] : [order];
    });
    return named;
  }

  async confirmDrop(uuid: string, node: string): Promise<void> {
    await this.#transact(() => {
      const waiting = JSON.parse(this.#store.entries.get(DROP + uuid) ?? "[]") as string[];
      if (!waiting.includes(node)) return undefined;
      return [
        this.#swap(
          DROP + uuid,
          waiting.filter((other) => other !== node),
        ),
      ];
    });
  }

  close(): Promise<void> {
    return this.#store.close();
  }

  #swap(key: string, value: unknown): Swap {
    return { key, from: this.#store.entries.get(key), to: value === undefined ? undefined : JSON.stringify(value) };
  }

  #raise(floor: number | undefined): Swap[] {
    const { entries } = this.#store;
    if (!floor || floor <= (floorOf(entries) ?? FIRST_PROTOCOL)) return [];
    return floorEntries(floor).map(([key, to]) => ({ key, from: entries.get(key), to }));
  }

  async #transact(plan: () => Swap[] | undefined): Promise<boolean> {
    for (let tries = 0; tries < TRIES_MAX; tries++) {
      const swaps = plan();
      if (!swaps) return false;
      if (await this.#store.swap(swaps)) return true;
    }
    throw new ApiError("service_unavailable", "Too many changes to this database are being made at once.");
  }

  #changed(key: string): void {
    if (key === MEMBERS || key === FLOOR) {
      const { entries } = this.#store;
      this.#membership = { ...(JSON.parse(entries.get(MEMBERS) ?? "null") ?? NO_MEMBERS), floor: floorOf(entries) };
      for (const listener of this.#memberListeners) listener();
    }
    if (!key.startsWith(DATABASE)) return;
    const name = key.slice(DATABASE.length);
    const text = this.#store.entries.get(key);
    const before = this.#databases.get(name);
    const after = text === undefined ? undefined : (JSON.parse(text) as DatabaseRecord);
    if (after) this.#databases.set(name, after);
    else this.#databases.delete(name);
    for (const listener of this.#listeners) listener(before, after);
  }
}
