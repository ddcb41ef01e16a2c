/**
 * Keeps a `Mirror` in step with etcd through a watch. A broken watch resumes where it ended if etcd still has that
 * history. Otherwise the whole catalog is read again, after writing back whatever etcd lacks of the mirror.
 */
import { Condition, type Env, messageOf } from "@shardfeed/core";
import { planRepairs } from "../reconcile.js";
import type { Head, Keyspace } from "./keyspace.js";
import type { Mirror } from "./mirror.js";

const RETRY_MS = 250;
/** The pause before a new watch, so that one that breaks as soon as it begins does not cause a busy loop. */
const REOPEN_MS = 10;
/** A watch that takes longer than this to deliver a write is assumed to be dead. */
const WATCH_LAG_MS_MAX = 500;
const RESUME_WAIT_MS_MAX = 3000;
const REPAIR_ROUNDS_MAX = 5;

export class Follower {
  /** The last write that is in the mirror. */
  head: Head = { revision: 0, id: "" };
  /** Why the last attempt to follow failed, until one succeeds. */
  failure: unknown;
  /** Called after the whole catalog was read again, because etcd could not say what had changed. */
  onReload: (() => void) | undefined;
  readonly #changes: Condition;
  /** The next watch resumes after this revision. Undefined if the whole catalog has to be read. */
  #revision: number | undefined;
  /** Set while a watch is open. */
  #watch: AbortController | undefined;
  #closed = false;

  constructor(
    private readonly keyspace: Keyspace,
    private readonly mirror: Mirror,
    private readonly env: Env,
    private readonly onWatchBegun: () => void,
  ) {
    this.#changes = new Condition(env);
    void this.#run();
  }

  /** Resolves true if the watch is open. It waits for an attempt that is under way, unless the last one failed. */
  async untilWatching(timeoutMs = RESUME_WAIT_MS_MAX): Promise<boolean> {
    await this.#changes.until(() => !!this.#watch || !!this.failure || this.#closed, timeoutMs);
    return !!this.#watch;
  }

  /** Tells whether the mirror reached etcd's head, `found`. `known`, its earlier head, reveals a restore of etcd. */
  async catchUpTo(found: Head, known: Head): Promise<boolean> {
    const wasRolledBack = found.revision <= known.revision && found.id !== known.id;
    const arrived = (): boolean => this.head.revision >= found.revision;
    if (!wasRolledBack && (await this.#changes.until(arrived, WATCH_LAG_MS_MAX))) return true;
    // An attempt that is under way may have read etcd before `found`.
    if (!(await this.untilWatching())) return false;
    if (!wasRolledBack && arrived()) return true;
    this.#revision = undefined;
    this.reopen();
    return this.untilWatching();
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
          this.env.log.warn({ cause: messageOf(error) }, "cannot use etcd: the catalog stays as it was last learned");
        }
        this.failure = error;
        this.#changes.notify();
      }
      await this.#changes.until(() => this.#closed, this.failure ? RETRY_MS : REOPEN_MS);
    }
  }

  /** Undefined unless etcd still has the history that the mirror followed, which a restored etcd may not. */
  async #resumePoint(): Promise<number | undefined> {
    const revision = this.#revision;
    if (revision === undefined) return undefined;
    return (await this.keyspace.headAt(revision))?.id === this.head.id ? revision : undefined;
  }

  async #load(): Promise<number> {
    for (let round = 0; round < REPAIR_ROUNDS_MAX; round++) {
      const { revision, head, entries } = await this.keyspace.snapshot();
      const repairs = planRepairs(entries, this.mirror.entries);
      if (repairs.length === 0 && head.revision > 0) {
        this.head = head;
        this.#revision = revision;
        this.mirror.replace(entries);
        this.onReload?.();
        return revision;
      }
      const level = this.mirror.isCopy ? "warn" : "info";
      this.env.log[level]({ keys: repairs.length }, "writing to etcd what it lacks of the catalog");
      await this.keyspace.write(repairs, head, () => this.env.randomHex(16));
    }
    throw new Error("other coordinators kept writing while this one was mending the catalog");
  }

  /** Applies a watch's commits until it ends. Throws only if the watch never began. */
  async #follow(revision: number): Promise<void> {
    const watch = new AbortController();
    let begun = false;
    try {
      for await (const commits of this.keyspace.watch(revision, watch.signal)) {
        if (watch.signal.aborted || this.#closed) return;
        if (!begun) {
          begun = true;
          if (this.failure) this.env.log.info({}, "etcd is usable again");
          this.failure = undefined;
          this.#watch = watch;
          this.onWatchBegun();
        }
        for (const { head, changes } of commits) {
          // A commit without a head was made by hand, so the whole catalog is read again and checked.
          this.#revision = head?.revision;
          if (!head) return;
          this.head = head;
          this.mirror.apply(changes);
        }
        this.#changes.notify();
      }
    } catch (error) {
      if (!begun) throw error;
      this.env.log.debug({ cause: messageOf(error) }, "the watch on etcd ended");
    } finally {
      this.#watch = undefined;
    }
  }
}
