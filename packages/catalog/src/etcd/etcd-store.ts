import { ApiError, type Env, messageOf, OperatorError, sleep } from "@shardfeed/core";
import { ForeignCatalog } from "../reconcile.js";
import type { CatalogStore, Sharing, Swap } from "../store.js";
import { Follower } from "./follower.js";
import { EtcdRefusal, Gateway, type GatewayOptions } from "./gateway.js";
import { Keyspace } from "./keyspace.js";
import { Mirror } from "./mirror.js";

export interface EtcdOptions extends GatewayOptions {
  readonly prefix: string;
  /** Keeps what was last learned, and is closed with the store. What it holds and etcd lacks is written to etcd. */
  readonly local: CatalogStore;
}

/** How long a read of etcd vouches for the entries, and so how long a change takes to bind every coordinator. */
const LEASE_MS = 50;
/** For timers that fire early, and clocks that differ in pace. */
const LEASE_MARGIN_MS = 5;
const HEARTBEAT_MS = 1000;
const READ_TIMEOUT_MS = 1000;
/** Long enough to pass over one silent member. */
const REFRESH_WAIT_MS_MAX = 1500;
const OPEN_WAIT_MS_MAX = 30_000;
const SWAPS_WAITING_MAX = 1000;
const SWAP_TRIES_MAX = 5;
/** However many members are silent. */
const SWAP_WAIT_MS_MAX = 3000;

export class EtcdStore implements CatalogStore, Sharing {
  readonly #env: Env;
  readonly #gateway: Gateway;
  readonly #keyspace: Keyspace;
  readonly #mirror: Mirror;
  readonly #follower: Follower;
  #onReload: (() => void) | undefined;
  /** When the last read that the entries have caught up with began. */
  #confirmedAt = Number.NEGATIVE_INFINITY;
  /** Nobody waits for an etcd that has not answered the last read. */
  #silent = false;
  #reading: Promise<void> | undefined;
  #nextRead: Promise<void> | undefined;
  #swaps: Promise<unknown> = Promise.resolve();
  #swapsWaiting = 0;
  #cancelHeartbeat: (() => void) | undefined;

  private constructor(options: EtcdOptions) {
    this.#env = options.env;
    this.#gateway = new Gateway(options);
    this.#keyspace = new Keyspace(this.#gateway, options.prefix);
    this.#mirror = new Mirror(options.local, options.env);
    this.#follower = new Follower(this.#keyspace, this.#mirror, options.env, {
      following: () => {
        this.#silent = false;
      },
      reloaded: () => this.#onReload?.(),
    });
  }

  static async open(options: EtcdOptions): Promise<EtcdStore> {
    const store = new EtcdStore(options);
    await store.#follower.following(OPEN_WAIT_MS_MAX);
    await store.#mirror.saved;
    const { failure } = store.#follower;
    // Settings that have never worked are a mistake. Once they have, a refusal is one more outage.
    if (failure instanceof ForeignCatalog || (failure instanceof EtcdRefusal && !store.#mirror.isCopy)) {
      await store.close();
      throw new OperatorError(`Cannot use etcd: ${messageOf(failure)}`);
    }
    store.#beat();
    return store;
  }

  get entries(): ReadonlyMap<string, string> {
    return this.#mirror.entries;
  }

  get sharing(): Sharing {
    return this;
  }

  get reachable(): boolean {
    return !this.#silent && !this.#follower.failure;
  }

  async swap(swaps: readonly Swap[]): Promise<boolean> {
    if (this.#swapsWaiting >= SWAPS_WAITING_MAX) throw unavailable("Too many changes to the catalog are waiting.");
    const fitted = this.#fits(swaps);
    const done = this.#swaps.then(() => (fitted && !this.#fits(swaps) ? false : this.#swap(swaps)));
    this.#swapsWaiting++;
    this.#swaps = done.catch(() => undefined).then(() => this.#swapsWaiting--);
    const made = await done;
    await this.#mirror.saved;
    return made;
  }

  refresh(): Promise<void> {
    return this.reachable ? this.#read() : Promise.resolve();
  }

  catchUp(): Promise<void> | undefined {
    const ageMs = this.#env.now() - this.#confirmedAt;
    if (ageMs < LEASE_MS / 2 || !this.reachable) return undefined;
    if (ageMs >= LEASE_MS) return this.#read();
    // Renewed ahead of time, so that a steady stream of requests never waits.
    if (!this.#reading) void this.#read();
    return undefined;
  }

  spread(): Promise<void> {
    return sleep(this.#env, LEASE_MS + LEASE_MARGIN_MS);
  }

  watch(listener: (key: string) => void): void {
    this.#mirror.listener = listener;
  }

  onReload(listener: () => void): void {
    this.#onReload = listener;
  }

  async close(): Promise<void> {
    this.#cancelHeartbeat?.();
    this.#follower.close();
    this.#gateway.close();
    await this.#swaps;
    await this.#mirror.close();
  }

  /** A watch cannot tell a quiet etcd from a frozen one. */
  #beat(): void {
    this.#cancelHeartbeat = this.#env.after(HEARTBEAT_MS, () => {
      if (!this.#reading && !this.#follower.failure) void this.#read();
      this.#beat();
    });
  }

  /** A read that is under way may have missed what its new caller knows of, so those callers share the next. */
  #read(): Promise<void> {
    if (this.#reading) {
      this.#nextRead ??= this.#reading.then(() => {
        this.#nextRead = undefined;
        return this.refresh();
      });
      return this.#nextRead;
    }
    this.#reading = new Promise<void>((resolve) => {
      const finish = (answered: boolean): void => {
        cancel();
        this.#silent = !answered;
        resolve();
      };
      const cancel = this.#env.after(REFRESH_WAIT_MS_MAX, () => finish(false));
      void this.#confirm().then(finish);
    }).then(() => {
      this.#reading = undefined;
    });
    return this.#reading;
  }

  async #confirm(): Promise<boolean> {
    const follower = this.#follower;
    if (!(await follower.following())) return false;
    const [begunAt, known] = [this.#env.now(), follower.head];
    try {
      if (!(await follower.reach(await this.#keyspace.head(READ_TIMEOUT_MS), known))) return false;
    } catch {
      // The follower finds out why, and says so.
      follower.reopen();
      return false;
    }
    this.#confirmedAt = Math.max(this.#confirmedAt, begunAt);
    return true;
  }

  async #swap(swaps: readonly Swap[]): Promise<boolean> {
    const follower = this.#follower;
    for (let tries = 0; tries < SWAP_TRIES_MAX; tries++) {
      if (!(await follower.following())) throw unavailable("The catalog cannot be changed while etcd is out of reach.");
      const known = follower.head;
      const { made, head } = await this.#inTime(this.#keyspace.swap(swaps, this.#env.randomHex(16), known)).catch(
        (error) => {
          this.#env.log.warn({ cause: messageOf(error) }, "could not change the catalog in etcd");
          if (error instanceof EtcdRefusal) throw unavailable(`etcd refused the change: ${error.message}`);
          follower.reopen();
          throw unconfirmed();
        },
      );
      if (!(await follower.reach(head, known)) || made === undefined) throw unconfirmed();
      if (made || !this.#fits(swaps)) return made;
    }
    return false;
  }

  #inTime<T>(answer: Promise<T>): Promise<T> {
    return new Promise((resolve, reject) => {
      const cancel = this.#env.after(SWAP_WAIT_MS_MAX, () => reject(new Error("no member answered in time")));
      answer.then(resolve, reject).finally(cancel);
    });
  }

  #fits(swaps: readonly Swap[]): boolean {
    return swaps.every(({ key, from }) => this.entries.get(key) === from);
  }
}

function unavailable(reason: string): ApiError {
  return new ApiError("service_unavailable", reason);
}

function unconfirmed(): ApiError {
  return unavailable("etcd did not confirm the change, which may or may not have been made.");
}
