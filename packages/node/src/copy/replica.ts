/**
 * Holds a copy's state. The other parts read the clocks here, and change them only by giving an event to
 * `apply` or `learn`, which run the state machine in core/src/replica/transitions.ts.
 */
import type { Branch, Clock, DatabaseRecord, Env, Holdings, ReplicaEvent, ReplicaState } from "@shardfeed/core";
import { badRequest, Condition, copyName, excerpt, rangeName, rangeOf, step } from "@shardfeed/core";
import { Refusal } from "@shardfeed/wire";
import type { CopyStorage } from "./copy-storage.js";

export interface CopyIdentity {
  readonly database: DatabaseRecord;
  readonly range: number;
  /** Whether this is the range's log of `_local` documents, which is kept as a second copy that no feed reads. */
  readonly local: boolean;
}

interface Parts {
  readonly node: string;
  readonly env: Env;
  readonly storage: CopyStorage;
  /** Called when a report has advanced the durable clock, the trimmed one, or both. */
  onLearned(before: ReplicaState): void;
}

export class Replica implements CopyIdentity, Holdings {
  readonly name: string;
  readonly range: number;
  readonly local: boolean;
  readonly node: string;
  readonly env: Env;
  readonly log: Holdings["log"];
  /** The newest record that the node has been given. */
  database: DatabaseRecord;
  readonly #changes: Condition;
  #state: ReplicaState;

  constructor(
    { database, range, local }: CopyIdentity,
    state: ReplicaState,
    private readonly parts: Parts,
  ) {
    this.name = copyName(database, range, local);
    this.database = database;
    this.range = range;
    this.local = local;
    this.node = parts.node;
    this.env = parts.env;
    this.log = state.log;
    this.#changes = new Condition(parts.env);
    this.#state = state;
  }

  /** A snapshot that never changes, so read it again after an `await`. */
  get state(): ReplicaState {
    return this.#state;
  }

  get applied(): Clock {
    return this.#state.applied;
  }

  get synced(): Clock {
    return this.#state.synced;
  }

  get durable(): Clock {
    return this.#state.durable;
  }

  get trimmed(): Clock {
    return this.#state.trimmed;
  }

  get closed(): boolean {
    return this.parts.storage.closed;
  }

  /** Whether the copy holds all that `clock` covers, in memory at least. */
  hasApplied(clock: Clock): boolean {
    return this.log.includes(this.#state.applied, clock);
  }

  hasSynced(clock: Clock): boolean {
    return this.log.includes(this.#state.synced, clock);
  }

  /** A document that was stored in the wrong range could never be read again, and a read there would find nothing. */
  checkHolds(id: string): void {
    const { q } = this.database;
    if (rangeOf(id, q) === this.range) return;
    throw badRequest(`Document '${excerpt(id)}' is not in range ${rangeName(this.range, q)}.`);
  }

  /** The new state is stored by the commit that stores the keys which changed in the same task. */
  apply(event: Exclude<ReplicaEvent, { kind: "report" }>): void {
    this.#step(event);
    // A sync changes nothing that is stored, and a loss is stored with the refill that follows it.
    if (event.kind !== "sync" && event.kind !== "loss") this.parts.storage.markDirty();
  }

  /** Takes note of what someone else knows to be durable or trimmed. */
  learn(durable: Clock | undefined, trimmed?: Clock): void {
    const before = this.#state;
    this.#step({ kind: "report", durable, trimmed });
    if (this.#state !== before) this.parts.onLearned(before);
  }

  addBranch(branch: Branch): void {
    if (this.log.has(branch.uuid)) return;
    const { storage } = this.parts;
    this.log.add(branch);
    storage.put(storage.keys.branch(branch.uuid), JSON.stringify(branch));
  }

  /** Resolves true once `holds` does, or false after the timeout. Fails with a refusal as soon as the copy closes. */
  until(holds: () => boolean, timeoutMs: number): Promise<boolean> {
    return this.#changes.until(holds, timeoutMs);
  }

  /** Has `until` check its conditions. Call it after a change to the clocks, or to what is known of the peers. */
  notify(): void {
    this.#changes.notify();
  }

  /** Says how many writes the copy holds, so that the coordinator can choose the most advanced if all refuse. */
  refusal(reason: Refusal["reason"], cause: string, readerOnly = false): Refusal {
    return new Refusal(reason, `${this.node} ${cause}`, this.log.count(this.synced), readerOnly);
  }

  close(): void {
    this.#changes.abort(() => this.parts.storage.closedRefusal());
  }

  #step(event: ReplicaEvent): void {
    try {
      this.#state = step(this.#state, event);
    } catch (error) {
      this.parts.storage.fail(error);
      throw error;
    }
  }
}
