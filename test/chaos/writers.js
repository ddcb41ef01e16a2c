// The chaos run's write load.
import { setTimeout as sleep } from "node:timers/promises";
import { until } from "../support/until.js";

const CLIENTS = 8;
const BULK_SIZE = 250;
const FILLER = "x".repeat(200);

/** Clients that create, update and delete documents, and enter each acknowledgement in the ledger. */
export class Writers {
  /**
   * Whether a document may be written again. If not, each is written at most once more, because a lone copy may lack
   * the last revision and would rightly answer 409.
   */
  rewrite = true;
  onlyCreate = false;
  /** How long each client rests after a write. */
  pauseMs = 0;
  #trial;
  /** Live documents with no write under way. */
  #idle = [];
  #count = 0;
  #busy = false;
  #clients;

  constructor(trial) {
    this.#trial = trial;
  }

  async seed(count) {
    for (let left = count; left > 0; left -= BULK_SIZE) {
      const docs = Array.from({ length: Math.min(left, BULK_SIZE) }, () => this.#newDocument());
      const answer = await this.#trial.request("POST", "/_bulk_docs", { statuses: [201], body: { docs } });
      if (!answer?.body.every(({ ok }) => ok)) throw new Error("The documents could not be loaded");
      for (const row of answer.body) this.#acknowledged(row, false, answer);
    }
  }

  /** Makes `count` writes. */
  async write(count) {
    let left = count;
    await this.#run(() => left-- > 0);
  }

  /** Writes until `stop`. */
  start() {
    this.#busy = true;
    this.#clients = this.#run(() => this.#busy);
  }

  async stop() {
    this.#busy = false;
    await this.#clients;
  }

  /** Waits for `count` more acknowledgements, and resolves with those of writes that were sent meanwhile. */
  async progress(count) {
    const { writes } = this.#trial.ledger;
    const [from, began] = [writes.length, performance.now()];
    await until(() => writes.length >= from + count, { what: `${count} more writes` });
    return writes.slice(from).filter(({ sentAt }) => sentAt >= began);
  }

  /** All clients update one revision at once. Resolves with their statuses, sorted. */
  async race() {
    const { id, rev } = this.#idle.shift();
    const update = () => this.#put({ ...this.#newDocument(), _id: id, _rev: rev }, [201, 409]);
    return (await Promise.all(Array.from({ length: CLIENTS }, update))).sort();
  }

  /** Takes the documents' revisions from the ledger again, after `keepOnly` has made it forget some writes. */
  rewind() {
    this.#idle = this.#trial.ledger.finalWrites().filter(({ deleted }) => !deleted);
  }

  #run(goOn) {
    const client = async () => {
      while (goOn()) {
        await this.#put(this.#nextEdit(), [201, 202]);
        if (this.pauseMs > 0) await sleep(this.pauseMs);
      }
    };
    return Promise.all(Array.from({ length: CLIENTS }, client));
  }

  /** Of ten writes, five create, two update a recent document, two update an old one, and one deletes. */
  #nextEdit() {
    const turn = this.onlyCreate ? 0 : this.#count % 10;
    const doc = this.#newDocument();
    const old = turn < 5 ? undefined : turn < 7 ? this.#idle.pop() : this.#idle.shift();
    return old ? { ...doc, _id: old.id, _rev: old.rev, ...(turn === 9 && { _deleted: true }) } : doc;
  }

  /** No two bodies are equal, so no two writes make the same revision. */
  #newDocument() {
    const count = this.#count++;
    return { _id: `doc${count}`, count, filler: FILLER };
  }

  async #put(body, statuses) {
    const trial = this.#trial;
    const answer = await trial.request("PUT", `/${body._id}`, { statuses, body });
    if (answer?.body.ok) this.#acknowledged(answer.body, body._deleted === true, answer);
    if (answer?.status === 202) trial.expect(!trial.hadMajoritySince(answer.sentAt), "202 while a majority was up");
    return answer?.status;
  }

  #acknowledged({ id, rev }, deleted, { status, sentAt, answeredAt }) {
    this.#trial.ledger.writes.push({ id, rev, deleted, status, sentAt, answeredAt });
    if (this.rewrite && !deleted) this.#idle.push({ id, rev });
  }
}
