// Many readers of a continuous feed, for timing how long a write takes to reach them all.
import { until } from "../support/until.js";
import { checkHeard, wrong } from "./checks.js";
import { inParallel, Response } from "./http.js";

export const HEARTBEAT_MS = 10_000;
const OPENING_AT_ONCE = 250;
const ROW_MS_MAX = 60_000;

/** The listeners last until the server's `http` is closed. */
export class Listeners {
  #db;
  /** For each listener, what it has been sent since the last check. */
  #received = [];
  #waiting = 0;
  #waiter;
  #failure;

  constructor(db) {
    this.#db = db;
  }

  /** Resolves once `count` listeners have their headers. */
  async open(count) {
    const { server, path } = this.#db;
    const { last_seq: now } = await server.ask("GET", `${path}/_changes?since=now`);
    const request = server.http.prepare(
      "GET",
      `${path}/_changes?feed=continuous&heartbeat=${HEARTBEAT_MS}&since=${now}`,
    );
    await inParallel({ count, width: OPENING_AT_ONCE }, async () => {
      const response = this.#listen(request);
      await until(() => this.#failure ?? response.status === 200, { what: "the headers of a continuous feed" });
      if (this.#failure) throw this.#failure;
    });
    return this;
  }

  /** Resolves with the moment at which the last listener has one more whole row. */
  nextRow() {
    if (this.#failure) throw this.#failure;
    this.#waiting = this.#received.length;
    let timer;
    return new Promise((resolve, reject) => {
      this.#waiter = { resolve, reject };
      timer = setTimeout(() => reject(new Error(`${this.#waiting} listeners got no row`)), ROW_MS_MAX).unref();
    }).finally(() => clearTimeout(timer));
  }

  check(number) {
    for (const parts of this.#received) checkHeard(this.#db.ledger, parts.splice(0), number);
  }

  #listen(request) {
    const parts = [];
    let isInRow = false;
    const response = new Response((part) => {
      parts.push(part);
      // A heartbeat is a newline without a row before it.
      const start = isInRow ? 0 : part.indexOf(123);
      if (start < 0) return;
      isInRow = !part.includes(10, start);
      if (!isInRow && --this.#waiting === 0) this.#waiter.resolve(performance.now());
    });
    this.#received.push(parts);
    this.#db.server.http
      .send(request, response)
      .then(() => wrong(`A continuous feed ended, with status ${response.status}`, Buffer.concat(parts).toString()))
      .catch((error) => {
        this.#failure ??= error;
        this.#waiter?.reject(error);
      });
    return response;
  }
}
