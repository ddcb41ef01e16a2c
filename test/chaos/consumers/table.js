// The table that the workers keep. Its only defence is the fence: it applies any batch that no later one has overtaken.
import { once } from "node:events";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";

export class FencedTable {
  /** The live documents, by id. */
  docs = new Map();
  counts = { batches: 0, rows: 0, repeated: 0, backwards: 0, fencedOff: 0, sharedFences: 0 };
  /** By range, the fence of the last batch that was applied. */
  fences = new Map();
  /** The batches that came with an old fence. */
  refused = new Set();
  /** `{ id, rev, deleted, batch, at }` for each row that was applied, in order. */
  rows = [];
  /** `{ route, status, text, batch, sentAt, at }` for each request of a worker that did not get 200. */
  failures = [];
  #fenceOfDoc = new Map();
  #batchOfFence = new Map();
  #revisions = new Set();
  #generations = new Map();
  #trap;
  #server = createServer((req, res) => {
    // A worker may be killed in the middle of its request.
    json(req).then(
      (body) => res.writeHead(req.url === "/failure" ? this.#noteFailure(body) : this.#serve(req.url, body)).end(),
      () => res.destroy(),
    );
  });

  async listen() {
    // A worker that was frozen must find its connection open, so that its stale batch arrives.
    this.#server.keepAliveTimeout = 0;
    await once(this.#server.listen(0, "127.0.0.1"), "listening");
    this.url = `http://127.0.0.1:${this.#server.address().port}`;
    return this;
  }

  close() {
    this.#server.close();
    this.#server.closeAllConnections();
  }

  /** Calls `spring` for the next batch at `step`, "/begin" or "/commit", while its worker awaits the answer. */
  trap(step, spring) {
    this.#trap = { step, spring };
  }

  /** A worker has another `performance.now()`, so it gives its times by the wall clock. */
  #noteFailure({ sentAt, ...failure }) {
    const at = performance.now();
    this.failures.push({ ...failure, sentAt: at - (Date.now() - sentAt), at });
    return 200;
  }

  #serve(step, batch) {
    const key = `${batch.range} ${batch.fence}`;
    if ((this.#batchOfFence.get(key) ?? batch.batch) !== batch.batch) this.counts.sharedFences++;
    this.#batchOfFence.set(key, batch.batch);
    const status = step === "/commit" ? this.#commit(batch) : 200;
    if (this.#trap?.step === step) {
      this.#trap.spring(batch);
      this.#trap = undefined;
    }
    return status;
  }

  #commit({ batch, range, fence, rows }) {
    // A split gives a document another range, so each document has a fence too.
    const passed = [this.fences.get(range), ...rows.map(({ id }) => this.#fenceOfDoc.get(id))];
    if (passed.some((other) => other > fence)) {
      this.refused.add(batch);
      this.counts.fencedOff++;
      return 409;
    }
    this.fences.set(range, fence);
    this.counts.batches++;
    for (const row of rows) this.#apply(row, batch, fence);
    return 200;
  }

  #apply({ id, changes: [{ rev }], deleted = false, doc }, batch, fence) {
    const generation = Number.parseInt(rev, 10);
    this.counts.rows++;
    this.rows.push({ id, rev, deleted, batch, at: performance.now() });
    this.#fenceOfDoc.set(id, fence);
    if (this.#revisions.has(`${id} ${rev}`)) this.counts.repeated++;
    if (generation < (this.#generations.get(id) ?? 0)) this.counts.backwards++;
    this.#revisions.add(`${id} ${rev}`);
    this.#generations.set(id, generation);
    if (deleted) this.docs.delete(id);
    else this.docs.set(id, doc);
  }
}
