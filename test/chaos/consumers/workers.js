// The worker processes of the consumers' scenario, and the faults that they suffer.
import assert from "node:assert/strict";
import { fileURLToPath } from "node:url";
import { Process } from "../../support/processes.js";
import { until } from "../../support/until.js";

const SCRIPT = fileURLToPath(new URL("worker.js", import.meta.url));

export class Workers {
  counts = { started: 0, removed: 0, killed: 0, frozen: 0 };
  /** By process id, oldest first. */
  #running = new Map();
  #table;
  #args;

  constructor(coordinatorUrl, consumerPath, table, batchRows = 32) {
    this.#table = table;
    this.#args = [SCRIPT, coordinatorUrl, consumerPath, table.url, String(batchRows)];
  }

  async add() {
    const worker = new Process(process.execPath, this.#args, { env: { NODE_EXTRA_CA_CERTS: undefined } });
    this.#running.set(worker.pid, worker);
    await worker.printed(/ready/);
    this.counts.started++;
  }

  /** Stops the oldest worker in good order. */
  async remove() {
    const [worker] = this.#running.values();
    worker.signal("SIGTERM");
    const { code, stderr } = await worker.ended();
    assert.equal(code, 0, stderr);
    this.#running.delete(worker.pid);
    this.counts.removed++;
  }

  /** Kills a worker that has a batch: at "/begin" before the table has it, or at "/commit" before it is acked. */
  async kill(step) {
    const { pid } = await this.#signalAt(step, "SIGKILL");
    await this.#running.get(pid).ended();
    this.#running.delete(pid);
    this.counts.killed++;
  }

  /** Freezes a worker until another has done its range's next batch. The table must then refuse the old one. */
  async freeze() {
    const { pid, batch, range, fence } = await this.#signalAt("/begin", "SIGSTOP");
    await this.until(() => this.#table.fences.get(range) > fence, "another worker to get a frozen one's range");
    this.#running.get(pid).signal("SIGCONT");
    await this.until(() => this.#table.refused.has(batch), "the table to refuse a thawed worker's batch");
    this.counts.frozen++;
  }

  /** As `until`, but it fails as soon as a worker has ended unasked, which an unexpected answer makes it do. */
  until(condition, what) {
    const check = () => {
      for (const { exit, stderr } of this.#running.values()) assert(!exit?.code, `A worker failed: ${stderr}`);
      return condition();
    };
    return until(check, { what });
  }

  destroy() {
    return Promise.all([...this.#running.values()].map((worker) => worker.destroy()));
  }

  #signalAt(step, signal) {
    let caught;
    this.#table.trap(step, (batch) => {
      this.#running.get(batch.pid).signal(signal);
      caught = batch;
    });
    return this.until(() => caught, `a worker to come to ${step}`);
  }
}
