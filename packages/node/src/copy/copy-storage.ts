/**
 * One copy's way to the node's group commit, which is cut when the copy closes.
 *
 * A copy can close during any `await`: its node stops, its database is dropped, or it is moved, rebuilt or split. Its
 * tasks do not have to check for that. They are refused as soon as they begin a change or a range read here, look up an
 * entry of a discarded copy, or wait in `Replica.until`. And `NodeLifecycle.wrap` lets no answer out of a closed copy.
 */
import { Refusal } from "@shardfeed/wire";
import type { GroupCommit, Participant } from "../storage/group-commit.js";
import type { CopyKeys } from "../storage/keys.js";
import type { Store } from "../storage/store.js";

/** How the node's disk is doing, and the ways to wait for it. */
export type DiskStatus = Pick<
  GroupCommit,
  "busy" | "congested" | "stalled" | "lastSyncMs" | "synced" | "syncedOrStalled" | "untilUncongested"
>;

export class CopyStorage {
  /** Roughly how much has been deleted since the copy was last compacted. */
  garbageBytes = 0;
  /** Whether the clocks of some channel are stored under the hash of its name, where release 0.1.0 does not look. */
  hasRetiredChannels = false;
  /**
   * A closed copy still commits what it had changed. So does a sealed one, which its children also go on reading. A
   * discarded one does not, since its keys are being deleted.
   */
  status: "open" | "closed" | "sealed" | "discarded" = "open";

  constructor(
    readonly keys: CopyKeys,
    private readonly commits: GroupCommit,
    private readonly participant: Participant,
    private readonly node: string,
  ) {}

  /** What is synced. Range reads go here, and do not see changes that still wait for a commit. */
  get store(): Store {
    if (this.status !== "sealed") this.assertOpen();
    return this.commits.store;
  }

  get disk(): DiskStatus {
    return this.commits;
  }

  get closed(): boolean {
    return this.status !== "open";
  }

  /** A task changes the copy's entries and indexes only in here. See `GroupCommit.atomically`. */
  atomically<T>(change: () => T): T {
    this.assertOpen();
    return this.commits.atomically(change);
  }

  get(key: string): string | undefined {
    return this.#unlessDiscarded().get(key);
  }

  getBytes(key: string): Promise<Uint8Array | undefined> {
    return this.#unlessDiscarded().getBytes(key);
  }

  put(key: string, value: string | Uint8Array): void {
    this.#unlessDiscarded().put(key, value);
  }

  delete(key: string): void {
    this.#unlessDiscarded().delete(key);
  }

  /** Stops the node. */
  fail(error: unknown): void {
    this.commits.fail(error);
  }

  /** Has the copy's state written with the next commit. */
  markDirty(): void {
    if (this.status !== "discarded") this.commits.enlist(this.participant);
  }

  /** Resolves once a commit has stored the copy's present state. */
  commitState(): Promise<void> {
    this.markDirty();
    return this.commits.synced();
  }

  assertOpen(): void {
    if (this.closed) throw this.closedRefusal();
  }

  closedRefusal(): Refusal {
    return new Refusal("absent", `${this.node} has closed its copy`);
  }

  #unlessDiscarded(): GroupCommit {
    if (this.status === "discarded") this.assertOpen();
    return this.commits;
  }
}
