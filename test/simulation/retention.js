// The database's retention setting, and the check that it trims nothing before its time.
import { covers } from "@shardfeed/core";

export const KEEP_MS = 6000;
/** Processes learn each other's clocks from messages, which may be held up until the connection is given up. */
const CLOCK_ERROR_MS = 2500;

export class Retention {
  /** Whether it has ever been asked for. */
  used = false;
  /** False once a clock has been skewed amid other faults: a process that is cut off cannot know that it is wrong. */
  clocksAreSound = true;
  #run;
  /** The latest wish, which an earlier request that is still being retried must not undo. */
  #settings;

  constructor(run) {
    this.#run = run;
  }

  async set(on) {
    const run = this.#run;
    this.used = true;
    this.#settings = { retentionSeconds: on ? KEEP_MS / 1000 : 0 };
    await run.insist("retention", ({ databases }) => databases.configure(run.db, this.#settings).then(() => true));
  }

  /** Whether retention may have passed over this entry. */
  mayHaveExpired(entry) {
    const { world, writers } = this.#run;
    if (!this.used) return false;
    // An entry is no older than the request that brought its winner.
    entry.sentAt ??= writers.sentAt[JSON.parse(entry.leaves[0].body).n];
    return !this.clocksAreSound || world.scheduler.now - entry.sentAt >= KEEP_MS - CLOCK_ERROR_MS;
  }

  /** Called with each trimmed clock that reaches a disk. */
  checkTrimmed(trimmed) {
    const { oracle, writers } = this.#run;
    if (!this.used || writers.trims.length > 0) return;
    const isEarly = (entry) => covers(trimmed, ...entry.position) && !this.mayHaveExpired(entry);
    const id = writers.ids.find((each) => oracle.entries.get(each)?.some(isEarly));
    if (id) this.#run.report("retention trimmed early", id);
  }
}
