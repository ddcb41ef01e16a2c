// One restore of one run of a backup. It goes on through faults, and checks that nothing is served before its end.
import { hasCode, required, Violation } from "./errors.js";
import { RestoredDatabase } from "./restored-database.js";

/** @import { DatabaseRecord } from "@shardfeed/core" */
/** @import { Service } from "@shardfeed/coordinator" */
/** @import { BackupRun, Batch, Call, Context, Log } from "./context.js" */

const RETRY_MS = 400;

export class Restore {
  isLoading = true;
  /** Also true while readers try the database for the first time. */
  isBusy = true;
  #run;
  #name;
  #backup;
  /** @type {RestoredDatabase | undefined} */
  #restored;

  /**
   * @param {Context} run
   * @param {string} name
   * @param {BackupRun} backup
   */
  constructor(run, name, backup) {
    this.#run = run;
    this.#name = name;
    this.#backup = backup;
  }

  async play() {
    const run = this.#run;
    while (!this.#restored) {
      try {
        this.#restored = new RestoredDatabase(run, await this.#attempt(), this.#backup);
      } catch (error) {
        if (!hasCode(error, "conflict", "file_exists")) throw error;
        run.world.note(`  the restore starts again: ${error.message}`);
        run.count("restores begun again");
        await run.world.scheduler.sleep(RETRY_MS);
      }
    }
    run.count("restores");
    this.isLoading = false;
    await this.#restored.resumeReaders();
    this.isBusy = false;
  }

  check() {
    return required(this.#restored).check();
  }

  async #attempt() {
    const { random, scheduler } = this.#run.world;
    const { head, logs } = this.#backup;
    const db = await this.#request("begin", ({ restores }) => restores.begin(this.#name, head));
    const cursors = logs.map(({ range, local, cursor }) => ({ range, local, cursor: required(cursor) }));
    /** @param {Service} service */
    const finish = async ({ restores }) =>
      restores.finish(await restores.find(db.name, db.uuid), { cursors, progress: head.progress });
    for (const log of logs) {
      for (const batch of log.batches) {
        if (random.chance(0.1)) await this.#checkNotServed(db, finish);
        if (random.chance(0.3)) await scheduler.sleep(random.below(200));
        await this.#send(db, `a batch of ${log.local ? "local " : ""}range ${log.range}`, (service) =>
          load(service, db, log, batch),
        );
      }
    }
    await this.#send(db, "finish", finish);
    return db;
  }

  /**
   * While a batch is still to come, the database is neither listed nor found, and the restore cannot be finished.
   * @param {DatabaseRecord} db
   * @param {Call<void>} finish
   */
  async #checkNotServed({ name }, finish) {
    const run = this.#run;
    /** @type {(label: string, call: Call<unknown>) => Promise<void>} */
    const expectFailure = async (label, call) => {
      /** @param {unknown} error */
      const onRefusal = (error) => (hasCode(error, "conflict") ? false : Promise.reject(error));
      const options = { mayFail: true, live: true };
      if (await run.request(label, (service, life) => call(service, life).catch(onRefusal), options))
        throw new Violation("a database was served before it was restored", label);
    };
    await expectFailure("finish early", (service, life) => finish(service, life).then(() => true));
    await expectFailure("look up early", ({ databases }) => databases.get(name));
    await expectFailure("list early", async ({ databases }) => (await databases.names()).includes(name));
  }

  /**
   * Fails with `conflict` if the restore must start again, as it must when its record was lost with the catalog.
   * @param {DatabaseRecord} db
   * @param {string} label
   * @param {Call<void>} call
   */
  #send(db, label, call) {
    return this.#request(label, async (service, life) => {
      await service.databases.serverUuid();
      if (this.#run.world.catalog.databases.get(db.name)?.uuid !== db.uuid)
        throw Object.assign(new Error("the catalog has lost the database"), { code: "conflict" });
      return call(service, life).then(() => true);
    });
  }

  /**
   * @template T
   * @param {string} label
   * @param {Call<T>} call
   */
  async #request(label, call) {
    const run = this.#run;
    for (;;) {
      const answer = await run.request(`restore: ${label}`, call, { mayFail: true, live: true });
      if (answer !== undefined) return answer;
      await run.world.scheduler.sleep(RETRY_MS);
    }
  }
}

/**
 * @param {Service} service
 * @param {DatabaseRecord} begun
 * @param {Log} log
 * @param {Batch} batch
 */
async function load({ restores }, begun, log, { bytes, large }) {
  const db = await restores.find(begun.name, begun.uuid);
  // The writers' attachments are all shorter than one chunk.
  for (const [blob, data] of large) await restores.loadBlob(db, log.range, blob, 0, data);
  await restores.load(db, log, bytes);
}
