// A consumer's routes, called one request at a time and never retried, so that a test sees every answer.

/**
 * @import { Answer, Client } from "./client.js"
 * @typedef {{ batch: string | null, fence: number, attempt: number, range: string, results: { id: string }[] }} Batch
 */

/** Longer than any test may take, so that a take which is not woken fails its test. */
export const LONG_WAIT = "5m";

/**
 * @param {import("./database.js").Database} db
 * @param {object} [settings]
 */
export async function createConsumer(db, settings = {}, name = "c") {
  const path = `${db.path}/_consumers/${name}`;
  const { status, text } = await db.http.put(path, { lease: "1h", ...settings });
  if (status !== 201) throw new Error(`Creating ${path} answered ${status}: ${text}`);
  return new ConsumerRoutes(db.http, path);
}

export class ConsumerRoutes {
  /**
   * @param {Client} http
   * @param {string} path
   */
  constructor(http, path) {
    this.http = http;
    this.path = path;
  }

  /**
   * The same consumer, for another user or through another coordinator.
   * @param {Client} http
   */
  through(http) {
    return new ConsumerRoutes(http, this.path);
  }

  /**
   * Resolves with the answer, whatever its status.
   * @template [Body=unknown]
   * @param {string} verb
   * @param {unknown} [body]
   * @returns {Promise<Answer<Body>>}
   */
  ask(verb, body = {}) {
    return this.http.post(`${this.path}/_${verb}`, body);
  }

  /**
   * Resolves with the body of the answer, which must be 200.
   * @template [Body=unknown]
   * @param {string} verb
   * @param {unknown} [body]
   */
  async call(verb, body) {
    const answer = await this.ask(verb, body);
    if (answer.status !== 200) throw new Error(`_${verb} answered ${answer.status}: ${answer.text}`);
    return /** @type {Body} */ (answer.body);
  }

  /** @type {(body?: object) => Promise<Batch>} */
  take(body) {
    return this.call("take", body);
  }

  /** Takes and acks until there is nothing left, and resolves with the rows. */
  async drain(limit = 100) {
    const rows = [];
    for (let taken = await this.take({ limit }); taken.batch; taken = await this.take({ limit, ack: taken.batch })) {
      rows.push(...taken.results);
    }
    return rows;
  }

  status() {
    return this.http.read(this.path);
  }

  async parked() {
    return /** @type {{ results: object[] }} */ (await this.http.read(`${this.path}/_parked`)).results;
  }
}
