// The write load of the consumers' scenario. It goes on through outages, since only the database's final state counts.
import { randomInt } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";

const BATCH = 10;
const PAUSE_MS = 40;
const ONE_DELETION_IN = 5;

export class Edits {
  counts = { writes: 0, deletions: 0 };
  #isRunning = false;
  #loop;
  #http;
  #path;
  #documents;

  constructor(http, path, documents) {
    this.#http = http;
    this.#path = path;
    this.#documents = documents;
  }

  start() {
    this.#isRunning = true;
    this.#loop = this.#run();
  }

  async stop() {
    this.#isRunning = false;
    await this.#loop;
  }

  async #run() {
    while (this.#isRunning) await Promise.allSettled([this.#editSome(), sleep(PAUSE_MS)]);
  }

  /** Creates the documents that are missing or deleted, and updates or deletes the others. */
  async #editSome() {
    const first = randomInt(this.#documents - BATCH);
    const keys = Array.from({ length: BATCH }, (_, index) => `doc${first + index}`);
    const { rows } = (await this.#http.post(`${this.#path}/_all_docs`, { keys })).body;
    const docs = rows.map(({ key, value }) => ({
      _id: key,
      ...(value && !value.deleted && { _rev: value.rev, _deleted: randomInt(ONE_DELETION_IN) === 0 }),
      value: randomInt(2 ** 40),
    }));
    const written = (await this.#http.post(`${this.#path}/_bulk_docs`, { docs })).body;
    this.counts.writes += written.filter(({ ok }) => ok).length;
    this.counts.deletions += written.filter(({ ok }, index) => ok && docs[index]._deleted).length;
  }
}
