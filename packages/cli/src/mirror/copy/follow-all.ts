/** `--follow --all`: gives each database that has changed a turn, and costs an idle one neither socket nor timer. */
import { messageOf } from "@shardfeed/core";
import { isRefusal } from "../../client/client.js";
import { type Context, listPairs, pairNamed } from "../context.js";
import { Job } from "./job.js";
import { pause } from "./pause.js";
import { SourceMissing } from "./replication.js";
import { changedDatabases } from "./source-updates.js";

export const DATABASES_AT_ONCE_MAX = 8;
/** After this many batches a large database lets the others have a turn. */
const TURN_BATCHES = 40;
/** An event can overtake its write on the way to the copy that serves the feed, so a database is looked at twice. */
const SECOND_LOOK_MS = 2500;
const ERROR_PAUSE_MS = 10_000;
/** The round that visits every database, for what no event tells of, takes one step in this time. */
const ROUND_STEP_MS = 1000;
const ROUND_MS_MIN = 10_000;

export class FollowAll {
  /** The names that wait for a turn, longest waiting first, and whether an event asked for it. */
  readonly #queue = new Map<string, boolean>();
  readonly #running = new Set<string>();
  readonly #timers = new Map<string, NodeJS.Timeout>();
  #abort: (error: unknown) => void = () => {};

  constructor(
    private readonly context: Context,
    private readonly jobs: Map<string, Job>,
  ) {}

  /** Ends only by throwing. */
  async run(): Promise<void> {
    const aborted = new Promise<never>((_, reject) => {
      this.#abort = reject;
    });
    await Promise.race([aborted, this.#keepUp(() => this.#watch()), this.#keepUp(() => this.#makeRounds())]);
  }

  /** Once the mirror has started, even a 401 or a 404 may pass, as when a node of the source is being replaced. */
  async #keepUp(work: () => Promise<void>): Promise<void> {
    for (;;) {
      await work().catch((error) => {
        if (this.jobs.size === 0 || !isRefusal(error)) throw error;
        this.context.report.warn(`The source's databases cannot be listed: ${messageOf(error)} Trying again.`);
      });
      await pause(this.context, ERROR_PAUSE_MS);
    }
  }

  async #watch(): Promise<void> {
    for await (const names of changedDatabases(this.context)) {
      for (const name of names) {
        const known = this.jobs.get(name);
        if (known) known.tally.behindSinceMs ??= performance.now();
        this.#enqueue(name, known !== undefined);
      }
    }
  }

  async #makeRounds(): Promise<void> {
    for (;;) {
      await pause(this.context, Math.max(ROUND_MS_MIN - this.jobs.size * ROUND_STEP_MS, ROUND_STEP_MS));
      for (const { source } of await listPairs(this.context)) {
        this.#enqueue(source.name, false);
        await pause(this.context, ROUND_STEP_MS);
      }
    }
  }

  #enqueue(name: string, isEvent: boolean): void {
    if (!this.jobs.has(name)) this.jobs.set(name, new Job(this.context, pairNamed(this.context, name)));
    this.#queue.set(name, isEvent || (this.#queue.get(name) ?? false));
    this.#startTurns();
  }

  #startTurns(): void {
    for (const [name, isEvent] of this.#queue) {
      if (this.#running.size === DATABASES_AT_ONCE_MAX) return;
      if (this.#running.has(name)) continue;
      this.#queue.delete(name);
      this.#running.add(name);
      this.#takeTurn(name, isEvent).then(() => {
        this.#running.delete(name);
        this.#startTurns();
      }, this.#abort);
    }
  }

  async #takeTurn(name: string, isEvent: boolean): Promise<void> {
    const job = this.jobs.get(name);
    if (!job) return;
    try {
      if (!(await job.advance(TURN_BATCHES))) this.#enqueue(name, isEvent);
      else if (isEvent) this.#later(name, SECOND_LOOK_MS);
      else await job.save();
    } catch (error) {
      if (!(error instanceof SourceMissing)) {
        job.fail(error);
        return this.#later(name, ERROR_PAUSE_MS);
      }
      const reason = "It was deleted on the source. The target keeps its copy.";
      if (job.hasStarted) this.context.report.find({ db: name, reason });
      this.jobs.delete(name);
      // An event that came meanwhile may be of a new database with this name.
      if (this.#queue.has(name)) this.#enqueue(name, true);
    }
  }

  #later(name: string, delayMs: number): void {
    clearTimeout(this.#timers.get(name));
    const timer = setTimeout(() => {
      this.#timers.delete(name);
      this.#enqueue(name, false);
    }, delayMs);
    // A turn that is still to come must not keep a stopped command alive.
    this.#timers.set(name, timer.unref());
  }
}
