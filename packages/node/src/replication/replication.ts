import { type BranchId, type Clock, decodeRow, idOf, includes, isTooOld, join, ZERO } from "@shardfeed/core";
import { type Connection, Refusal, type Result, Unanswered } from "@shardfeed/wire";
import { BackgroundTask } from "../copy/background-task.js";
import type { Copy } from "../copy/copy.js";
import { refold } from "../copy/state.js";
import type { Stored } from "../storage/entry-log.js";
import { EarlyPushes, type Push } from "./early-pushes.js";
import { survey } from "./survey.js";

/** A peer's report often overtakes the push that it speaks of, so a pull waits a moment. */
const PULL_DELAY_MS = 25;

const PUSH_FETCH_MS_MAX = 5000;

const decodeAll = (texts: readonly string[]): Stored[] => texts.map((text) => ({ text, row: decodeRow(text) }));

/** Takes other copies' entries: pushed as they are written, or pulled by a scan (rules 3, 8 and 10). */
export class Replication {
  readonly #copy: Copy;
  readonly #pulling: BackgroundTask;
  /** What each peer was known to hold when a pull was last found to be needed. */
  #wanted: Map<string, Clock> | undefined;
  readonly #early = new EarlyPushes();
  /** A push whose attachments are being fetched from its writer. Later pushes wait behind it. */
  #fetching: Push | undefined;
  /** Set when that has failed, so that the pull which brings the entries instead is not delayed. */
  #awaitsBlobs = false;
  #writers: Set<string> | undefined;

  constructor(copy: Copy) {
    this.#copy = copy;
    this.#pulling = new BackgroundTask(copy, () => this.#catchUp());
  }

  /** Whether a connected peer has something that this copy has not synced. */
  get lagging(): boolean {
    return [...this.#copy.quorum.reports.values()].some(
      ({ clock }) => !this.#copy.log.includes(this.#copy.clock, clock),
    );
  }

  /** Whether entries have been pushed that are applied as soon as their attachments are here. */
  get fetchingPush(): boolean {
    return this.#fetching !== undefined;
  }

  /** Looks for work. Called whenever this copy or its knowledge of the others has changed. */
  review(): void {
    const copy = this.#copy;
    if (copy.state.rebuilding && this.#isRebuilt()) {
      copy.state.rebuilding = false;
      copy.touch();
    }
    if (this.#wanted) return;
    const ahead = this.#ahead();
    if (ahead.size > 0) this.#wanted = ahead;
    if (ahead.size > 0 || (this.#isOwed() && copy.quorum.allConnected))
      this.#pulling.within(this.#awaitsBlobs ? 0 : PULL_DELAY_MS);
  }

  /** A request is waiting for this copy to catch up. */
  hurry(): void {
    this.#wanted = this.#ahead();
    this.#pulling.within(0);
  }

  /** The nodes that wrote the entries taken since the last call, and may be waiting for a quorum. */
  takeWriters(): ReadonlySet<string> | undefined {
    const writers = this.#writers;
    this.#writers = undefined;
    return writers;
  }

  stop(): void {
    this.#pulling.stop();
  }

  pushed(push: Push, writer: string): void {
    this.#copy.ownership.revoke(writer);
    // What is left out here is pulled once its writer reports it.
    if (this.#copy.disk.congested) return;
    this.#early.add(push);
    this.#applyPushes();
    this.#early.shed();
  }

  #ahead(): Map<string, Clock> {
    const { quorum, state } = this.#copy;
    const ahead = [...quorum.reports].filter(([, { clock }]) => !this.#copy.log.includes(state.applied, clock));
    return new Map(ahead.map(([peer, { clock }]) => [peer, clock]));
  }

  /** Whether entries were passed over for the sake of others that have not arrived. */
  #isOwed(): boolean {
    const { applied, durable, trimmed } = this.#copy.state;
    return !this.#copy.log.includes(applied, durable) || !this.#copy.log.includes(applied, trimmed);
  }

  /** Rule 10. If every copy began empty, there is nothing to wait for. */
  #isRebuilt(): boolean {
    const { quorum, state } = this.#copy;
    const matched = [...quorum.reports.values()].filter(({ clock }) => this.#copy.log.includes(state.applied, clock));
    return !this.#isOwed() && (matched.some((report) => !report.rebuilding) || matched.length === quorum.peers.length);
  }

  #applyPushes(): void {
    const copy = this.#copy;
    const { state } = copy;
    const before = state.applied;
    for (let push = this.#early.take(copy.log, state.applied); push; push = this.#early.take(copy.log, state.applied)) {
      const { branch } = push;
      const reached = { [branch.uuid]: push.after + push.entries.length };
      if (this.#copy.log.includes(state.applied, reached)) continue;
      const entries = decodeAll(push.entries);
      if (this.#missingBlobs(entries).length > 0) {
        if (!this.#fetching) void this.#fetchPush(push, entries);
        continue;
      }
      copy.disk.atomically(() => {
        copy.addBranch(branch);
        this.#store(branch.uuid, entries, state.applied);
        state.applied = this.#copy.log.join(state.applied, reached);
        copy.touch();
      });
    }
    if (state.applied !== before) copy.changes.notify();
  }

  /** Fetches a push's attachments from its writer's memory, since a pull would have to wait for the writer's disk. */
  async #fetchPush(push: Push, entries: readonly Stored[]): Promise<void> {
    const copy = this.#copy;
    const writer = copy.host.peers.get(push.branch.node);
    if (!writer) return;
    this.#fetching = push;
    try {
      await this.#fetchBlobs(writer, entries);
      copy.checkOpen();
      this.#fetching = undefined;
      this.#early.add(push);
      this.#applyPushes();
    } catch (err) {
      if (!(err instanceof Refusal || err instanceof Unanswered)) copy.env.log.error({ err }, "could not take a push");
      this.#fetching = undefined;
      this.#awaitsBlobs = true;
    }
    copy.changes.notify();
  }

  /** With `mayStop` it stops once the next commit is full, and returns the seq that it got to. */
  #store(branch: BranchId, entries: readonly Stored[], known: Clock, mayStop = false): number | undefined {
    const { documents, log, disk } = this.#copy;
    this.#writers ??= new Set();
    this.#writers.add(log.branch(branch).node);
    for (const entry of entries) {
      if (this.#copy.log.covers(known, branch, entry.row.seq)) continue;
      const id = idOf(entry.row);
      documents.add(branch, entry, id, documents.record(id));
      if (mayStop && disk.congested) return entry.row.seq;
    }
    return undefined;
  }

  #missingBlobs(entries: readonly Stored[]): string[] {
    const missing: string[] = [];
    for (const { row } of entries)
      if (row.extras.blobs) missing.push(...row.extras.blobs.filter((blob) => !this.#copy.blobs.has(blob)));
    return missing;
  }

  /** Returns in a task in which the copy has every attachment that the entries name. */
  async #fetchBlobs(connection: Connection, entries: readonly Stored[]): Promise<void> {
    const copy = this.#copy;
    for (const blob of this.#missingBlobs(entries)) {
      while (!copy.blobs.has(blob)) {
        if (copy.disk.congested) await copy.disk.synced();
        const index = copy.blobs.chunks(blob);
        const { bytes } = await connection.call("readBlob", { copy: copy.name, blob, index });
        copy.checkOpen();
        copy.disk.atomically(() => copy.blobs.append(blob, index, bytes));
      }
    }
    if (this.#missingBlobs(entries).length > 0)
      throw copy.refusal("behind", "dropped an attachment while it fetched others");
  }

  async #catchUp(): Promise<void> {
    const copy = this.#copy;
    // A pull would fetch the same attachments a second time.
    if (this.#fetching) await copy.changes.until(() => !this.#fetching, PUSH_FETCH_MS_MAX);
    const wanted = this.#wanted ?? [];
    this.#awaitsBlobs = false;
    let failure: unknown;
    for (const [peer, clock] of wanted) {
      try {
        const connection = copy.host.peers.get(peer);
        // The peer may have started again from nothing since it reported that clock.
        for (let more = true; more && connection && !this.#copy.log.includes(copy.state.applied, clock); ) {
          const { held } = await this.#pull(connection, copy.state.applied, false);
          more = !this.#copy.log.includes(copy.state.applied, held);
        }
      } catch (error) {
        if (copy.closed || !(error instanceof Refusal || error instanceof Unanswered)) throw error;
        failure = error;
      }
    }
    this.#wanted = this.#ahead();
    if (this.#isOwed() && copy.quorum.allConnected) await this.#writeOffLosses();
    if (failure) throw failure;
    this.#wanted = undefined;
    this.review();
  }

  /** Takes one batch. With `refill`, also entries that this copy's clock covers but that it passed over. */
  async #pull(connection: Connection, from: Clock, refill: boolean): Promise<Result<"pull">> {
    const copy = this.#copy;
    const { state, log } = copy;
    // The peer may not know this copy's latest branches, so it is sent unfolded clocks.
    if (copy.disk.busy) await copy.disk.synced();
    const batch = await connection.call("pull", {
      copy: copy.name,
      clock: log.unfold(from),
      trimmed: log.unfold(state.trimmed),
    });
    copy.checkOpen();
    if (!Object.keys(batch.reached).every((id) => copy.log.has(id) || batch.branches.some(({ uuid }) => uuid === id)))
      throw copy.refusal("behind", "was sent entries without their branch");
    const slices = batch.slices.map(({ branch, entries }) => ({ branch, entries: decodeAll(entries) }));
    await this.#fetchBlobs(
      connection,
      slices.flatMap(({ entries }) => entries),
    );
    copy.checkOpen();
    if (isTooOld(this.#copy.log, state.applied, state.trimmed, batch.trimmed)) {
      if (includes(batch.held, log.unfold(state.applied))) copy.host.rebuild(copy);
      throw copy.refusal("behind", "is older than the last trim");
    }
    copy.disk.atomically(() => this.#applyBatch(batch, slices, refill));
    this.#applyPushes();
    copy.changes.notify();
    return batch;
  }

  #applyBatch(
    batch: Result<"pull">,
    slices: readonly { branch: BranchId; entries: Stored[] }[],
    refill: boolean,
  ): void {
    const copy = this.#copy;
    const { state } = copy;
    if (!this.#copy.log.includes(this.#copy.log.join(state.applied, state.trimmed), batch.trimmed)) {
      state.unseen = this.#copy.log.join(state.unseen, batch.trimmed);
      state.droppedAt = Math.max(state.droppedAt, batch.droppedAt);
    }
    for (const branch of batch.branches) copy.addBranch(branch);
    if (batch.branches.length > 0) refold(copy.log, state);
    let { reached } = batch;
    for (const { branch, entries } of slices) {
      // Small entries can replace large ones. The next pull goes on from here.
      const seq = this.#store(branch, entries, refill ? ZERO : state.applied, !refill);
      if (seq === undefined) continue;
      reached = copy.log.upTo(reached, [branch, seq]);
      break;
    }
    if (!this.#copy.log.includes(state.applied, reached)) copy.ownership.resign();
    state.applied = this.#copy.log.join(state.applied, reached);
    state.trimmed = this.#copy.log.join(state.trimmed, batch.trimmed);
    state.durable = this.#copy.log.join(state.durable, join(batch.durable, batch.trimmed));
    copy.touch();
  }

  /**
   * Rule 8, for a copy. If no copy has what this one is owed, that is lost, and the entries that were passed over for
   * its sake count again. They are taken from whichever peer still has them.
   */
  async #writeOffLosses(): Promise<void> {
    const copy = this.#copy;
    const { state, log } = copy;
    const owed = this.#copy.log.join(state.durable, state.trimmed);
    const { allAnswered, exists } = await survey(copy, false);
    if (!allAnswered || this.#copy.log.includes(exists, owed)) return;
    copy.env.log.error(
      { database: copy.database.name, range: copy.range },
      "durable writes are on no copy: rolling back",
    );
    state.trimmed = this.#copy.log.meet(state.trimmed, exists);
    state.unseen = this.#copy.log.meet(state.unseen, exists);
    for (const connection of copy.quorum.connections) await this.#refill(connection);
    const kept = log.beyond(log.unfold(state.durable), owed);
    state.durable = this.#copy.log.join(this.#copy.log.meet(state.durable, state.applied), kept);
    copy.touch();
  }

  async #refill(connection: Connection): Promise<void> {
    for (let from = ZERO; ; ) {
      const { reached, held } = await this.#pull(connection, from, true);
      if (includes(reached, held)) return;
      from = reached;
    }
  }
}
