// Workers keep a table equal to a database: first with no fault, and then while they, the nodes and the coordinator die.
import assert from "node:assert/strict";
import { isDeepStrictEqual } from "node:util";
import { COORDINATOR, startCluster } from "../../support/cluster.js";
import { createDatabase } from "../../support/database.js";
import { Edits } from "./edits.js";
import { FencedTable } from "./table.js";
import { Workers } from "./workers.js";

const DB = "/work";
const CONSUMER = `${DB}/_consumers/table`;
const WORKERS = 3;
/** No lease runs out by accident while this holds, however slow the machine is. */
const LONG_LEASE = "10m";
const SHORT_LEASE = "1s";

class Scenario {
  /** How many sound rows were parked, and had to be retried. */
  retried = 0;
  #poisons = [];

  constructor(cluster, db, table, { documents, rowsPerStep }) {
    Object.assign(this, { cluster, db, table, rowsPerStep, http: cluster.http });
    this.workers = new Workers(cluster.url, CONSUMER, table);
    this.edits = new Edits(cluster.http, DB, documents);
  }

  /** Workers come and go in good order, and no row may come twice. */
  async calm() {
    const { workers, edits, table } = this;
    await this.#setLease(LONG_LEASE);
    edits.start();
    await Promise.all(Array.from({ length: WORKERS }, () => workers.add()));
    await this.#progress();
    await Promise.all([workers.add(), workers.remove()]);
    await this.#progress();
    await this.#settle([]);
    const { repeated, backwards, fencedOff } = table.counts;
    assert.deepEqual({ repeated, backwards, fencedOff }, { repeated: 0, backwards: 0, fencedOff: 0 });
  }

  async storm(rounds) {
    await this.#setLease(SHORT_LEASE);
    this.edits.start();
    for (let round = 0; round < rounds; round++) await this.#round(round);
    await this.#setLease(LONG_LEASE);
    await this.#settle(this.#poisons);
    assert.equal(this.table.counts.sharedFences, 0, "Two batches of a range had the same fence.");
  }

  /** A new revision takes a parked row's place, with no `_retry`. */
  async mend() {
    for (const id of this.#poisons) {
      const { _rev } = await this.http.read(`${DB}/${id}`);
      await this.db.write([{ _id: id, _rev, mended: true }]);
    }
    await this.#settle([]);
  }

  async #round(round) {
    const { cluster, workers } = this;
    const node = cluster.nodes[round % cluster.nodes.length];
    this.#poisons.push(`poison${round}`);
    await this.db.write([{ _id: this.#poisons.at(-1), poison: true }]);
    await Promise.all([workers.kill("/begin"), cluster.kill(node), workers.add()]);
    await workers.freeze();
    await Promise.all([workers.kill("/commit"), cluster.start(node), workers.add()]);
    await this.#progress();
    await cluster.restart(COORDINATOR);
    await Promise.all([workers.add(), workers.remove()]);
    await this.#progress();
  }

  async #setLease(lease) {
    const { status, text } = await this.http.put(CONSUMER, { since: 0, include_docs: true, max_attempts: 3, lease });
    assert.equal(status, 201, text);
  }

  #progress() {
    const goal = this.table.counts.rows + this.rowsPerStep;
    return this.workers.until(() => this.table.counts.rows >= goal, "the table to get more rows");
  }

  /** Stops the writes. Exactly the `poisons` must then end up parked, and be all that the table lacks. */
  async #settle(poisons) {
    await this.edits.stop();
    await this.db.untilReplicated();
    const expected = { pending: 0, leased: 0, parked: poisons.toSorted(), differing: poisons.toSorted() };
    let state;
    const isSettled = async () => {
      state = await this.#state();
      // On a very slow machine, a sound row's short lease can run out often enough to park it.
      const ids = state.parked.filter((id) => !this.#poisons.includes(id));
      if (ids.length > 0) this.retried += (await this.http.post(`${CONSUMER}/_retry`, { ids })).body.retried;
      return isDeepStrictEqual(state, expected);
    };
    await this.workers.until(isSettled, "the table to equal the database").catch((error) => {
      throw new Error(`${error.message}. The last state was ${JSON.stringify(state)}`);
    });
  }

  async #state() {
    const { pending, leased } = await this.http.read(CONSUMER);
    const { results } = await this.http.read(`${CONSUMER}/_parked`);
    const { rows } = await this.http.read(`${DB}/_all_docs`, { include_docs: true });
    const stored = new Map(rows.map(({ id, doc }) => [id, doc]));
    const ids = new Set([...stored.keys(), ...this.table.docs.keys()]);
    const differing = [...ids].filter((id) => !isDeepStrictEqual(stored.get(id), this.table.docs.get(id)));
    return { pending, leased, parked: results.map(({ id }) => id).toSorted(), differing: differing.toSorted() };
  }
}

/** Each round kills a node, the coordinator and two workers, freezes a third, and adds a poison document. */
export async function playConsumers({ rounds, ...size }) {
  const cluster = await startCluster();
  const table = await new FencedTable().listen();
  let scenario;
  try {
    scenario = new Scenario(cluster, await createDatabase(cluster.http, DB.slice(1), { q: 4, n: 3 }), table, size);
    const counts = () => ({ ...scenario.edits.counts, ...table.counts, ...scenario.workers.counts });
    await scenario.calm();
    const calm = counts();
    await scenario.storm(rounds);
    await scenario.mend();
    return { calm, total: { ...counts(), retried: scenario.retried }, docs: table.docs };
  } catch (error) {
    console.error(cluster.recentOutput());
    throw error;
  } finally {
    await Promise.all([scenario?.edits.stop(), scenario?.workers.destroy(), cluster.stop()]);
    table.close();
  }
}
