/**
 * The catalog as a coordinator uses it: the cluster's members, its databases' records, and the drop records of deleted
 * databases. Reads answer from memory. Each change is a compare-and-swap, planned again if another got in first.
 */
import type { DatabaseRecord, Membership } from "@shardfeed/core";
import { ApiError, FIRST_PROTOCOL, NO_MEMBERS, OperatorError } from "@shardfeed/core";
import { CATALOG_VERSION, COPY_OF_ETCD, DATABASE, DROP, FLOOR, MEMBERS, SERVER, VERSION } from "./keys.js";
import type { CatalogStore, Sharing, Swap } from "./store.js";
import { floorEntries, readFloor, versionProblem } from "./version.js";

const TRIES_MAX = 20;
const MOVED_TO_ETCD =
  "this directory's catalog has moved to etcd: start the coordinator with --etcd. To do without etcd, stop " +
  "every coordinator and start one on an empty directory: it adopts the databases from the nodes.";

/** Called with a database's record before and after a change. */
export type DatabaseListener = (before: DatabaseRecord | undefined, after: DatabaseRecord | undefined) => void;

/** Tells a coordinator's directory from a copy of it, by where it is. */
export interface DirectoryLocation {
  /** Whether the directory is on the machine and at the path that were last recorded in it. */
  readonly isRecorded: boolean;
  record(): void;
}

export class Catalog {
  readonly #databases = new Map<string, DatabaseRecord>();
  readonly #databaseListeners: DatabaseListener[] = [];
  readonly #membershipListeners: (() => void)[] = [];
  #membership = NO_MEMBERS;

  private constructor(
    private readonly store: CatalogStore,
    readonly location: DirectoryLocation | undefined,
  ) {
    for (const key of store.entries.keys()) this.#onChange(key);
    store.watch((key) => this.#onChange(key));
  }

  static async open(store: CatalogStore, location?: DirectoryLocation): Promise<Catalog> {
    const problem = store.entries.has(COPY_OF_ETCD) ? MOVED_TO_ETCD : versionProblem(store.entries);
    if (problem) {
      await store.close();
      throw new OperatorError(problem);
    }
    // A shared store writes its version when it is first reached.
    if (!store.entries.has(VERSION) && !store.sharing) {
      await store.swap([{ key: VERSION, from: undefined, to: String(CATALOG_VERSION) }]);
    }
    return new Catalog(store, location);
  }

  /** Unset until the catalog has adopted what the nodes hold. */
  get serverUuid(): string | undefined {
    return this.store.entries.get(SERVER);
  }

  get databases(): ReadonlyMap<string, DatabaseRecord> {
    return this.#databases;
  }

  /** The uuids of deleted databases that some node has yet to confirm dropping. */
  get pendingDrops(): string[] {
    return [...this.store.entries].flatMap(([key, nodes]) =>
      key.startsWith(DROP) && nodes !== "[]" ? [key.slice(DROP.length)] : [],
    );
  }

  /** A drop record is kept for good, so that a node restored from a backup cannot bring the database back. */
  wasDropped(uuid: string): boolean {
    return this.store.entries.has(DROP + uuid);
  }

  isDropping(uuid: string): boolean {
    return (this.store.entries.get(DROP + uuid) ?? "[]") !== "[]";
  }

  /** Undefined for the embedded catalog. */
  get sharing(): Sharing | undefined {
    return this.store.sharing;
  }

  get membership(): Membership {
    return this.#membership;
  }

  /** Call before answering that something does not exist, because another coordinator may just have created it. */
  refresh(): Promise<void> {
    return this.store.refresh();
  }

  onMembership(listener: () => void): void {
    this.#membershipListeners.push(listener);
  }

  /** As `update`, for the membership. A lower floor is ignored. */
  updateMembership(change: (now: Membership) => Omit<Membership, "version"> | undefined): Promise<boolean> {
    return this.#transact(() => {
      const changed = change(this.#membership);
      if (!changed) return undefined;
      const { floor, ...rest } = { ...this.#membership, ...changed, version: this.#membership.version + 1 };
      return [this.#swap(MEMBERS, rest), ...this.#raiseFloor(floor)];
    });
  }

  /** Adopts a node's record of the members if that is newer, and its floor if that is higher. */
  async adoptMembership({ floor, ...found }: Membership): Promise<void> {
    await this.#transact(() => {
      const swaps = this.#raiseFloor(floor);
      return found.version > this.#membership.version ? [...swaps, this.#swap(MEMBERS, found)] : swaps;
    });
  }

  onDatabase(listener: DatabaseListener): void {
    this.#databaseListeners.push(listener);
  }

  async setServerUuid(uuid: string): Promise<void> {
    await this.store.swap([{ key: SERVER, from: undefined, to: uuid }]);
  }

  /** Stores the record that `change` returns, if any, and resolves true if it did. `change` may be called again. */
  update(name: string, change: (now: DatabaseRecord | undefined) => DatabaseRecord | undefined): Promise<boolean> {
    return this.#transact(() => {
      const record = change(this.#databases.get(name));
      return record && [this.#swap(DATABASE + name, record)];
    });
  }

  /**
   * Writes a drop record. Also deletes the database's record, and resolves true, if the name still has that uuid.
   * `check` is given that record, and throws to refuse.
   */
  async drop({ name, uuid, nodes }: DatabaseRecord, check?: (now: DatabaseRecord) => void): Promise<boolean> {
    let ownsName = false;
    await this.#transact(() => {
      const now = this.#databases.get(name);
      ownsName = now?.uuid === uuid;
      if (now && ownsName) check?.(now);
      const dropRecord = this.#swap(DROP + uuid, nodes);
      return ownsName ? [dropRecord, this.#swap(DATABASE + name, undefined)] : [dropRecord];
    });
    return ownsName;
  }

  async confirmDrop(uuid: string, node: string): Promise<void> {
    await this.#transact(() => {
      const waiting = JSON.parse(this.store.entries.get(DROP + uuid) ?? "[]") as string[];
      const others = waiting.filter((other) => other !== node);
      return waiting.includes(node) ? [this.#swap(DROP + uuid, others)] : undefined;
    });
  }

  close(): Promise<void> {
    return this.store.close();
  }

  #swap(key: string, value: unknown): Swap {
    return { key, from: this.store.entries.get(key), to: value === undefined ? undefined : JSON.stringify(value) };
  }

  #raiseFloor(floor: number | undefined): Swap[] {
    const { entries } = this.store;
    if (!floor || floor <= (readFloor(entries) ?? FIRST_PROTOCOL)) return [];
    return floorEntries(floor).map(([key, to]) => ({ key, from: entries.get(key), to }));
  }

  async #transact(plan: () => Swap[] | undefined): Promise<boolean> {
    for (let tries = 0; tries < TRIES_MAX; tries++) {
      const swaps = plan();
      if (!swaps?.length) return false;
      if (await this.store.swap(swaps)) return true;
    }
    throw new ApiError("service_unavailable", "Too many changes to this database are being made at once.");
  }

  #onChange(key: string): void {
    if (key === MEMBERS || key === FLOOR) {
      const { entries } = this.store;
      this.#membership = { ...(JSON.parse(entries.get(MEMBERS) ?? "null") ?? NO_MEMBERS), floor: readFloor(entries) };
      for (const listener of this.#membershipListeners) listener();
    }
    if (!key.startsWith(DATABASE)) return;
    const name = key.slice(DATABASE.length);
    const text = this.store.entries.get(key);
    const before = this.#databases.get(name);
    const after = text === undefined ? undefined : (JSON.parse(text) as DatabaseRecord);
    if (after) this.#databases.set(name, after);
    else this.#databases.delete(name);
    for (const listener of this.#databaseListeners) listener(before, after);
  }
}
