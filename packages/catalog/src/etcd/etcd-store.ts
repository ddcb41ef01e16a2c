/**
 * The catalog's store in etcd, which several coordinators share.
 *
 * Reads never go to etcd. They use a `Mirror`, which is saved in the coordinator's directory, so a coordinator starts
 * and serves while etcd is down. A `Follower` keeps the mirror in step through a watch, and repairs an etcd that has
 * lost data. A swap is one etcd transaction (see `Keyspace`), and returns once the mirror has caught up with it.
 *
 * A watch may lag, so the mirror counts as fresh only for `LEASE_MS` after a read of etcd's head has confirmed it.
 * `catchUp` renews that lease, and `untilVisibleToAll` waits it out, after which no coordinator that reaches etcd
 * misses a swap.
 */
import { ApiError, type Env, messageOf, OperatorError, sleep } from "@shardfeed/core";
import pLimit from "p-limit";
import { ForeignCatalog } from "../reconcile.js";
import type { CatalogStore, Entries, Sharing, Swap } from "../store.js";
import { Follower } from "./follower.js";
import { EtcdRefusal, Gateway, type GatewayOptions } from "./gateway.js";
import { Keyspace } from "./keyspace.js";
import { Mirror } from "./mirror.js";

export interface EtcdOptions extends GatewayOptions {
  readonly prefix: string;
  /** Where the mirror is saved. It is closed with the store. Whatever it holds and etcd lacks is written to etcd. */
  readonly local: CatalogStore;
}

const LEASE_MS = 50;
/** Allows for timers that fire early, and for clocks that run at different speeds. */
const LEASE_MARGIN_MS = 5;
const HEARTBEAT_MS = 1000;
const READ_TIMEOUT_MS = 1000;
/** Long enough to time out on one silent member and ask the next. */
const REFRESH_WAIT_MS_MAX = 1500;
const OPEN_WAIT_MS_MAX = 30_000;
const SWAPS_WAITING_MAX = 1000;
const SWAP_TRIES_MAX = 5;
/** Bounds a swap however many members are silent. */
const SWAP_WAIT_MS_MAX = 3000;
const UNCONFIRMED = "etcd did not confirm the change, which may or may not have been made.";

export class EtcdStore implements CatalogStore, Sharing {
  readonly entries: Entries;
  readonly sharing: Sharing = this;
  readonly #env: Env;
  readonly #gateway: Gateway;
  readonly #keyspace: Keyspace;
  readonly #mirror: Mirror;
  readonly #follower: Follower;
  readonly #swapQueue = pLimit(1);
  /** The start of the lease: when the last read of etcd that the mirror has caught up with began. */
  #confirmedAt = Number.NEGATIVE_INFINITY;
  /** Set if etcd did not answer the last read. No request waits for etcd while this is so. */
  #silent = false;
  #reading: Promise<void> | undefined;
  #nextRead: Promise<void> | undefined;
  #cancelHeartbeat: (() => void) | undefined;

  private constructor(options: EtcdOptions) {
    this.#env = options.env;
    this.#gateway = new Gateway(options);
    this.#keyspace = new Keyspace(this.#gateway, options.prefix);
    this.#mirror = new Mirror(options.local, options.env);
    this.entries = this.#mirror.entries;
    this.#follower = new Follower(this.#keyspace, this.#mirror, options.env, () => {
      this.#silent = false;
    });
  }

  static async open(options: EtcdOptions): Promise<EtcdStore> {
    const store = new EtcdStore(options);
    await store.#follower.untilWatching(OPEN_WAIT_MS_MAX);
    await store.#mirror.saved;
    const { failure } = store.#follower;
    // If these settings have never worked, a refusal means that they are wrong. Otherwise it is only an outage.
    if (failure instanceof ForeignCatalog || (failure instanceof EtcdRefusal && !store.#mirror.isCopy)) {
      await store.close();
      throw new OperatorError(`Cannot use etcd: ${messageOf(failure)}`);
    }
    store.#scheduleHeartbeat();
    return store;
  }

  get reachable(): boolean {
    return !this.#silent && !this.#follower.failure;
  }

  async swap(swaps: readonly Swap[]): Promise<boolean> {
    const waiting = this.#swapQueue.activeCount + this.#swapQueue.pendingCount;
    if (waiting >= SWAPS_WAITING_MAX) throw unavailable("Too many changes to the catalog are waiting.");
    // A swap that was overtaken while it waited fails without asking etcd.
    const matched = this.#matchesMirror(swaps);
    const made = await this.#swapQueue(() => (matched && !this.#matchesMirror(swaps) ? false : this.#swap(swaps)));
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
    // The lease is renewed in its second half, so that a steady stream of requests never waits.
    if (!this.#reading) void this.#read();
    return undefined;
  }

  untilVisibleToAll(): Promise<void> {
    return sleep(this.#env, LEASE_MS + LEASE_MARGIN_MS);
  }

  watch(listener: (key: string) => void): void {
    this.#mirror.listener = listener;
  }

  onReload(listener: () => void): void {
    this.#follower.onReload = listener;
  }

  async close(): Promise<void> {
    this.#cancelHeartbeat?.();
    this.#follower.close();
    this.#gateway.close();
    await this.#swapQueue(() => this.#mirror.close());
  }

  /** Reads etcd regularly, because a watch cannot tell a quiet etcd from a frozen one. */
  #scheduleHeartbeat(): void {
    this.#cancelHeartbeat = this.#env.after(HEARTBEAT_MS, () => {
      if (!this.#reading && !this.#follower.failure) void this.#read();
      this.#scheduleHeartbeat();
    });
  }

  /** Renews the lease. A read in progress may predate what a new caller knows of, so such callers share the next. */
  #read(): Promise<void> {
    if (this.#reading) {
      this.#nextRead ??= this.#reading.then(() => {
        this.#nextRead = undefined;
        return this.refresh();
      });
      return this.#nextRead;
    }
    const confirmed = this.#confirm().then((answered) => (this.#silent = !answered));
    this.#reading = this.#withTimeout(confirmed, REFRESH_WAIT_MS_MAX)
      .catch(() => (this.#silent = true))
      .then(() => (this.#reading = undefined));
    return this.#reading;
  }

  async #confirm(): Promise<boolean> {
    const follower = this.#follower;
    if (!(await follower.untilWatching())) return false;
    const [begunAt, known] = [this.#env.now(), follower.head];
    try {
      const found = await this.#keyspace.head({ timeoutMs: READ_TIMEOUT_MS });
      if (!(await follower.catchUpTo(found, known))) return false;
    } catch {
      // The follower's next attempt finds the cause, and logs it.
      follower.reopen();
      return false;
    }
    this.#confirmedAt = Math.max(this.#confirmedAt, begunAt);
    return true;
  }

  async #swap(swaps: readonly Swap[]): Promise<boolean> {
    const follower = this.#follower;
    for (let tries = 0; tries < SWAP_TRIES_MAX; tries++) {
      if (!(await follower.untilWatching()))
        throw unavailable("The catalog cannot be changed while etcd is out of reach.");
      const known = follower.head;
      const answer = this.#keyspace.swap(swaps, this.#env.randomHex(16), known);
      const { made, head } = await this.#withTimeout(answer, SWAP_WAIT_MS_MAX).catch((error) => {
        this.#env.log.warn({ cause: messageOf(error) }, "could not change the catalog in etcd");
        if (error instanceof EtcdRefusal) throw unavailable(`etcd refused the change: ${error.message}`);
        follower.reopen();
        throw unavailable(UNCONFIRMED);
      });
      if (!(await follower.catchUpTo(head, known)) || made === undefined) throw unavailable(UNCONFIRMED);
      if (made || !this.#matchesMirror(swaps)) return made;
    }
    return false;
  }

  #withTimeout<T>(answer: Promise<T>, timeoutMs: number): Promise<T> {
    return new Promise((resolve, reject) => {
      const cancel = this.#env.after(timeoutMs, () => reject(new Error("no member answered in time")));
      answer.then(resolve, reject).finally(cancel);
    });
  }

  #matchesMirror(swaps: readonly Swap[]): boolean {
    return swaps.every(({ key, from }) => this.entries.get(key) === from);
  }
}

function unavailable(reason: string): ApiError {
  return new ApiError("service_unavailable", reason);
}
