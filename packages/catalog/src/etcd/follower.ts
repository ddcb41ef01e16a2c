import { Condition, type Env, messageOf } from "@shardfeed/core";
import { repairsFor } from "../reconcile.js";
import type { Head, Keyspace } from "./keyspace.js";
import type { Mirror } from "./mirror.js";

const RETRY_MS = 250;
/** Keeps a watch that breaks as soon as it begins from spinning. */
const REOPEN_MS = 10;
/** A watch that is later than this with a write is taken for dead. */
const WATCH_LAG_MS_MAX = 500;
const RESUME_WAIT_MS_MAX = 3000;
const REPAIR_ROUNDS_MAX = 5;

export interface FollowerEvents {
  /** The watch has begun, for the first time or again. */
  following(): void;
  /** Everything was read afresh, since etcd could not say what had changed. */
  reloaded(): void;
}

/** Keeps a mirror in step with etcd, and mends an etcd that knows less than the mirror. */
export class Follower {
  /** The last write that is in the mirror. */
  head: Head = { revision: 0, id: "" };
  /** Why the last attempt to follow failed, until one succeeds. */
  failure: unknown;
  readonly #keyspace: Keyspace;
  readonly #mirror: Mirror;
  readonly #env: Env;
  readonly #events: FollowerEvents;
  readonly #changes: Condition;
  /** The watch resumes after this. Undefined if everything has to be read. */
  #revision: number | undefined;
  /** Set while a watch is open. */
  #watch: AbortController | undefined;
  #closed = false;

  constructor(keyspace: Keyspace, mirror: Mirror, env: Env, events: FollowerEvents) {
    this.#keyspace = keyspace;
    this.#mirror = mirror;
    this.#env = env;
    this.#events = events;
    this.#changes = new Condition(env);
    void this.#run();
  }

  /** Whether the watch is open, after waiting for an attempt that is under way, unless the last one failed. */
  async following(timeoutMs = RESUME_WAIT_MS_MAX): Promise<boolean> {
    await this.#changes.until(() => !!this.#watch || !!this.failure || this.#closed, timeoutMs);
    return !!this.#watch;
  }

  /** Brings the mirror up to `found`, which etcd gave as its head after the mirror had `known`. Tells whether it could. */
  async reach(found: Head, known: Head): Promise<boolean> {
    const wentBack = found.revision <= known.revision && found.id !== known.id;
    const arrived = (): boolean => this.head.revision >= found.revision;
    if (!wentBack && (await this.#changes.until(arrived, WATCH_LAG_MS_MAX))) return true;
    // An attempt that is under way may have read etcd before `found`.
    if (!(await this.following())) return false;
    if (!wentBack && arrived()) return true;
    this.#revision = undefined;
    this.reopen();
    return this.following();
  }

  /** Gives up on the watch, and opens another. */
  reopen(): void {
    this.#watch?.abort();
    this.#watch = undefined;
  }

  close(): void {
    this.#closed = true;
    this.reopen();
    this.#changes.notify();
  }

  async #run(): Promise<void> {
    while (!this.#closed) {
      try {
        await this.#follow((await this.#resumePoint()) ?? (await this.#load()));
      } catch (error) {
        if (this.#closed) return;
        if (!this.failure || messageOf(this.failure) !== messageOf(error)) {
          this.#env.log.warn({ cause: messageOf(error) }, "cannot use etcd: the catalog stays as it was last learned");
        }
        this.failure = error;
        this.#changes.notify();
      }
      await this.#changes.until(() => this.#closed, this.failure ? RETRY_MS : REOPEN_MS);
    }
  }

  /** A watch resumes only on the history that the mirror has followed. */
  async #resumePoint(): Promise<number | undefined> {
    const revision = this.#revision;
    return revision !== undefined && (await this.#keyspace.headAt(revision))?.id === this.head.id
      ? revision
      : undefined;
  }

  async #load(): Promise<number> {
    for (let round = 0; round < REPAIR_ROUNDS_MAX; round++) {
      const { revision, head, entries } = await this.#keyspace.snapshot();
      const repairs = repairsFor(entries, this.#mirror.entries);
      if (repairs.length === 0 && head.revision > 0) {
        this.head = head;
        this.#revision = revision;
        this.#mirror.replace(entries);
        this.#events.reloaded();
        return revision;
      }
      const level = this.#mirror.isCopy ? "warn" : "info";
      this.#env.log[level]({ keys: repairs.length }, "writing to etcd what it lacks of the catalog");
      await this.#keyspace.write(repairs, head, () => this.#env.randomHex(16));
    }
    throw new Error("other coordinators kept writing while this one was mending the catalog");
  }

  /** Resolves when a watch that had begun is over. */
  async #follow(revision: number): Promise<void> {
    const watch = new AbortController();
    let begun = false;
    try {
      for await (const commits of this.#keyspace.watch(revision, watch.signal)) {
        if (watch.signal.aborted || this.#closed) return;
        if (!begun) this.#begin(watch);
        begun = true;
        for (const { head, changes } of commits) {
          // Keys that were deleted or changed by hand are judged with all the rest.
          this.#revision = head?.revision;
          if (!head) return;
          this.head = head;
          this.#mirror.apply(changes);
        }
        this.#changes.notify();
      }
    } catch (error) {
      if (!begun) throw error;
      this.#env.log.debug({ cause: messageOf(error) }, "the watch on etcd ended");
    } finally {
      this.#watch = undefined;
    }
  }

  #begin(watch: AbortController): void {
    if (this.failure) this.#env.log.info({}, "etcd is usable again");
    this.failure = undefined;
    this.#watch = watch;
    this.#events.following();
  }
}
