/** The mirror of one database for as long as the command runs: it opens a `Replication`, and another after an error. */
import { messageOf, OperatorError } from "@shardfeed/core";
import { HttpError, isUnavailable } from "../../client/client.js";
import type { Context, Pair } from "../context.js";
import { CheckpointMoved } from "./checkpoint.js";
import { Replication, type Tally } from "./replication.js";

/** More moves than this in a row mean that another mirror is working on the same pair of databases. */
const CHECKPOINT_MOVES_MAX = 10;

export class Job {
  readonly tally: Tally = {
    written: 0,
    pending: 0,
    refused: 0,
    problems: 0,
    hasMissedDeletions: false,
    behindSinceMs: performance.now(),
  };
  /** Whether the two databases have ever been reached. Until then an error is more likely a typo than an outage. */
  hasStarted = false;
  #replication: Replication | undefined;
  #lastError: string | undefined;

  constructor(
    private readonly context: Context,
    readonly pair: Pair,
  ) {}

  /** Copies everything that the source has, and saves the checkpoint. */
  async copyAll(): Promise<void> {
    await this.#use(async (replication) => {
      await replication.advance(Number.POSITIVE_INFINITY, 0);
      await replication.save();
    });
  }

  /** See `Replication.advance`. */
  advance(batchesMax: number, waitMs = 0): Promise<boolean> {
    return this.#use((replication) => replication.advance(batchesMax, waitMs));
  }

  async save(): Promise<void> {
    if (this.#replication) await this.#use((replication) => replication.save());
  }

  /** Reports an error that concerns only this database, and throws any other. */
  fail(error: unknown): void {
    if (this.context.signal.aborted || isUnavailable(error) || !(error instanceof OperatorError)) throw error;
    const reason = messageOf(error);
    const code = (error instanceof HttpError && error.code) || "error";
    if (reason !== this.#lastError) this.context.report.find({ db: this.pair.source.name, error: code, reason });
    this.#lastError = reason;
    this.tally.problems = 1;
  }

  async #use<T>(work: (replication: Replication) => Promise<T>): Promise<T> {
    for (let moves = 1; ; moves++) {
      try {
        this.#replication ??= await Replication.open(this.context, this.pair, this.tally);
        this.hasStarted = true;
        const result = await work(this.#replication);
        this.#lastError = undefined;
        return result;
      } catch (error) {
        this.#replication = undefined;
        if (!this.context.signal.aborted) this.tally.behindSinceMs ??= performance.now();
        if (!(error instanceof CheckpointMoved)) throw error;
        if (moves === CHECKPOINT_MOVES_MAX) throw new OperatorError(`${error.message} Is the mirror running twice?`);
        this.context.report.warn(`${error.message} Going on from the last checkpoint that both sides have.`);
      }
    }
  }
}
