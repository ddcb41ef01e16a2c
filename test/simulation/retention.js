// Switches the database's retention on and off, and checks that it trims nothing before its time.
import { covers } from "@shardfeed/core";
import { parseBody } from "./oracle.js";

/** @import { Clock, DatabaseSettings } from "@shardfeed/core" */
/** @import { Context } from "./context.js" */
/** @import { Entry } from "./oracle.js" */

export const KEEP_MS = 6000;
/** Processes learn each other's clocks from messages, which may be delayed for as long as a silent connection lasts. */
const CLOCK_ERROR_MS = 2500;

export class Retention {
  /** Whether retention has ever been set. */
  used = false;
  /**
   * False once a clock has been skewed amid other faults. A process that is cut off cannot know that its clock is
   * wrong.
   */
  clocksAreSound = true;
  #run;
  /**
   * The latest setting. A retry of an earlier request sends this too, so that it cannot undo a later one.
   * @type {Partial<DatabaseSettings>}
   */
  #settings = {};

  /** @param {Context} run */
  constructor(run) {
    this.#run = run;
  }

  /** @param {boolean} on */
  async set(on) {
    const run = this.#run;
    this.used = true;
    this.#settings = { retentionSeconds: on ? KEEP_MS / 1000 : 0 };
    await run.requestUntilAnswered("retention", ({ databases }) =>
      databases.configure(run.db, this.#settings).then(() => true),
    );
  }

  /**
   * Whether the entry may be old enough for retention to trim it.
   * @param {Entry} entry
   */
  mayHaveExpired(entry) {
    const { world, writers } = this.#run;
    if (!this.used) return false;
    // An entry cannot be older than the request that wrote its winning revision.
    entry.sentAt ??= writers.sentAt[parseBody(entry.leaves[0].body).n];
    return !this.clocksAreSound || world.scheduler.now - entry.sentAt >= KEEP_MS - CLOCK_ERROR_MS;
  }

  /**
   * Called with each trimmed clock that reaches a disk.
   * @param {Clock} trimmed
   */
  checkTrimmed(trimmed) {
    const { oracle, writers } = this.#run;
    if (!this.used || writers.trims.length > 0) return;
    /** @param {Entry} entry */
    const isEarly = (entry) => covers(trimmed, ...entry.position) && !this.mayHaveExpired(entry);
    const id = writers.ids.find((each) => oracle.entries.get(each)?.some(isEarly));
    if (id) this.#run.report("retention trimmed early", id);
  }
}
