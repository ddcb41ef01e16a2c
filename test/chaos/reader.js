// The chaos run's reader, which pages through the feed or tails it as a real consumer would.
import { prefixOf } from "../support/database.js";
import { until } from "../support/until.js";

const PAGE_ROWS = 50;
const LONGPOLL_MS = 250;

/** A consumer of the feed that keeps its token, and enters each row in the ledger. */
export class Reader {
  since = "0";
  /** The responses that told of a rollback. */
  rollbacks = 0;
  /** When the reader began to tail, if it did. */
  tailedFrom;
  /** Each time that a token's N was lower than that of the token before it. */
  falls = [];
  pageRows = PAGE_ROWS;
  #trial;
  #pages = 0;
  #tailing;

  constructor(trial) {
    this.#trial = trial;
  }

  /** Reads one page, and tells whether it reached the end. */
  async page(query = { limit: this.pageRows }) {
    const trial = this.#trial;
    const answer = await trial.request("GET", "/_changes", { statuses: [200], query: { since: this.since, ...query } });
    if (!answer) return false;
    const { results, last_seq, pending, rollback } = answer.body;
    for (const row of results) this.take(row, answer.answeredAt);
    if (rollback) this.rollbacks++;
    trial.expect(!rollback === !answer.headers["x-shardfeed-rollback"], "a rollback's header and body disagree");
    // Real clients resume from a row's token as well as from `last_seq`, so this one uses both.
    if (this.#pages++ % 2 === 0 || results.length === 0) this.#moveTo(last_seq);
    return pending === 0;
  }

  /** Asks for a page and takes only its first half, as a reader does that stops in the middle of its work. */
  async halfPage() {
    const query = { since: this.since, limit: this.pageRows };
    const { body, answeredAt } = await this.#trial.request("GET", "/_changes", { statuses: [200], query });
    this.#trial.expect(body.results.length > 1, "a page had no middle to stop in");
    for (const row of body.results.slice(0, body.results.length / 2)) this.take(row, answeredAt);
  }

  /** Enters a row in the ledger, and keeps its token. */
  take({ seq, id, changes, deleted = false }, at) {
    this.#trial.ledger.rows.push({ id, rev: changes[0].rev, deleted, at });
    this.#moveTo(seq);
  }

  /** Pages until `count` more rows are read, or the feed ends. */
  async read(count = Number.POSITIVE_INFINITY) {
    const { ledger, failures } = this.#trial;
    const [goal, failed] = [ledger.rows.length + count, failures.length];
    const deadline = performance.now() + 60_000;
    while (!(await this.page()) && ledger.rows.length < goal && failures.length === failed) {
      if (performance.now() > deadline) throw new Error("The feed does not end");
    }
  }

  /** Follows the feed until `stop`. */
  tail() {
    this.tailedFrom = performance.now();
    const stopping = new AbortController();
    const run = async () => {
      while (!stopping.signal.aborted) await this.follow(stopping.signal);
    };
    this.#tailing = { stopping, done: run() };
  }

  /** Makes one request of a live feed. A longpoll ends soon enough without heeding the signal to stop. */
  async follow(_signal) {
    await this.page({ feed: "longpoll", timeout: LONGPOLL_MS });
  }

  async stop() {
    if (!this.#tailing) return;
    this.#tailing.stopping.abort();
    await this.#tailing.done;
  }

  /** Reads to the end. A merge may still be on its way, so a row is missed only once it has had time to come. */
  async finish() {
    await this.stop();
    const isComplete = async () => {
      await this.read();
      return this.#trial.ledger.missed().length === 0;
    };
    const deadline = performance.now() + 3000;
    await until(async () => (await isComplete()) || performance.now() > deadline);
  }

  /** The nodes that the token names. */
  async nodes() {
    const answer = await this.#trial.request("GET", `/_seq/${this.since}`, { statuses: [200] });
    return answer?.body.ranges.map(({ node }) => node) ?? [];
  }

  #moveTo(token) {
    if (prefixOf(token) < prefixOf(this.since)) this.falls.push(`from ${this.since} to ${token}`);
    this.since = token;
  }
}
