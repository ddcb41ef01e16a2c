// An operator who takes incremental backups amid the faults, and restores some of them under another name.
import { hasCode, required, Violation } from "./errors.js";
import { Restore } from "./restore.js";

/** @import { DatabaseRecord } from "@shardfeed/core" */
/** @import { BackupHead } from "@shardfeed/wire" */
/** @import { BackupRun, Batch, Call, Choice, Context, Log } from "./context.js" */

const RETRY_MS = 400;
/** How long the backup or restore that is under way may take once the faults have healed. */
const FINISH_TIMEOUT_MS = 30_000;

/** @type {(text: string) => { large: [blob: string, length: number][] }} */
const parseHeader = JSON.parse;

export class Backups {
  #run;
  /** The runs that have ended. @type {BackupRun[]} */
  #runs = [];
  /** The run that the next one goes on from, unless its chain is broken. @type {BackupRun | undefined} */
  #latest;
  #isBackingUp = false;
  /** @type {Restore | undefined} */
  #restore;

  /** @param {Context} run */
  constructor(run) {
    this.#run = run;
  }

  get isRestoring() {
    return !!this.#restore?.isLoading;
  }

  /**
   * These tasks retry for as long as a fault lasts, so the run must not wait for them as it does for other clients.
   * @returns {Choice[]}
   */
  choices() {
    const { world, shape } = this.#run;
    if (!shape.kinds.includes("backups")) return [];
    return [
      [this.#isBackingUp ? 0 : 8, () => void world.spawn(this.#backUp())],
      [this.#restore ? 0 : this.#runs.length, () => void world.spawn(this.#beginRestore().play())],
    ];
  }

  /** The cluster must be healthy. */
  async untilIdle() {
    const { scheduler } = this.#run.world;
    const deadline = scheduler.now + FINISH_TIMEOUT_MS;
    while (this.#isBackingUp || this.#restore?.isBusy) {
      if (scheduler.now > deadline) throw new Violation(`a ${this.#isBackingUp ? "backup" : "restore"} never ends`);
      await scheduler.sleep(100);
    }
  }

  /** Checks the database that was restored amid the faults, and then restores and checks another run. */
  async checkFinal() {
    const { world, faults } = this.#run;
    if (!faults.disaster) await this.#restore?.check();
    void world.spawn(this.#backUp());
    await this.untilIdle();
    if (this.#runs.length === 0) return;
    const restore = this.#beginRestore();
    void world.spawn(restore.play());
    await this.untilIdle();
    await restore.check();
  }

  #beginRestore() {
    const name = this.#restore ? "restored-again" : "restored";
    // Later runs have longer chains.
    this.#restore = new Restore(this.#run, name, this.#run.world.random.pick(this.#runs.slice(-3)));
    return this.#restore;
  }

  async #backUp() {
    const run = this.#run;
    const { db, writers } = run;
    this.#isBackingUp = true;
    try {
      const backup = await this.#readAll(db);
      this.#runs.push(backup);
      this.#latest = backup;
      run.count("backups");
    } catch (error) {
      if (!hasCode(error, "since_trimmed", "rolled_back", "not_found")) throw error;
      const { message } = error;
      run.world.note(`  the backup's chain ends: ${message}`);
      run.count("broken chains of backups");
      this.#latest = undefined;
      const hasCause = hasCode(error, "not_found") || (hasCode(error, "since_trimmed") && writers.mayHaveTrimmed);
      if (!hasCause && !run.faults.disaster) run.report("a chain of backups ended without a cause", message);
    }
    this.#isBackingUp = false;
  }

  /**
   * @param {DatabaseRecord} db
   * @returns {Promise<BackupRun>}
   */
  async #readAll(db) {
    const run = this.#run;
    const { world, writers, faults } = run;
    const localIds = await this.#writeCheckpoint(db);
    const acknowledged = [...writers.acknowledged];
    const readers = run.readers.map((reader) => reader.save());
    const begunAt = world.scheduler.now;
    const disksLost = faults.unrepaired.size > 0 ? -1 : faults.disksLost;
    /** @type {BackupHead} */
    const head = await this.#request(db, "head", async ({ databases, backups }) => {
      const known = await databases.get(db.name);
      return known.uuid === db.uuid && known.q === db.q ? backups.head(known) : undefined;
    });
    const consumers = run.consumers.flatMap((consumer) => consumer.save(head, begunAt) ?? []);
    /** @type {Log[]} */
    const empty = [true, false].flatMap((local) => db.placement.map((_, range) => ({ range, local, batches: [] })));
    const before = this.#latest?.head.uuid === db.uuid && this.#latest.head.q === db.q ? this.#latest.logs : empty;
    const logs = [];
    for (const log of before) logs.push(await this.#readLog(db, log));
    readers.push(...run.readers.map((reader) => reader.save()));
    // A disk that has gone back in time does not know it, so with a copy that lags it can pass for a majority.
    const isWhole = disksLost === faults.disksLost;
    const promised = isWhole ? { acknowledged, localIds } : { acknowledged: [], localIds: [] };
    return { head, logs, writers, isWhole, ...promised, readers, consumers, disaster: faults.disaster };
  }

  /**
   * Writes a `_local` document, as a replicator would. Resolves to the ids of those that the backup must hold.
   * @param {DatabaseRecord} db
   */
  async #writeCheckpoint(db) {
    const run = this.#run;
    const id = `_local/${run.world.random.hex(4)}`;
    const edit = { id, rev: "", ancestors: [], deleted: false, body: "{}", attachments: [] };
    const outcome = await run.request(
      `write ${id}`,
      ({ documents }) => documents.write(db, [edit], { newEdits: true }),
      { mayFail: true, live: true },
    );
    const earlier = this.#latest?.head.uuid === db.uuid ? this.#latest.localIds : [];
    return outcome?.quorum ? [...earlier, id] : earlier;
  }

  /**
   * @param {DatabaseRecord} db
   * @param {Log} log
   * @returns {Promise<Log>}
   */
  async #readLog(db, log) {
    const { random, scheduler } = this.#run.world;
    const batches = [...log.batches];
    let { cursor } = log;
    for (let done = false; !done; ) {
      const step = await this.#request(db, `${log.local ? "local " : ""}range ${log.range}`, async ({ backups }) => {
        const read = await backups.read(db, log, cursor);
        /** @type {Batch["large"]} */
        const large = [];
        const [header] = Buffer.from(read.batch).toString().split("\n", 1);
        for (const [blob, length] of header ? parseHeader(header).large : []) {
          const chunks = [];
          for await (const chunk of backups.readBlob(db, log.range, blob, length)) chunks.push(chunk);
          large.push([blob, Buffer.concat(chunks)]);
        }
        return { ...read, large };
      });
      if (step.batch.length > 0) batches.push({ bytes: Buffer.from(step.batch), large: step.large });
      ({ cursor, done } = step);
      this.#run.world.note(`  the backup gets ${step.entries} entries, up to ${JSON.stringify(cursor)}`);
      // This leaves time for writes, trims and faults between two batches.
      if (!done && random.chance(0.3)) await scheduler.sleep(random.below(300));
    }
    return { ...log, batches, cursor: required(cursor) };
  }

  /**
   * Repeats a request until it is answered, or fails with `not_found` once the database has been deleted or split.
   * @template T
   * @param {DatabaseRecord} db
   * @param {string} label
   * @param {Call<T | undefined>} call
   */
  async #request(db, label, call) {
    const run = this.#run;
    // A member that has not yet been reached may be of an older release, so a backup is refused until it has been.
    // So is one whose ranges have been split.
    /** @type {Call<T | undefined>} */
    const send = (service, life) =>
      call(service, life).catch((error) => (hasCode(error, "conflict") ? undefined : Promise.reject(error)));
    while (run.isCurrent(db) && !run.recreating && run.db.q === db.q) {
      // The head has the consumers' progress, which is in a database with other copies than ours.
      const answer = await run.request(`back up ${label}`, send, { mayFail: label === "head", live: true });
      if (answer !== undefined) return answer;
      await run.world.scheduler.sleep(RETRY_MS);
    }
    throw Object.assign(new Error("the database has been deleted or split"), { code: "not_found" });
  }
}
