// The chaos run's reader, which pages through the feed or tails it as a real consumer would.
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
  #trial;
  #pages = 0;
  #tailing;

  constructor(trial) {
    this.#trial = trial;
  }

  /** Reads one page, and tells whether it reached the end. */
  async page(query = { limit: PAGE_ROWS }) {
    const trial = this.#trial;
    const answer = await trial.request("GET", "/_changes", { statuses: [200], query: { since: this.since, ...query } });
    if (!answer) return false;
    const { results, last_seq, pending, rollback } = answer.body;
    for (const { id, changes, deleted = false } of results) {
      trial.ledger.rows.push({ id, rev: changes[0].rev, deleted, at: answer.answeredAt });
    }
    if (rollback) this.rollbacks++;
    trial.expect(!rollback === !answer.headers["x-shardfeed-rollback"], "a rollback's header and body disagree");
    // Real clients resume from a row's token as well as from `last_seq`, so this one uses both.
    this.since = this.#pages++ % 2 === 1 && results.length > 0 ? results.at(-1).seq : last_seq;
    return pending === 0;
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

  /** Follows the feed by longpoll until `stop`. */
  tail() {
    this.tailedFrom = performance.now();
    const tailing = { on: true };
    const follow = async () => {
      while (tailing.on) await this.page({ feed: "longpoll", timeout: LONGPOLL_MS });
    };
    tailing.done = follow();
    this.#tailing = tailing;
  }

  async stop() {
    if (!this.#tailing) return;
    this.#tailing.on = false;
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
}
