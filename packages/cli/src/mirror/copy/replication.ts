/** Copies one database from its checkpoint on. After any error it is thrown away, and a new one is opened. */
import pLimit from "p-limit";
import { HttpError, hasStatus } from "../../client/client.js";
import type { Context, Pair } from "../context.js";
import type { Page } from "../protocol/database.js";
import type { Change } from "../protocol/revision.js";
import { RevisionWriter } from "../protocol/write-revisions.js";
import { Checkpoint, type Position } from "./checkpoint.js";
import { LeftBehind } from "./left-behind.js";
import { ensureTarget, SettingsCopier } from "./settings.js";
import { isNotFound, type Outcome, transfer } from "./transfer.js";

const BATCH_DOCUMENTS = 500;
/** Batches in transit, for one database and for all of them together. This is what bounds the memory. */
const BATCHES_MAX = 4;
const SAVE_MS = 2000;
/** No feed reports a change of settings, nor that a database was restored. They are looked for this often. */
const RECHECK_MS = 10_000;
const TRIMMED =
  "The source has trimmed deletions that were not yet copied, so the target may keep documents that are gone. " +
  "--verify names them.";

const START: Position = { seq: "0", left: [] };

const inTransit = pLimit(BATCHES_MAX);

/** One database's figures. They outlive its `Replication`. */
export interface Tally {
  written: number;
  /** Rows of the source's feed that have not been dealt with. */
  pending: number;
  /** Revisions that are not on the target, and other things that went wrong and still are. */
  refused: number;
  problems: number;
  hasMissedDeletions: boolean;
  /** When the target was last known to have everything. Unset while it does. */
  behindSinceMs: number | undefined;
}

export class SourceMissing extends HttpError {
  constructor(url: string) {
    super(404, "not_found", `${url} does not exist.`);
  }
}

interface Batch {
  readonly since: string;
  readonly page: Page;
  readonly outcome: Promise<Outcome>;
}

export class Replication {
  readonly #left: LeftBehind;
  /** Every row before this has been dealt with. */
  #seq: string;
  #isSaved = true;
  #savedAtMs = performance.now();
  #checkedAtMs = performance.now();

  private constructor(
    private readonly context: Context,
    private readonly pair: Pair,
    private readonly tally: Tally,
    private readonly parts: { checkpoint: Checkpoint; settings: SettingsCopier; writer: RevisionWriter },
    position: Position,
  ) {
    this.#seq = position.reread_from ?? position.seq;
    this.#left = new LeftBehind(position.left);
  }

  static async open(context: Context, pair: Pair, tally: Tally): Promise<Replication> {
    const { source, target } = pair;
    const info = await source.info();
    if (!info) throw new SourceMissing(source.url);
    await ensureTarget(target, info);
    const checkpoint = new Checkpoint(source, target);
    const { position, isLost } = await checkpoint.load();
    if (isLost) {
      const reason = "The source does not know the checkpoint, so its feed is read from the start.";
      context.report.find({ db: source.name, reason });
    }
    // The target gets its access rules before it gets any document.
    const settings = new SettingsCopier(context, pair);
    const { security } = checkpoint;
    await settings.copy(checkpoint);
    // Without a checkpoint from the start, a database that is created again during the first batches would go unnoticed.
    if (!position || security !== checkpoint.security) await checkpoint.save(position ?? START);
    const writer = await RevisionWriter.open(target);
    return new Replication(context, pair, tally, { checkpoint, settings, writer }, position ?? START);
  }

  /**
   * Copies up to `batchesMax` batches, and resolves with whether that was all. If there is nothing to copy, it waits up
   * to `waitMs` for a change.
   */
  async advance(batchesMax: number, waitMs: number): Promise<boolean> {
    const { checkpoint, settings } = this.parts;
    if (performance.now() - this.#checkedAtMs >= RECHECK_MS) {
      const { security } = checkpoint;
      await checkpoint.check();
      await settings.copy(checkpoint);
      this.#isSaved &&= security === checkpoint.security;
      this.#checkedAtMs = performance.now();
    }
    const isCaughtUp = await this.#copyFeed(batchesMax, this.tally.behindSinceMs === undefined ? waitMs : 0);
    if (isCaughtUp) {
      await this.#retryLeft();
      this.tally.behindSinceMs = undefined;
      this.tally.pending = 0;
    }
    this.tally.refused = this.#left.failureCount;
    this.tally.problems = settings.problems.size;
    await this.save(SAVE_MS);
    return isCaughtUp;
  }

  /** Saves the position if it has moved, and was last saved at least `ageMsMin` ago. */
  async save(ageMsMin = 0): Promise<void> {
    if (this.#isSaved || performance.now() - this.#savedAtMs < ageMsMin) return;
    await this.parts.checkpoint.save({ seq: this.#seq, left: this.#left.listed, reread_from: this.#left.rereadFrom });
    this.#isSaved = true;
    this.#savedAtMs = performance.now();
  }

  /** Several batches are in transit at once, and the position moves past them in the feed's order. */
  async #copyFeed(batchesMax: number, waitMs: number): Promise<boolean> {
    const batches: Batch[] = [];
    try {
      let page: Page | undefined;
      for (let count = 0; count < batchesMax && !page?.isLast; count++) {
        const since = page?.lastSeq ?? this.#seq;
        page = await this.#readPage(since, count === 0 ? waitMs : 0);
        if (page.changes.length === 0) break;
        this.tally.behindSinceMs ??= performance.now();
        const outcome = this.#transfer(page.changes, !this.parts.writer.skipsValidators);
        // A failure is thrown when its batch's turn comes.
        outcome.catch(() => {});
        batches.push({ since, page, outcome });
        this.tally.pending = batches.reduce((sum, batch) => sum + batch.page.changes.length, page.pending);
        if (batches.length === BATCHES_MAX) await this.#finish(batches.shift() as Batch);
      }
      while (batches.length > 0) await this.#finish(batches.shift() as Batch);
      return page?.isLast ?? false;
    } finally {
      await Promise.allSettled(batches.map(({ outcome }) => outcome));
    }
  }

  async #readPage(since: string, waitMs: number): Promise<Page> {
    const { source } = this.pair;
    try {
      return await source.changes(since, BATCH_DOCUMENTS, waitMs);
    } catch (error) {
      if (since === "0" || !hasStatus(error, 400, 410)) throw error;
      if (error.status === 410) {
        this.tally.hasMissedDeletions = true;
        this.context.report.find({ db: source.name, error: error.code, reason: TRIMMED });
      } else this.context.report.warn(`${source.url} refuses the checkpoint, so it is read from the start.`);
      return source.changes("0", BATCH_DOCUMENTS);
    }
  }

  #transfer(changes: readonly Change[], postponeValidators: boolean): Promise<Outcome> {
    return inTransit(() => transfer(this.pair.source, this.parts.writer, changes, postponeValidators));
  }

  async #finish({ since, page, outcome }: Batch): Promise<void> {
    this.#record(page.changes, await outcome, since);
    this.#seq = page.lastSeq;
    this.tally.pending = Math.max(this.tally.pending - page.changes.length, 0);
    await this.save(SAVE_MS);
  }

  async #retryLeft(): Promise<void> {
    const due = this.#left.due();
    if (due.length === 0) return;
    const outcome = await this.#transfer(due, false);
    // The source's copies have had time to agree, so what it still lacks was purged, and will never come.
    for (const { id, rev } of outcome.failures.filter(isNotFound)) {
      this.context.report.find({ db: this.pair.source.name, id, rev, reason: "The source no longer has it." });
    }
    this.#record(due, { ...outcome, failures: outcome.failures.filter((each) => !isNotFound(each)) }, "0");
  }

  #record(changes: readonly Change[], outcome: Outcome, since: string): void {
    for (const failure of this.#left.record(changes, outcome, since)) {
      this.context.report.find({ db: this.pair.source.name, ...failure });
    }
    this.tally.written += outcome.written;
    this.tally.refused = this.#left.failureCount;
    this.#isSaved = false;
  }
}
