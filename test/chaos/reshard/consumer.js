// The reshard scenario's consumer: workers that keep a fenced table, and the verdict on what they were given.
import { FencedTable } from "../consumers/table.js";
import { Workers } from "../consumers/workers.js";
import { Ledger } from "../ledger.js";
import { DB } from "../trial.js";
import { none } from "../verdict.js";

const PATH = `${DB}/_consumers/table`;
const WORKERS = 3;
const BATCH_ROWS = 100;
/** A batch whose answer dies with the coordinator holds up its range for this long. */
const LEASE_MS = 10_000;

export class Consumer {
  table = new FencedTable();
  #trial;
  #workers;

  constructor(trial) {
    this.#trial = trial;
  }

  async start() {
    const trial = this.#trial;
    await trial.order("PUT", PATH, { since: 0, include_docs: true, lease: `${LEASE_MS}ms` });
    this.#workers = new Workers(trial.cluster.url, PATH, await this.table.listen(), BATCH_ROWS);
    await Promise.all(Array.from({ length: WORKERS }, () => this.#workers.add()));
  }

  /** Each batch renews the wait, since a large backlog can take longer than one wait may. */
  async untilDrained() {
    const { counts } = this.table;
    const isDrained = async () => {
      const { pending, leased } = await this.#trial.cluster.http.read(PATH);
      return pending === 0 && leased === 0;
    };
    const rowsMax = 2 * this.#trial.ledger.writes.length;
    while (!(await isDrained())) {
      if (counts.rows > rowsMax) throw new Error("The consumer does not end");
      const { rows } = counts;
      await this.#workers.until(() => counts.rows > rows + BATCH_ROWS || isDrained(), "the consumer to go on");
    }
  }

  async stop() {
    await this.#workers?.destroy();
    this.table.close();
  }
}

/**
 * What the workers' `table` shows to be wrong. A row may come again only if the ack of the batch that last held it was
 * refused, and a kill explains that: one that came during the batch's lease.
 */
export function judgeConsumer({ rows, failures, counts }, trial) {
  const { writes, kills } = trial.ledger;
  const appliedAt = new Map(rows.map(({ batch, at }) => [batch, at]));
  const isLostToKill = ({ status, batch, at }) =>
    status === 409 && kills.some(({ from, to }) => from <= at && to >= appliedAt.get(batch) - LEASE_MS);
  const lost = new Set(failures.filter(isLostToKill).map(({ batch }) => batch));
  const lastBatch = new Map();
  const repeated = [];
  for (const { id, rev, batch } of rows) {
    const key = `${id} ${rev}`;
    if (lastBatch.has(key) && !lost.has(lastBatch.get(key))) repeated.push(key);
    lastBatch.set(key, batch);
  }
  const ledger = Object.assign(new Ledger(), { writes, rows });
  const failed = failures
    .filter((failure) => !isLostToKill(failure) && !trial.isExcused({ ...failure, answeredAt: failure.at }))
    .map(({ route, status, text }) => `${route} answered ${status}: ${text}`);
  return {
    lostLeases: lost.size,
    breaches: [
      none("missed", ledger.missed()),
      none("never acknowledged", ledger.strays([])),
      none("repeated with no lease lost", repeated),
      none("failed", failed),
      counts.backwards > 0 && `${counts.backwards} rows out of order`,
      counts.fencedOff > 0 && `${counts.fencedOff} batches had a fence that had been passed`,
      counts.sharedFences > 0 && `${counts.sharedFences} batches had another's fence`,
    ].filter(Boolean),
  };
}
